package option

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
)

// decode decodes n into v, which is addressable and holds its defaults.
func decode(v reflect.Value, n *node, key string, r constraints) error {
	if raw, ok := v.Addr().Interface().(*Value); ok {
		raw.node = n
		return nil
	}
	if all := unionForms(v); all != nil {
		v.SetZero()
		for _, form := range all {
			if nodeKindOf(form.Type()) == n.kind {
				return decodeNew(form, n, key, r)
			}
		}
		return newTypeError(v, n, key)
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
			return decodeNew(v.Elem(), n, key, r)
		}
		v.Set(clone(v.Elem()).Addr())
		return decode(v.Elem(), n, key, r)
	case reflect.Struct, reflect.Interface:
		if !isText(v.Type()) {
			return decodeSection(v, n, key)
		}
	}
	switch {
	case nodeKindOf(v.Type()) != n.kind:
		return newTypeError(v, n, key)
	case n.kind == list:
		return decodeList(v, n, key, r)
	case n.kind == mapping:
		return decodeMap(v, n, key, r)
	default:
		return decodeScalar(v, n, key, r)
	}
}

// decodeNew is decode for a zero v.
func decodeNew(v reflect.Value, n *node, key string, r constraints) error {
	setDefaults(v)
	return decode(v, n, key, r)
}

func nodeKindOf(t reflect.Type) nodeKind {
	if isText(t) {
		return scalar
	}
	switch t.Kind() {
	case reflect.Pointer:
		return nodeKindOf(t.Elem())
	case reflect.Slice, reflect.Array:
		return list
	case reflect.Struct, reflect.Map, reflect.Interface:
		return mapping
	default:
		return scalar
	}
}

func newTypeError(v reflect.Value, n *node, key string) error {
	expected := withArticle(typeName(v.Type()))
	if nodeKindOf(v.Type()) == list && n.kind == scalar {
		expected += ", in [brackets]"
	}
	return n.errorf(key, "found %s, expected %s", n, expected)
}

func decodeList(v reflect.Value, n *node, key string, r constraints) error {
	count := len(n.children)
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), count, count))
	}
	if count != v.Len() {
		return n.errorf(key, "found a list of %d, expected %d values", count, v.Len())
	}
	for i, c := range n.children {
		if err := decodeNew(v.Index(i), c, indexKey(key, i), r); err != nil {
			return err
		}
	}
	return nil
}

func decodeMap(v reflect.Value, n *node, key string, r constraints) error {
	t := v.Type()
	v.Set(reflect.MakeMapWithSize(t, len(n.children)))
	for _, c := range n.children {
		k, elem, at := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem(), joinKey(key, c.key)
		if c.key == shortKey {
			return newTypeError(v, c, key)
		}
		if err := decodeScalar(k, &node{kind: scalar, text: c.key, from: c.from, line: c.line}, at, constraints{}); err != nil {
			return err
		}
		if v.MapIndex(k).IsValid() {
			return c.errorf(at, "given twice; keep one")
		}
		if err := decodeNew(elem, c, at, r); err != nil {
			return err
		}
		v.SetMapIndex(k, elem)
	}
	return nil
}

func decodeScalar(v reflect.Value, n *node, key string, r constraints) error {
	var err error
	switch t, isText := v.Addr().Interface().(textCodec); {
	case isText:
		err = t.UnmarshalText([]byte(n.text))
	case r.path && v.Kind() == reflect.String && n.text != "" && n.from != nil && (!r.mayBeName || n.from.isMoved || IsPath(n.text, n.from.dir)):
		var path string
		path, err = n.from.resolve(key, n.text)
		v.SetString(path)
	case !setFromText(v, n.text):
		return newTypeError(v, n, key)
	default:
		err = r.check(v)
	}
	if err != nil {
		return n.errorf(key, "%v", err)
	}
	return nil
}

func (o *origin) resolve(key, path string) (string, error) {
	if o.locate != nil {
		return o.locate(key, path)
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(o.dir, path)
	}
	return filepath.Abs(path)
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// setFromText reports whether s is a value of v's type, and if so sets v.
func setFromText(v reflect.Value, s string) bool {
	switch {
	case v.Kind() == reflect.String:
		v.SetString(s)
		return true
	case v.Kind() == reflect.Bool:
		b, ok := booleans[strings.ToLower(s)]
		v.SetBool(b)
		return ok
	case v.CanInt():
		i, err := strconv.ParseInt(normalizeInteger(s), 10, v.Type().Bits())
		v.SetInt(i)
		return err == nil
	case v.CanUint():
		u, err := strconv.ParseUint(normalizeInteger(s), 10, v.Type().Bits())
		v.SetUint(u)
		return err == nil
	case v.CanFloat():
		x, err := strconv.ParseFloat(s, v.Type().Bits())
		v.SetFloat(x)
		return !errors.Is(err, strconv.ErrSyntax) // an overflow gives infinity, which the constraints reject
	default:
		return false
	}
}

// normalizeInteger rewrites an integer such as 1e3, 10.0 or 1_000 in plain digits. It leaves 1.000, which may mean a thousand.
func normalizeInteger(s string) string {
	const maxExactInteger = 1 << 53
	if x, err := strconv.ParseFloat(s, 64); err == nil && x == math.Trunc(x) && math.Abs(x) < maxExactInteger && !strings.HasSuffix(s, ".000") {
		return strconv.FormatInt(int64(x), 10)
	}
	return s
}
