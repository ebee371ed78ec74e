package option

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// A Document is an experiment file with its overrides. It records the source location of each key.
type Document struct {
	root    *node
	dropped []string
}

// ReadFile reads and parses a YAML file.
func ReadFile(name string) (*Document, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	src, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(name, src)
}

// Parse parses YAML of at most 16 MiB and 32 levels. Name appears in errors, and paths are relative to its directory.
func Parse(name string, src []byte) (*Document, error) { return ParseMoved(name, src, nil) }

// ParseMoved is [Parse] for YAML whose files have moved. Decoding replaces each path by what locate
// returns for it.
func ParseMoved(name string, src []byte, locate func(key, path string) (string, error)) (*Document, error) {
	p := parser{from: &origin{name, filepath.Dir(name), locate, locate != nil}, hasLineNumbers: true}
	root, err := p.parse(src)
	if err != nil {
		return nil, err
	}
	if root.kind != mapping && root.kind != null {
		return nil, root.errorf("", "found %s, expected lines of the form key: value", root)
	}
	root.kind, root.line = mapping, 0
	return &Document{root: root}, nil
}

// Set applies an override of the form a.b=value. The value null removes the key, and a path is relative to
// the working directory.
func (d *Document) Set(assignment string) error {
	from := &origin{name: "--set " + truncate(assignment)}
	key, text, ok := strings.Cut(assignment, "=")
	if key = strings.TrimSpace(key); !ok || !isValidKey(key) {
		return &Error{Where: from.name, Msg: "expected KEY=VALUE, such as train.optimizer.lr=0.1"}
	}
	value, err := parseValue(text, from)
	if err != nil {
		return err
	}
	return d.put(key, value)
}

func isValidKey(key string) bool {
	return strings.Count(key, ".") < maxDepth && !strings.Contains("."+key+".", "..")
}

// put sets a dotted key to value, which it retains.
func (d *Document) put(key string, value *node) error {
	n, parts := d.root, strings.Split(key, ".")
	for i, part := range parts {
		switch n.kind {
		case list:
			return value.errorf(strings.Join(parts[:i], "."), "is a list; set it as a whole, as in [a, b]")
		case scalar:
			*n = *n.asMapping()
		default:
			n.kind = mapping
		}
		if n.child(part) == nil {
			n.children = append(n.children, &node{key: part, from: value.from, line: value.line})
		}
		n = n.child(part)
	}
	if n.kind == mapping && value.kind == scalar {
		for _, c := range n.children {
			if c.key != shortKey && c.key != "name" && c.key != "scheme" {
				d.dropped = append(d.dropped, joinKey(key, c.key))
			}
		}
	}
	value.key = n.key
	*n = *value
	return nil
}

// Dropped returns the keys that were removed when an override replaced their whole section by a name.
func (d *Document) Dropped() []string { return slices.DeleteFunc(slices.Clone(d.dropped), d.Has) }

// Decode fills the struct that ptr points to: zero fields take their defaults, the document's keys override
// them, and the result passes through [Complete]. An error is an [*Error] with the source location of the key.
func (d *Document) Decode(ptr any) error {
	v := reflect.ValueOf(ptr).Elem()
	setDefaults(v)
	if err := decode(v, d.root, "", constraints{}); err != nil {
		return d.Locate(err)
	}
	return d.Locate(Complete(ptr))
}

// Has reports whether the file or an override sets the dotted key.
func (d *Document) Has(key string) bool {
	n, exact := d.root.find("", key)
	return exact && n.kind != null
}

// Locate adds to an [*Error] the source location of its key, or else of the nearest enclosing section.
// It returns any other error unchanged.
func (d *Document) Locate(err error) error {
	e, ok := errors.AsType[*Error](err)
	if !ok || e.Where != "" {
		return err
	}
	n, _ := d.root.find("", e.Key)
	return &Error{Key: e.Key, Msg: e.Msg, Where: n.location(), cause: e.cause}
}

// find returns the deepest node on the path from n, whose own key is at, to key.
func (n *node) find(at, key string) (found *node, exact bool) {
	for i, c := range n.children {
		next := joinKey(at, c.key)
		if n.kind == list {
			next = indexKey(at, i)
		}
		if next != at && isWithin(key, next) {
			return c.find(next, key)
		}
	}
	return n, at == key
}
