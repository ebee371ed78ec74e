package option

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// The limits of a document. Nodes are counted after aliases are expanded.
const (
	maxBytes = 16 << 20
	maxNodes = 2_000_000
	maxDepth = 32
)

type nodeKind int

const (
	null nodeKind = iota
	scalar
	list
	mapping
)

// A node is a YAML value with its aliases expanded. A scalar stays a string until its field's type is known,
// so that 007 can be a client's id and 1e-3 a number.
type node struct {
	kind     nodeKind
	key      string // in the parent, if that is a mapping
	text     string
	children []*node
	from     *origin // nil for a default tag
	line     int
}

// An origin is a file or an override.
type origin struct {
	name string
	dir  string // against which paths are resolved

	locate func(key, path string) (string, error) // if not nil, resolves them instead

	isMoved bool // the file is from another machine, so locate also receives the names that may stand for paths
}

func (n *node) location() string {
	switch {
	case n.from == nil:
		return ""
	case n.line == 0:
		return n.from.name
	default:
		return fmt.Sprintf("%s:%d", n.from.name, n.line)
	}
}

func (n *node) errorf(key, format string, args ...any) error {
	return &Error{Key: key, Msg: fmt.Sprintf(format, args...), Where: n.location()}
}

func (n *node) child(key string) *node {
	if i := slices.IndexFunc(n.children, func(c *node) bool { return c.key == key }); i >= 0 {
		return n.children[i]
	}
	return nil
}

// String describes the node for an error message.
func (n *node) String() string {
	return [...]string{null: "nothing", scalar: fmt.Sprintf("%q", truncate(n.text)), list: "a list", mapping: "a mapping"}[n.kind]
}

// parseValue reads the value of an override or a default tag. It is YAML only if it starts with a bracket, a brace or
// a quote, so that a path may hold any character.
func parseValue(text string, from *origin) (*node, error) {
	switch text = strings.TrimSpace(text); {
	case text == "null" || text == "~":
		return &node{kind: null, text: text, from: from}, nil
	case text == "" || !strings.ContainsAny(text[:1], `[{"'`):
		return &node{kind: scalar, text: text, from: from}, nil
	default:
		return (&parser{from: from}).parse([]byte(text))
	}
}

type parser struct {
	from           *origin
	hasLineNumbers bool // whether errors include line numbers
	nodeCount      int
}

func (p *parser) newNode(line int) *node {
	if !p.hasLineNumbers {
		line = 0
	}
	return &node{from: p.from, line: line}
}

func (p *parser) parse(src []byte) (*node, error) {
	if len(src) > maxBytes {
		return nil, p.newNode(0).errorf("", "larger than %d MiB, the limit for an experiment file", maxBytes>>20)
	}
	root := p.newNode(0)
	for documents := yaml.NewDecoder(bytes.NewReader(src)); ; {
		var doc yaml.Node
		err := documents.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return nil, p.syntaxError(err, src)
		}
		n, err := p.convert(doc.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case n.kind != null && root.kind != null:
			return nil, n.errorf("", "a second YAML document starts here; expected one")
		case n.kind != null:
			root = n
		}
	}
}

// syntaxHints lists syntax errors that are hard to see, and that the YAML parser's message does not explain.
var syntaxHints = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`^ *\t`), "the line is indented with a tab; use spaces"},
	{regexp.MustCompile(`^[^#]*\x{A0}`), "the line has a no-break space, as copied from a web page; type a plain space"},
	{regexp.MustCompile("^```"), "the line is a Markdown fence; remove it"},
	{regexp.MustCompile(`^\s*\w+:[^\s:]+\s*$`), "a space must follow the colon"},
}

func (p *parser) syntaxError(err error, src []byte) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return p.newNode(0).errorf("", "not valid YAML: %v", err)
	}
	// Two lines are searched, since the parser may report the line after the error.
	lines := strings.Split(string(src), "\n")
	for line := min(e.Mark.Line, len(lines)); line > max(0, e.Mark.Line-2); line-- {
		for _, hint := range syntaxHints {
			if hint.pattern.MatchString(lines[line-1]) {
				return p.newNode(line).errorf("", "not valid YAML: %s", hint.advice)
			}
		}
	}
	context := ""
	if p.hasLineNumbers && e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line {
		context = fmt.Sprintf(" (%s from line %d)", e.ContextMsg, e.ContextMark.Line)
	}
	return p.newNode(e.Mark.Line).errorf("", "not valid YAML: %s%s", e.Message, context)
}

func (p *parser) convert(y *yaml.Node, depth int) (*node, error) {
	n := p.newNode(y.Line)
	if p.nodeCount++; p.nodeCount > maxNodes || depth > maxDepth {
		return nil, n.errorf("", "too large: the limits are %d values and %d levels of nesting", maxNodes, maxDepth)
	}
	switch y.Kind {
	case yaml.AliasNode:
		return p.convert(y.Alias, depth+1)
	case yaml.MappingNode:
		n.kind = mapping
		return n, p.convertEntries(n, y.Content, depth)
	case yaml.SequenceNode:
		n.kind = list
		for _, item := range y.Content {
			c, err := p.convert(item, depth+1)
			if err != nil {
				return nil, err
			}
			n.children = append(n.children, c)
		}
	default:
		if n.text = y.Value; y.ShortTag() != "!!null" {
			n.kind = scalar
		}
	}
	return n, nil
}

func (p *parser) convertEntries(n *node, content []*yaml.Node, depth int) error {
	seen := map[string]bool{}
	var merged []*node
	for pair := range slices.Chunk(content, 2) {
		k, at := pair[0], p.newNode(pair[0].Line)
		c, err := p.convert(pair[1], depth+1)
		switch {
		case err != nil:
			return err
		case k.Kind != yaml.ScalarNode || k.Value == shortKey:
			return at.errorf("", "a key must be a non-empty string or a number")
		case seen[k.Value]:
			return at.errorf(truncate(k.Value), "given twice; keep one")
		case k.ShortTag() == "!!merge":
			sources := []*node{c}
			if c.kind == list { // earlier mappings take precedence
				sources = c.children
			}
			for _, source := range sources {
				if source.kind != mapping {
					return at.errorf("<<", "found %s, expected a mapping or a list of mappings", source)
				}
				merged = append(merged, source.children...)
			}
		default:
			c.key, c.line, seen[k.Value] = k.Value, at.line, true
			n.children = append(n.children, c)
		}
	}
	for _, c := range merged {
		if !seen[c.key] {
			seen[c.key] = true
			n.children = append(n.children, c)
		}
	}
	return nil
}
