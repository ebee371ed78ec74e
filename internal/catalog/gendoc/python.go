package main

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/option"
)

const typeHintsIntro = `# Written by ` + "`go generate .`" + ` from the source code.
"""Type hints for the sections of an experiment. Go validates them; see docs/reference/configuration.md."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict
`

var (
	// namedParameters are the sections that may be Python objects, and so have parameters of their own.
	namedParameters = []string{"data", "model", "algorithm"}
	// callableKinds are the registries whose entry may be a Python function.
	callableKinds = []string{"loss", "trainer", "metric"}
	// pythonKeys are the keys that only Python has, by class.
	pythonKeys = map[string][]option.Key{
		"Sections": {{Name: "backend", Type: "string", Range: "native, torch", Doc: "What trains a module. By default the native engine, if it can."}},
		"Eval":     {{Name: "evaluator", Type: "function", Doc: "A function (model, batches, client) that returns a dict of metrics."}},
		"Loss":     {{Name: "function", Type: "function", Doc: "A function (model, x, y) that returns a batch's mean loss."}},
	}
	pythonKeywords = []string{"async", "class", "from", "global", "lambda"}
	scalarTypes    = map[string]string{
		"boolean": "bool", "integer": "int", "non-negative integer": "int", "number": "float", "string": "str",
		"path": "str | os.PathLike[str]", "value": "Any", "function": "Callable[..., Any]",
	}
)

// containerPattern matches a type such as "lists of numbers", and captures the container and the singular element.
var containerPattern = regexp.MustCompile(`^(list|mapping)s? (?:of|to) (.+?)s?$`)

// A pythonModule has a TypedDict for each section and registry.
type pythonModule struct {
	bytes.Buffer
	classNames []string
}

// A pythonField is a key of a TypedDict. The choices of a registry may give it several types.
type pythonField struct {
	name  string
	types []string
	docs  []string
}

func renderTypeHints(keys []option.Key, sweepSection option.Key) []byte {
	var m pythonModule
	m.WriteString(typeHintsIntro)
	keys = slices.DeleteFunc(slices.Clone(keys), func(k option.Key) bool { return slices.Contains(namedParameters, k.Name) })
	m.writeClass("Sections", "The keys of an experiment, besides data, model and algorithm.", keys)
	m.writeClass("Sweep", sweepSection.Doc, sweepSection.Keys)
	return m.Bytes()
}

// writeClass writes a TypedDict once, after those that it refers to.
func (m *pythonModule) writeClass(name, doc string, keys []option.Key) {
	if slices.Contains(m.classNames, name) {
		return
	}
	m.classNames = append(m.classNames, name)
	fields := m.appendFields(nil, name, "", slices.Concat(keys, pythonKeys[name]))
	isInvalidName := func(f pythonField) bool {
		return slices.Contains(pythonKeywords, f.name) || strings.Contains(f.name, "-")
	}
	if slices.ContainsFunc(fields, isInvalidName) {
		fmt.Fprintf(m, "\n\n%s = TypedDict(%[1]q, {\n", name)
		for _, f := range fields {
			fmt.Fprintf(m, "    %q: %s,\n", f.name, strings.Join(f.types, " | "))
		}
		m.WriteString("}, total=False)\n")
		return
	}
	fmt.Fprintf(m, "\n\nclass %s(TypedDict, total=False):\n    %s\n\n", name, formatDocstring(doc))
	for _, f := range fields {
		fmt.Fprintf(m, "    %s: %s\n    %s\n", f.name, strings.Join(f.types, " | "), formatDocstring(strings.Join(f.docs, " ")))
	}
}

// appendFields adds the keys, and those of their inline choices.
func (m *pythonModule) appendFields(fields []pythonField, className, docPrefix string, keys []option.Key) []pythonField {
	for _, k := range keys {
		i := slices.IndexFunc(fields, func(f pythonField) bool { return f.name == k.Name })
		if i < 0 {
			i, fields = len(fields), append(fields, pythonField{name: k.Name})
		}
		doc := docPrefix + k.Doc
		if k.Default != "" {
			doc += " Default: " + k.Default + "."
		}
		fields[i].docs = append(fields[i].docs, doc)
		for form := range strings.SplitSeq(k.Type, " or ") {
			if hint := m.formatType(className, k, form); !slices.Contains(fields[i].types, hint) {
				fields[i].types = append(fields[i].types, hint)
			}
		}
		for _, c := range k.Choices {
			if k.Inline {
				fields = m.appendFields(fields, className, "For "+c.Name+": ", c.Keys)
			}
		}
	}
	return fields
}

// formatType returns the hint for one of a key's forms, such as "list of numbers".
func (m *pythonModule) formatType(className string, k option.Key, form string) string {
	if match := containerPattern.FindStringSubmatch(form); match != nil {
		element := m.formatType(className, k, match[2])
		if match[1] == "list" {
			return "Sequence[" + element + "]"
		}
		return "Mapping[Any, " + element + "]"
	}
	switch {
	case form == "string" && k.Range != "":
		return formatLiteral(strings.Split(k.Range, ", "))
	case scalarTypes[form] != "":
		return scalarTypes[form]
	case k.Kind != "":
		return m.formatChoice(k)
	case k.Keys != nil:
		name := strings.TrimPrefix(className, "Sections") + formatClassName(k.Name)
		m.writeClass(name, k.Doc, k.Keys)
		if i := slices.IndexFunc(k.Keys, func(inner option.Key) bool { return inner.Inline }); i >= 0 {
			return name + " | " + m.formatChoice(k.Keys[i])
		}
		return name
	default:
		return "Any"
	}
}

// formatChoice returns the hint for an entry of a registry: its name, or unless it is inline, a dict with its options.
func (m *pythonModule) formatChoice(k option.Key) string {
	if len(k.Choices) == 0 {
		return "Any" // a function, or what a program has registered
	}
	var names []string
	for _, c := range k.Choices {
		names = append(names, c.Name)
	}
	hint := formatLiteral(names)
	if k.Inline {
		return hint
	}
	className := formatClassName(k.Kind)
	keys := []option.Key{{Name: "name", Type: k.Kind, Doc: "The " + k.Kind + ".", Kind: k.Kind, Choices: k.Choices, Inline: true}}
	m.writeClass(className, "The name of the "+k.Kind+", and its options.", keys)
	if slices.Contains(callableKinds, k.Kind) {
		hint += " | Callable[..., Any]"
	}
	return className + " | " + hint
}

func formatLiteral(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return "Literal[" + strings.Join(quoted, ", ") + "]"
}

func formatClassName(text string) string {
	var name strings.Builder
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, "_", " ")) {
		name.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return name.String()
}

func formatDocstring(text string) string { return `""` + strconv.Quote(text) + `""` }
