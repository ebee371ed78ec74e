package option

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const (
	nameKey  = "name" // selects a registry's value, unless the field is inline
	shortKey = ""     // holds the x of `key: x` until it is known which key it abbreviates
)

// asMapping returns a scalar as a mapping from shortKey.
func (n *node) asMapping() *node {
	name := *n
	name.key = shortKey
	return &node{kind: mapping, key: n.key, children: []*node{&name}, from: n.from, line: n.line}
}

// A sectionDecoder decodes the entries of one mapping into a struct and its inline choices.
type sectionDecoder struct {
	*node
	sectionKey string   // its dotted key
	known      []string // the keys looked up so far
	short      bool     // whether a choice has looked up shortKey
	choices    []*untypedRegistry
	missing    error // reported after unknown keys, one of which may be its misspelling
}

func decodeSection(v reflect.Value, n *node, key string) error {
	if n.kind == scalar {
		n = n.asMapping()
	}
	if n.kind != mapping {
		return newTypeError(v, n, key)
	}
	s := sectionDecoder{node: n, sectionKey: key}
	var err error
	if v.Kind() == reflect.Interface {
		err = s.decodeChoice(v, nameKey, true)
	} else {
		err = s.decodeFields(v)
	}
	if err != nil {
		return err
	}
	for _, c := range n.children {
		switch {
		case c.key == shortKey && !s.short:
			return newTypeError(v, c, key)
		case c.key != shortKey && !slices.Contains(s.known, c.key) && (c.kind != null || c.text == ""):
			return c.errorf(joinKey(key, truncate(c.key)), "unknown key; %s", s.suggestKey(c.key))
		}
	}
	return s.missing
}

// lookup returns the value of key, or nil if it is absent or null.
func (s *sectionDecoder) lookup(key string) *node {
	s.known = append(s.known, key)
	if c := s.child(key); c != nil && c.kind != null {
		return c
	}
	return nil
}

func (s *sectionDecoder) decodeFields(v reflect.Value) error {
	for _, f := range fieldsOf(v.Type()) {
		fv, at := v.FieldByIndex(f.index), joinKey(s.sectionKey, f.key)
		if !isSettable(fv.Type()) {
			continue
		}
		var err error
		if f.inline {
			err = s.decodeChoice(fv, f.key, f.required)
		} else if c := s.lookup(f.key); c != nil {
			err = decode(fv, c, at, f.constraints)
		} else if c := s.child(f.key); c != nil && c.text == "" && nodeKindOf(fv.Type()) == scalar {
			err = newTypeError(fv, c, at)
		} else if f.required && fv.IsZero() && s.from != nil && s.missing == nil {
			s.missing = newMissingError(&f, fv, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decodeChoice sets v to the registered value that selector names, or keeps v's default, and fills in its options.
func (s *sectionDecoder) decodeChoice(v reflect.Value, selector string, required bool) error {
	r, at := registryOf(v.Type()), joinKey(s.sectionKey, selector)
	s.choices = append(s.choices, r)
	name := s.lookup(selector)
	if name == nil && !s.short {
		name = s.child(shortKey)
	}
	if name == nil {
		name = s.findImpliedName(r)
	}
	s.short = true

	var options reflect.Value
	var box func() reflect.Value
	switch {
	case name == nil && v.IsNil() && required:
		for _, c := range s.children {
			if _, found := findIntended(c.key, []string{selector}); found {
				return c.errorf(joinKey(s.sectionKey, c.key), "unknown key; did you mean %q?", selector)
			}
		}
		return s.errorf(at, "missing; expected one of: %s", strings.Join(r.names(), ", "))
	case name == nil && v.IsNil():
		return nil
	case name == nil:
		options, box = unbox(v.Elem())
	case name.kind != scalar:
		return name.errorf(at, "found %s, expected %s's name", name, withArticle(r.kind))
	default:
		var ok bool
		if options, box, ok = r.instantiate(name.text); !ok {
			return name.errorf(at, "unknown %s %q; %s", r.kind, truncate(name.text), suggest(name.text, r.names()))
		}
	}
	err := s.decodeFields(options)
	v.Set(box())
	return err
}

// findImpliedName returns the first key that is both a registered name and an option of that value, or nil.
func (n *node) findImpliedName(r *untypedRegistry) *node {
	for _, c := range n.children {
		if c.kind != null && r.hasOption(c.key, c.key) {
			return &node{kind: scalar, text: c.key, from: c.from, line: c.line}
		}
	}
	return nil
}

// suggestKey names the valid alternatives to an unknown key, which may be an option of a value that was not selected.
func (s *sectionDecoder) suggestKey(key string) string {
	for _, r := range s.choices {
		owners := slices.DeleteFunc(r.names(), func(name string) bool { return !r.hasOption(name, key) })
		if len(owners) > 0 {
			return fmt.Sprintf("it is an option of the %s %s; the keys here are: %s",
				r.kind, strings.Join(owners, " or "), strings.Join(s.known, ", "))
		}
	}
	return suggest(key, s.known)
}
