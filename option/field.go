package option

import (
	"encoding"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// A Union is an option that can be written in several forms, such as one number or a number per client:
//
//	func (r *Rate) Forms() []any { return []any{&r.All, &r.ByClient} }
//
// Forms returns a pointer for each: at most one to a scalar, one to a slice, and one to a map or struct.
// The form that the file has is set, and the others are zero.
type Union interface{ Forms() []any }

// A field is one option of a struct, with its tags parsed.
type field struct {
	constraints
	key      string
	index    []int
	def      *node // nil without a default tag
	doc      string
	required bool
	inline   bool // a registry's choice, whose options are siblings of key
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)

// fieldsOf lists the options of a type, which has none unless it is a struct. A malformed tag panics.
func fieldsOf(t reflect.Type) []field {
	if t.Kind() != reflect.Struct {
		return nil
	}
	var fields []field
	for sf := range t.Fields() {
		key, flag, _ := strings.Cut(sf.Tag.Get("yaml"), ",")
		kind := sf.Type.Kind()
		switch {
		case key == "-" || kind == reflect.Func || kind == reflect.Chan:
		case kind == reflect.Struct && key == "" && (sf.Anonymous || sf.IsExported() && flag == "inline"):
			for _, f := range fieldsOf(sf.Type) {
				f.index = slices.Concat(sf.Index, f.index)
				fields = append(fields, f)
			}
		case sf.IsExported():
			if key == "" {
				key = strings.ToLower(wordStart.ReplaceAllString(sf.Name, "$1${3}_$2$4"))
			}
			f := field{key: key, index: sf.Index, inline: flag == "inline" && registryOf(sf.Type) != nil}
			if err := f.parse(sf.Tag); err != nil {
				panic(fmt.Sprintf("option: tag of %s.%s: %v", t, sf.Name, err))
			}
			fields = append(fields, f)
		}
	}
	return fields
}

func (f *field) parse(tag reflect.StructTag) (err error) {
	f.doc = tag.Get("doc")
	f.oneof = strings.Fields(tag.Get("oneof"))
	_, f.path = tag.Lookup("path")
	f.mayBeName = tag.Get("path") == "or-name"
	_, f.required = tag.Lookup("required")
	if text, ok := tag.Lookup("range"); ok {
		if f.bounds, err = parseInterval(text); err != nil {
			return err
		}
	}
	if text, ok := tag.Lookup("default"); ok {
		f.def, err = parseValue(text, nil)
	}
	return err
}

// isAbsent reports whether v, the field's value, represents an omitted key.
func (f *field) isAbsent(v reflect.Value) bool {
	if !v.IsZero() {
		return false
	}
	if all := unionForms(v); all != nil {
		v = all[0]
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		return true
	case reflect.Array:
		return f.check(reflect.Zero(v.Type().Elem())) != nil
	case reflect.String:
		return f.def == nil || f.check(v) != nil
	default:
		return f.check(v) != nil
	}
}

// isSettable reports whether a file can give a value of type t. An interface without a registry can be set only in Go.
func isSettable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Interface:
		return registryOf(t) != nil
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return isSettable(t.Elem())
	case reflect.Func, reflect.Chan:
		return false
	default:
		return true
	}
}

// unionForms returns the alternatives of v, which must be addressable, or nil if it is not a [Union].
func unionForms(v reflect.Value) []reflect.Value {
	u, ok := v.Addr().Interface().(Union)
	if !ok {
		return nil
	}
	var all []reflect.Value
	for _, p := range u.Forms() {
		all = append(all, reflect.ValueOf(p).Elem())
	}
	return all
}

// activeForm returns the first alternative that is set, or else the first.
func activeForm(all []reflect.Value) reflect.Value {
	return all[max(0, slices.IndexFunc(all, func(v reflect.Value) bool { return !v.IsZero() }))]
}

type textCodec interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func isText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[textCodec]())
}

// clone returns an addressable shallow copy of v.
func clone(v reflect.Value) reflect.Value {
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}

// unbox returns a copy of the options that x holds or points to, and a function that makes them a value like x.
func unbox(x reflect.Value) (options reflect.Value, box func() reflect.Value) {
	if x.Kind() == reflect.Pointer && !x.IsNil() && len(fieldsOf(x.Type().Elem())) > 0 {
		options = clone(x.Elem())
		return options, options.Addr
	}
	options = clone(x)
	return options, func() reflect.Value { return options }
}
