package option

import (
	"fmt"
	"reflect"
	"slices"
)

// FindUnserializedField compares a value with the result of encoding and decoding it. It returns the name of a field of a registered
// value that is not an option, such as an unexported one, and that differs between the two. If there is none, it returns "".
func FindUnserializedField(original, decoded any) string {
	return findUnserializedField(reflect.ValueOf(original), reflect.ValueOf(decoded), false)
}

func findUnserializedField(a, b reflect.Value, chosen bool) (name string) {
	switch {
	case a.Kind() == reflect.Interface || a.Kind() == reflect.Pointer:
		return findUnserializedField(a.Elem(), b, chosen || a.Kind() == reflect.Interface)
	case b.Kind() == reflect.Interface || b.Kind() == reflect.Pointer:
		return findUnserializedField(a, b.Elem(), chosen)
	case !a.IsValid() || !b.IsValid() || a.Type() != b.Type():
	case a.Kind() == reflect.Struct && !isText(a.Type()):
		options := fieldsOf(a.Type())
		for i := 0; name == "" && i < a.NumField(); i++ {
			sf := a.Type().Field(i)
			if isSettable(sf.Type) && slices.ContainsFunc(options, func(f field) bool { return f.index[0] == i }) {
				name = findUnserializedField(a.Field(i), b.Field(i), chosen)
			} else if chosen && fmt.Sprint(a.Field(i)) != fmt.Sprint(b.Field(i)) {
				name = fmt.Sprintf("%v.%s", a.Type(), sf.Name)
			}
		}
	case a.Kind() == reflect.Slice || a.Kind() == reflect.Array:
		for i := 0; name == "" && i < min(a.Len(), b.Len()); i++ {
			name = findUnserializedField(a.Index(i), b.Index(i), chosen)
		}
	case a.Kind() == reflect.Map:
		for entry := a.MapRange(); name == "" && entry.Next(); {
			name = findUnserializedField(entry.Value(), b.MapIndex(entry.Key()), chosen)
		}
	}
	return name
}

// findUnexportedOption returns the name of an unexported field of the struct type t that is tagged as an option, or "".
func findUnexportedOption(t reflect.Type) string {
	for _, sf := range reflect.VisibleFields(t) {
		hasTag := func(tag string) bool { return sf.Tag.Get(tag) != "" }
		if !sf.IsExported() && !sf.Anonymous && slices.ContainsFunc([]string{"default", "range", "oneof", "doc"}, hasTag) {
			return fmt.Sprintf("%v.%s", t, sf.Name)
		}
	}
	return ""
}
