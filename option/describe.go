package option

import (
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A Key describes one option.
type Key struct {
	Name     string `json:"key"`
	Type     string `json:"type"`              // such as "list of integers", or a registry's kind
	Default  string `json:"default,omitempty"` // in YAML
	Range    string `json:"range,omitempty"`   // the allowed numbers or strings
	Required bool   `json:"required,omitempty"`
	Doc      string `json:"doc,omitempty"`

	Many    bool     `json:"many,omitempty"`    // a list or a mapping; the fields below describe each element
	Keys    []Key    `json:"keys,omitempty"`    // of a section
	Kind    string   `json:"kind,omitempty"`    // of the registry that Choices lists
	Choices []Choice `json:"choices,omitempty"` // sorted by name
	Inline  bool     `json:"inline,omitempty"`  // the choice's keys are siblings of this key
}

// A Choice describes one registered value.
type Choice struct {
	Name    string `json:"name"`
	Keys    []Key  `json:"options,omitempty"`
	Summary string `json:"summary,omitempty"` // the description given to [Registry.Register]
	Value   any    `json:"-"`                 // with its defaults
}

// Describe lists the options of the struct v, in the order of its fields. Fields that are not zero count as defaults.
func Describe(v any) []Key {
	options, _ := unbox(reflect.ValueOf(v))
	setDefaults(options)
	return describe(options, nil)
}

// describe lists the options of v. Outer holds the enclosing types, to end the recursion.
func describe(v reflect.Value, outer []reflect.Type) []Key {
	var keys []Key
	for _, f := range fieldsOf(v.Type()) {
		fv := v.FieldByIndex(f.index)
		if !isSettable(fv.Type()) {
			continue
		}
		k := Key{Name: f.key, Type: typeName(fv.Type()), Required: f.required, Doc: f.doc, Inline: f.inline}
		k.Range = strings.Join(f.oneof, ", ")
		if f.bounds != nil {
			k.Range = f.bounds.String()
		}
		if f.path {
			k.Type = strings.Replace(k.Type, "string", "path", 1)
		}
		k.expand(fv, outer)
		if !f.isAbsent(fv) && !f.required && k.Keys == nil {
			k.Default = formatInline(fv)
		}
		keys = append(keys, k)
	}
	return keys
}

// expand describes the sections or choices that v holds.
func (k *Key) expand(v reflect.Value, outer []reflect.Type) {
	t := v.Type()
	if isText(t) || slices.Contains(outer, t) {
		return
	}
	outer = append(slices.Clip(outer), t)
	if all := unionForms(v); all != nil {
		for _, form := range all {
			k.expand(form, outer)
		}
		return
	}
	switch t.Kind() {
	case reflect.Struct:
		k.Keys = describe(v, outer)
	case reflect.Interface:
		r := registryOf(t)
		k.Kind = r.kind
		for _, name := range r.names() {
			options, box, _ := r.instantiate(name)
			k.Choices = append(k.Choices, Choice{name, describe(options, outer), r.get(name).description, box().Interface()})
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		elem := reflect.New(t.Elem()).Elem()
		setDefaults(elem)
		k.expand(elem, outer)
		k.Many = k.Many || t.Kind() != reflect.Pointer && (k.Keys != nil || k.Kind != "")
	}
}

// formatInline returns v as one line of YAML, and a choice as its name.
func formatInline(v reflect.Value) string {
	y, err := encode(v, "")
	if err != nil {
		return ""
	}
	if v.Kind() == reflect.Interface {
		y = y.Content[1]
	}
	y.Style |= yaml.FlowStyle
	b, _ := dump(y)
	return strings.TrimSpace(string(b))
}

func typeName(t reflect.Type) string {
	v := reflect.New(t).Elem()
	if all := unionForms(v); all != nil {
		var names []string
		for _, form := range all {
			names = append(names, typeName(form.Type()))
		}
		return strings.Join(names, " or ")
	}
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[Value]():
		return "value"
	case isText(t) || kind == reflect.String:
		return "string"
	case kind == reflect.Bool:
		return "boolean"
	case v.CanInt():
		return "integer"
	case v.CanUint():
		return "non-negative integer"
	case v.CanFloat():
		return "number"
	case kind == reflect.Pointer:
		return typeName(t.Elem())
	case kind == reflect.Slice || kind == reflect.Array:
		return "list of " + pluralize(typeName(t.Elem()))
	case kind == reflect.Map:
		return "mapping to " + pluralize(typeName(t.Elem()))
	case registryOf(t) != nil:
		return registryOf(t).kind
	default:
		return "mapping"
	}
}

func pluralize(name string) string {
	for _, preposition := range []string{" of ", " to "} {
		if head, tail, ok := strings.Cut(name, preposition); ok {
			return head + "s" + preposition + tail
		}
	}
	return name + "s"
}

func withArticle(name string) string {
	if strings.ContainsAny(name[:1], "aeiou") {
		return "an " + name
	}
	return "a " + name
}
