package option

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
)

// Complete applies defaults to the options that ptr points to and validates them, for values built in Go.
//
// A nil field takes its default, and so does a zero field whose range or oneof excludes zero. A valid zero is kept, so
// an option that may be 0 and has another default should be a pointer. Complete copies the pointers, slices and maps
// in *ptr before it modifies their contents. An error is an [*Error].
func Complete(ptr any) error {
	var c completer
	return c.completeValue(reflect.ValueOf(ptr).Elem(), "", constraints{})
}

type completer struct {
	depth        int
	defaultCount int // the number of defaults applied
}

func (c *completer) completeValue(v reflect.Value, key string, r constraints) error {
	c.depth++
	defer func() { c.depth-- }()
	if c.depth > 4*maxDepth {
		return Errorf(truncate(key), `refers to itself; tag a field that is not an option with yaml:"-"`)
	}
	if all := unionForms(v); all != nil {
		if err := c.completeValue(activeForm(all), key, r); err != nil {
			return err
		}
		return validate(v, key)
	}
	switch v.Kind() {
	case reflect.Struct:
		return c.completeSection(v, key)
	case reflect.Interface:
		return c.completeChoice(v, key)
	case reflect.Pointer:
		if v.IsNil() {
			return nil
		}
		v.Set(clone(v.Elem()).Addr())
		return c.completeValue(v.Elem(), key, r)
	case reflect.Slice, reflect.Array:
		return c.completeList(v, key, r)
	case reflect.Map:
		return c.completeMap(v, key, r)
	default:
		return Under(key, r.check(v))
	}
}

func (c *completer) completeSection(v reflect.Value, key string) error {
	if name := findUnexportedOption(v.Type()); name != "" {
		return Errorf(key, "%s has the tags of an option, but is unexported, so it cannot be decoded or encoded; export the field", name)
	}
	for _, f := range fieldsOf(v.Type()) {
		fv, at := v.FieldByIndex(f.index), joinKey(key, f.key)
		if f.isAbsent(fv) {
			if f.def == nil && f.required {
				return newMissingError(&f, fv, at)
			}
			if f.def == nil {
				continue
			}
			f.setDefault(fv)
			c.defaultCount++
		}
		if f.inline {
			at = key
		}
		if err := c.completeValue(fv, at, f.constraints); err != nil {
			return err
		}
	}
	return validate(v, key)
}

func (c *completer) completeChoice(v reflect.Value, key string) error {
	if v.IsNil() {
		return nil
	}
	options, box := unbox(v.Elem())
	if options.Kind() != reflect.Struct {
		return validate(v.Elem(), key)
	}
	before := c.defaultCount
	if r := registryOf(v.Type()); r != nil {
		if name, ok := r.nameOf(v.Elem()); ok {
			registered, _ := unbox(r.get(name).value)
			c.inherit(options, registered)
		}
	}
	if err := c.completeSection(options, key); err != nil {
		return err
	}
	// A pointer that needed no default keeps its identity: the caller may read results through it.
	if v.Elem().Kind() != reflect.Pointer || c.defaultCount > before {
		v.Set(box())
	}
	return nil
}

// inherit gives the absent options of v the values that they have in from.
func (c *completer) inherit(v, from reflect.Value) {
	for _, f := range fieldsOf(v.Type()) {
		own, other := v.FieldByIndex(f.index), from.FieldByIndex(f.index)
		if f.isAbsent(own) && !other.IsZero() {
			own.Set(other)
			c.defaultCount++
		}
		c.inherit(own, other)
	}
}

func (c *completer) completeList(v reflect.Value, key string, r constraints) error {
	if v.Kind() == reflect.Slice && v.Len() > 0 {
		v.Set(reflect.AppendSlice(reflect.Zero(v.Type()), v))
	}
	for i := range v.Len() {
		if v.Index(i).Kind() == reflect.Interface && v.Index(i).IsNil() {
			return Errorf(indexKey(key, i), "is nil")
		}
		if err := c.completeValue(v.Index(i), indexKey(key, i), r); err != nil {
			return err
		}
	}
	return nil
}

func (c *completer) completeMap(v reflect.Value, key string, r constraints) error {
	if v.Len() == 0 {
		return nil
	}
	m := reflect.MakeMapWithSize(v.Type(), v.Len())
	for _, k := range sortedKeys(v) {
		elem := clone(v.MapIndex(k))
		if err := c.completeValue(elem, joinKey(key, fmt.Sprint(k)), r); err != nil {
			return err
		}
		m.SetMapIndex(k, elem)
	}
	v.Set(m)
	return nil
}

func validate(v reflect.Value, key string) error {
	if v.CanAddr() {
		v = v.Addr()
	}
	if x, ok := v.Interface().(interface{ Validate() error }); ok {
		return Under(key, x.Validate())
	}
	return nil
}

func newMissingError(f *field, v reflect.Value, key string) error {
	expected := typeName(v.Type())
	if f.doc != "" {
		expected += ". " + f.doc
	}
	return Errorf(key, "missing; expected %s", withArticle(expected))
}

func sortedKeys(m reflect.Value) []reflect.Value {
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int {
		if a.CanInt() {
			return cmp.Compare(a.Int(), b.Int())
		}
		return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
	})
	return keys
}

// setDefaults gives every zero field of v, if v is a struct, its default.
func setDefaults(v reflect.Value) {
	for _, f := range fieldsOf(v.Type()) {
		fv := v.FieldByIndex(f.index)
		zero := fv.IsZero()
		setDefaults(fv)
		if zero && f.def != nil {
			f.setDefault(fv)
		}
	}
}

func (f *field) setDefault(v reflect.Value) {
	if err := decode(v, f.def, f.key, f.constraints); err != nil {
		panic(fmt.Sprintf("option: default of %v", err))
	}
}
