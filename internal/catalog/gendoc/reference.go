package main

import (
	"fmt"
	"strings"

	"github.com/starling/starling/internal/catalog"
	"github.com/starling/starling/option"
)

const referenceIntro = `# Experiment file reference

An experiment is a YAML file. Only ` + "`data`" + ` is required.

~~~yaml
rounds: 100
data: {name: synthetic, clients: 30}
model: linear                        # short for {name: linear}
algorithm: {name: fedprox, mu: 0.1}  # options are siblings of the name
train:
  optimizer: {lr: 0.01}              # without a name, the default one
~~~

- Paths are relative to the file's directory.
- ` + "`null`" + ` is the same as omitting the key.
- An unknown key, a key given twice and a value out of range are errors that include the line number.
- The limits of a file are 16 MiB, two million values and 32 levels of nesting. Anchors and aliases are supported.

The sections come first, then the registered names. The algorithms have [their own page](algorithms.md).

## Sections
`

// writeSection writes a table of keys, and then one for each section among them.
func (p *page) writeSection(prefix string, keys []option.Key) {
	p.writeOptions(keys)
	for _, k := range keys {
		if len(k.Keys) == 0 {
			continue
		}
		key := prefix + k.Name
		if k.Many {
			key += ".*"
		}
		p.writeParagraph("### %s", formatCode(key))
		p.writeSection(key+".", k.Keys)
	}
}

func (p *page) writeOptions(keys []option.Key) {
	if len(keys) == 0 {
		return
	}
	p.writeHeader("key", "default", "type", "description")
	for _, k := range keys {
		values := catalog.DescribeValues(k)
		switch {
		case k.Kind == "algorithm":
			values = fmt.Sprintf("[%s](algorithms.md)", k.Type)
		case k.Kind != "" && !k.Inline:
			values = fmt.Sprintf("[%s](configuration.md#%s)", k.Type, catalog.Plural(k.Kind))
		case k.Kind != "":
			values = fmt.Sprintf("[%s](configuration.md#%s), with its options as sibling keys", k.Type, catalog.Plural(k.Kind))
		}
		p.writeRow(formatCode(k.Name), formatCode(k.Default), values, k.Doc)
	}
}

func (p *page) writeKind(kind catalog.Kind) {
	p.writeParagraph("## %s", strings.ToUpper(kind.Name[:1])+strings.ReplaceAll(kind.Name[1:], "-", " "))
	if len(kind.Entries) == 0 {
		p.writeParagraph("For %s. None is built in; a program can register its own.", formatCode(kind.Key))
		return
	}
	p.writeParagraph("For %s.", formatCode(kind.Key))
	p.writeHeader("name", "key", "default", "type", "description")
	for _, e := range kind.Entries {
		p.writeRow(formatCode(e.Name), "", "", "", e.Summary)
		for _, k := range e.Keys {
			p.writeRow("", formatCode(k.Name), formatCode(k.Default), catalog.DescribeValues(k), k.Doc)
		}
	}
}
