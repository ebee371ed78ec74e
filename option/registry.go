package option

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A Registry names the values that an option of interface type T can take.
//
// A field of type T is written `key: {name: x, option: ...}`, or `key: x` for short. The field's default tag gives
// the name when there is none. With the tag `yaml:"scheme,inline"` the name is the value of scheme, and the
// options are its siblings. A value that has an option with its own name needs no name: `key: {x: ...}`.
//
// A value with a method Unlisted() is one that only programs write. It is decoded like any other, but is left out of
// [Registry.Names], descriptions and suggestions.
type Registry[T any] struct{ untyped *untypedRegistry }

// untypedRegistry is a registry without its type parameter.
type untypedRegistry struct {
	kind   string
	mu     sync.RWMutex
	values map[string]registration
}

type registration struct {
	value       reflect.Value
	description string
}

var registries sync.Map // reflect.Type → *table

func registryOf(t reflect.Type) *untypedRegistry {
	found, _ := registries.Load(t)
	r, _ := found.(*untypedRegistry)
	return r
}

// NewRegistry returns the registry of the named interface type T, and panics if T has one already.
// Kind is what messages call a value, such as "algorithm".
func NewRegistry[T any](kind string) *Registry[T] {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Interface || t.Name() == "" {
		panic(fmt.Sprintf("option: %s is not a named interface type", t))
	}
	r := &untypedRegistry{kind: kind, values: map[string]registration{}}
	if _, taken := registries.LoadOrStore(t, r); taken {
		panic(fmt.Sprintf("option: %s already has a registry", t))
	}
	return &Registry[T]{r}
}

// Register makes value available under name. Its exported fields are its options, and those that are not zero
// override their default tags. The optional description, in sentences, is what `starling list` shows for the name.
// Register panics if the name is already registered or a tag is malformed.
func (r *Registry[T]) Register(name string, value T, description ...string) {
	v := reflect.ValueOf(value)
	if name == "" || !v.IsValid() {
		panic(fmt.Sprintf("option: every %s needs a name and a value", r.untyped.kind))
	}
	options, _ := unbox(v)
	fieldsOf(options.Type())
	r.untyped.mu.Lock()
	defer r.untyped.mu.Unlock()
	if _, taken := r.untyped.values[name]; taken {
		panic(fmt.Sprintf("option: %s %q is registered twice", r.untyped.kind, name))
	}
	r.untyped.values[name] = registration{v, strings.Join(description, " ")}
}

// Names returns the registered names, sorted.
func (r *Registry[T]) Names() []string { return r.untyped.names() }

// Lookup returns the value registered under name, with its defaults filled in.
func (r *Registry[T]) Lookup(name string) (value T, ok bool) {
	_, box, ok := r.untyped.instantiate(name)
	if ok {
		value, ok = box().Interface().(T)
	}
	return value, ok
}

// NameOf returns the name under which value's dynamic type is registered. Names that share a type are distinguished
// by the fields that are not options.
func (r *Registry[T]) NameOf(value T) (name string, ok bool) {
	return r.untyped.nameOf(reflect.ValueOf(value))
}

func (r *untypedRegistry) names() []string {
	return slices.DeleteFunc(r.listAllNames(), func(name string) bool {
		return r.get(name).value.Type().Implements(reflect.TypeFor[interface{ Unlisted() }]())
	})
}

func (r *untypedRegistry) listAllNames() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.values))
}

func (r *untypedRegistry) get(name string) registration {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.values[name]
}

// hasOption reports whether a value is registered under name, and has the option key.
func (r *untypedRegistry) hasOption(name, key string) bool {
	v := r.get(name).value
	if !v.IsValid() {
		return false
	}
	options, _ := unbox(v)
	return slices.ContainsFunc(fieldsOf(options.Type()), func(f field) bool { return f.key == key })
}

// instantiate unboxes the value registered under name, and applies its defaults.
func (r *untypedRegistry) instantiate(name string) (options reflect.Value, box func() reflect.Value, ok bool) {
	v := r.get(name).value
	if !v.IsValid() {
		return options, nil, false
	}
	options, box = unbox(v)
	setDefaults(options)
	return options, box, true
}

func (r *untypedRegistry) nameOf(v reflect.Value) (string, bool) {
	if !v.IsValid() {
		return "", false
	}
	names := slices.DeleteFunc(r.listAllNames(), func(name string) bool { return r.get(name).value.Type() != v.Type() })
	if len(names) == 0 {
		return "", false
	}
	if len(names) == 1 {
		return names[0], true
	}
	same := slices.IndexFunc(names, func(name string) bool { return formatNonOptionFields(r.get(name).value) == formatNonOptionFields(v) })
	return names[max(0, same)], true
}

// formatNonOptionFields formats the fields of v that are not options. The strings are comparable even if v holds a function.
func formatNonOptionFields(v reflect.Value) string {
	options, _ := unbox(v)
	for _, f := range fieldsOf(options.Type()) {
		options.FieldByIndex(f.index).SetZero()
	}
	return fmt.Sprintf("%#v", options)
}
