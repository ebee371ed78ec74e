// Package catalog collects the registered names that an experiment file can use, for the list command and the reference pages.
package catalog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/option"
)

// A Kind is one registry.
type Kind struct {
	Singular string // as in messages: "dataset"
	Name     string // as on the command line: "datasets"
	Key      string // the outermost key that selects an entry
	Entries  []Entry
}

// An Entry is one registered name. Only algorithms have more than a summary and options.
type Entry struct {
	option.Choice
	Paper        string   `json:"paper,omitempty"`
	Differences  string   `json:"differences,omitempty"`
	Personal     bool     `json:"personal,omitempty"` // clients have personalized models
	Needs        []string `json:"needs,omitempty"`
	Ignores      []string `json:"ignores,omitempty"`       // keys of the train section
	CombinesWith []string `json:"combines_with,omitempty"` // sections that not every algorithm allows
}

// Kinds returns the registries that keys refer to, those nearest the top of a file first.
func Kinds(keys []option.Key) (kinds []Kind) {
	type section struct {
		prefix string
		keys   []option.Key
	}
	for queue := []section{{"", keys}}; len(queue) > 0; queue = queue[1:] {
		for _, k := range queue[0].keys {
			prefix := queue[0].prefix
			kind := Kind{Singular: k.Kind, Name: Plural(k.Kind), Key: prefix + k.Name, Entries: []Entry{}}
			if !k.Inline {
				prefix = kind.Key + "."
			}
			queue = append(queue, section{prefix, k.Keys})
			if k.Kind == "" || slices.ContainsFunc(kinds, func(known Kind) bool { return known.Name == kind.Name }) {
				continue
			}
			for _, c := range k.Choices {
				kind.Entries = append(kind.Entries, newEntry(c))
				queue = append(queue, section{prefix, c.Keys})
			}
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// Plural returns the name of a kind on the command line.
func Plural(kind string) string {
	name := strings.ReplaceAll(kind, " ", "-")
	if strings.HasSuffix(name, "s") {
		return name + "es"
	}
	return name + "s"
}

var requirements = []struct {
	flag fl.Needs
	text string
}{
	{fl.NeedsEncoder, "a model with an encoder that gives a vector"},
	{fl.NeedsAdapters, "a model with LoRA"},
	{fl.NeedsSplitModel, "a model with an encoder"},
	{fl.NeedsExamples, "no example-level privacy"},
	{fl.NeedsLinearHead, "a head that is one linear layer"},
	{fl.NeedsCrossEntropy, "the cross-entropy loss with one class for each example"},
	{fl.NeedsEveryClient, "every client in every round"},
	{fl.NeedsNoStatistics, "a model without batch norm"},
}

func newEntry(c option.Choice) Entry {
	info, err := fl.Describe(c.Value)
	if err != nil { // not an algorithm
		return Entry{Choice: c}
	}
	c.Summary = cmp.Or(c.Summary, info.Summary)
	e := Entry{Choice: c, Paper: info.Paper, Differences: info.Differences, Personal: info.Personal, Ignores: info.Ignores}
	for _, n := range requirements {
		if info.Needs&n.flag != 0 {
			e.Needs = append(e.Needs, n.text)
		}
	}
	for _, section := range []struct {
		key     string
		allowed bool
	}{
		{"aggregator", info.Averages}, {"server_optimizer", info.Averages}, {"compression", info.Updates},
		{"clock.async", info.Unordered}, {"privacy", info.UpdateOnly},
	} {
		if section.allowed {
			e.CombinesWith = append(e.CombinesWith, section.key)
		}
	}
	return e
}

// Options returns the entry's keys, followed by those of the choices that are inline in it.
func (e Entry) Options() []option.Key {
	keys := slices.Clone(e.Keys)
	for _, k := range e.Keys {
		for _, c := range k.Choices {
			for _, inner := range c.Keys {
				if k.Inline {
					inner.Doc = "With " + k.Name + " " + c.Name + ". " + inner.Doc
					keys = append(keys, inner)
				}
			}
		}
	}
	return keys
}

// DescribeValues describes the type and the allowed values of a key.
func DescribeValues(k option.Key) string {
	text := k.Type
	switch {
	case k.Type == "string" && k.Range != "":
		text = k.Range
	case k.Range != "":
		text += " " + k.Range
	case len(k.Choices) > 0:
		var names []string
		for _, c := range k.Choices {
			names = append(names, c.Name)
		}
		text += ": " + strings.Join(names, ", ")
	}
	if k.Required {
		text += "; required"
	}
	return text
}
