package option

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// Marshal writes the options in v as YAML that decodes to the same values. Only absent options are omitted.
// It fails if v holds a value that is not registered.
func Marshal(v any) ([]byte, error) {
	y, err := encode(clone(reflect.ValueOf(v)), "")
	if err != nil {
		return nil, err
	}
	return dump(y)
}

// NewDocument returns the document that [Marshal] would write for v.
func NewDocument(v any) (*Document, error) {
	y, err := encode(clone(reflect.ValueOf(v)), "")
	if err != nil {
		return nil, err
	}
	root, err := (&parser{from: new(origin)}).convert(y, 0)
	return &Document{root: root}, err
}

func dump(y *yaml.Node) ([]byte, error) {
	return yaml.Dump(y, yaml.WithIndent(2), yaml.WithLineWidth(-1))
}

func encode(v reflect.Value, key string) (*yaml.Node, error) {
	if all := unionForms(v); all != nil {
		return encode(activeForm(all), key)
	}
	if t, ok := v.Addr().Interface().(textCodec); ok {
		b, err := t.MarshalText()
		return newStringNode(string(b)), Under(key, err)
	}
	y := &yaml.Node{Kind: yaml.MappingNode}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return nil, Errorf(key, "is nil")
		}
		return encode(v.Elem(), key)
	case reflect.Struct:
		return y, encodeFields(y, v, key)
	case reflect.Interface:
		return y, encodeChoice(y, v, key, nameKey)
	case reflect.Map:
		return y, encodeMap(y, v, key)
	case reflect.Slice, reflect.Array:
		return encodeList(v, key)
	case reflect.String:
		return newStringNode(v.String()), nil
	case reflect.Func, reflect.Chan:
		return nil, Errorf(key, "a %s cannot be written to a file", v.Type())
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: formatScalar(v)}, nil
	}
}

// formatScalar formats a number or a boolean, ignoring any String method of its type.
func formatScalar(v reflect.Value) string {
	switch {
	case v.CanFloat():
		return formatFloat(v.Float(), v.Type().Bits())
	case v.Kind() == reflect.Bool:
		return strconv.FormatBool(v.Bool())
	default:
		return fmt.Sprintf("%d", v.Interface())
	}
}

func newStringNode(s string) *yaml.Node {
	y := new(yaml.Node)
	y.SetString(s)
	if y.Style != 0 || s == "<<" { // block scalars do not keep all white space
		y.Style = yaml.DoubleQuotedStyle
	}
	return y
}

// addEntry adds an entry to a mapping, unless a struct and its inline choice share the key and it is already present.
func addEntry(y *yaml.Node, key string, value *yaml.Node) {
	for pair := range slices.Chunk(y.Content, 2) {
		if pair[0].Value == key {
			return
		}
	}
	y.Content = append(y.Content, newStringNode(key), value)
}

func encodeFields(y *yaml.Node, v reflect.Value, key string) error {
	for _, f := range fieldsOf(v.Type()) {
		switch fv := v.FieldByIndex(f.index); {
		case f.isAbsent(fv):
		case f.inline:
			if err := encodeChoice(y, fv, key, f.key); err != nil {
				return err
			}
		default:
			value, err := encode(fv, joinKey(key, f.key))
			if err != nil {
				return err
			}
			addEntry(y, f.key, value)
		}
	}
	return nil
}

func encodeChoice(y *yaml.Node, v reflect.Value, key, selector string) error {
	if r := registryOf(v.Type()); r != nil {
		if name, ok := r.nameOf(v.Elem()); ok {
			addEntry(y, selector, newStringNode(name))
			options, _ := unbox(v.Elem())
			return encodeFields(y, options, key)
		}
	}
	return Errorf(key, "a %T cannot be written to a file; register it under a name", v.Interface())
}

func encodeMap(y *yaml.Node, v reflect.Value, key string) error {
	for _, k := range sortedKeys(v) {
		name, err := encode(clone(k), key)
		if err != nil {
			return err
		}
		value, err := encode(clone(v.MapIndex(k)), joinKey(key, name.Value))
		if err != nil {
			return err
		}
		y.Content = append(y.Content, name, value)
	}
	return nil
}

func encodeList(v reflect.Value, key string) (*yaml.Node, error) {
	y := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for i := range v.Len() {
		item, err := encode(v.Index(i), indexKey(key, i))
		if err != nil {
			return nil, err
		}
		if item.Kind != yaml.ScalarNode {
			y.Style = 0
		}
		y.Content = append(y.Content, item)
	}
	return y, nil
}
