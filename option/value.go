package option

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A Value is any YAML, kept with its source location until [Document.Merge] assigns it to a key.
type Value struct{ node *node }

// ParseValues parses comma-separated values. Where is the source location for errors.
func ParseValues(where, text string) ([]Value, error) {
	list, err := parseValue("["+text+"]", &origin{name: truncate(where)})
	if err != nil {
		return nil, err
	}
	var values []Value
	for _, n := range list.children {
		values = append(values, Value{n})
	}
	return values, nil
}

// String returns the value on one line.
func (v Value) String() string {
	var parts []string
	for _, c := range v.node.children {
		text := Value{c}.String()
		if c.kind == scalar && strings.ContainsAny(text, ",[]{}") {
			text = strconv.Quote(text)
		}
		if c.key != "" {
			text = c.key + ": " + text
		}
		parts = append(parts, text)
	}
	inner := strings.Join(parts, ", ")
	return [...]string{null: "null", scalar: v.node.text, list: "[" + inner + "]", mapping: "{" + inner + "}"}[v.node.kind]
}

// Merge assigns a value to a dotted key. A mapping is merged into the existing section, unless it makes a new choice
// with a name, a scheme or a key that implies a name.
func (d *Document) Merge(key string, v Value) error {
	n := v.node
	switch {
	case !isValidKey(key):
		return n.errorf(truncate(key), "expected a key, such as train.optimizer.lr")
	case n.kind != mapping || len(n.children) == 0 && !d.Has(key) || n.choice() != nil || d.changesChoice(key, n):
		return d.put(key, n.clone())
	}
	for _, c := range n.children {
		if err := d.Merge(joinKey(key, c.key), Value{c}); err != nil {
			return err
		}
	}
	return nil
}

// choice returns the name that n gives, or nil.
func (n *node) choice() *node {
	if n.kind == scalar {
		return n
	}
	return cmp.Or(n.child(nameKey), n.child("scheme"), n.child(shortKey))
}

// changesChoice reports whether n implies another value of the registry from which the section at key has chosen, as
// {layers: [...]} does over {name: mlp}, but not over {name: lstm}, which has that option.
func (d *Document) changesChoice(key string, n *node) bool {
	old, exact := d.root.find("", key)
	if !exact {
		return false
	}
	for _, t := range registries.Range {
		r := t.(*untypedRegistry)
		was, now := cmp.Or(old.choice(), old.findImpliedName(r)), n.findImpliedName(r)
		if was != nil && now != nil && r.get(was.text).value.IsValid() && !r.hasOption(was.text, now.text) {
			return true
		}
	}
	return false
}

// Keys returns key, and the dotted keys within the value when it is assigned to key.
func (v Value) Keys(key string) []string {
	keys := []string{key}
	if v.node.kind == mapping {
		for _, c := range v.node.children {
			keys = append(keys, Value{c}.Keys(joinKey(key, c.key))...)
		}
	}
	return keys
}

// Clone returns a copy that can be changed without changing d.
func (d *Document) Clone() *Document { return &Document{root: d.root.clone()} }

func (n *node) clone() *node {
	c := *n
	c.children = make([]*node, len(n.children))
	for i, child := range n.children {
		c.children[i] = child.clone()
	}
	return &c
}

// Cut removes a top-level key, and returns a document that has only that key.
func (d *Document) Cut(key string) *Document {
	cut := *d.root
	cut.children = nil
	if n := d.root.child(key); n != nil {
		cut.children = []*node{n}
		d.root.children = slices.DeleteFunc(d.root.children, func(c *node) bool { return c == n })
	}
	return &Document{root: &cut}
}

// Settings yields, in the file's order, each dotted key that is not a section, with its value as a string.
func (d *Document) Settings() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) { d.root.yieldLeaves("", yield) }
}

func (n *node) yieldLeaves(key string, yield func(string, string) bool) bool {
	if n.kind != mapping {
		return yield(key, Value{n}.String())
	}
	for _, c := range n.children {
		if !c.yieldLeaves(joinKey(key, c.key), yield) {
			return false
		}
	}
	return true
}
