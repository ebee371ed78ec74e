package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/catalog"
	"github.com/starling/starling/option"
)

func TestPagesAreCurrent(t *testing.T) {
	t.Chdir("../../..")
	for path, expected := range renderPages() {
		if got, _ := os.ReadFile(path); !bytes.Equal(got, expected) {
			t.Errorf("%s is out of date; run go generate . in the module's root", path)
		}
	}
}

func TestEveryEntryHasADescription(t *testing.T) {
	for _, kind := range catalog.Kinds(option.Describe(starling.Experiment{})) {
		for _, entry := range kind.Entries {
			if entry.Summary == "" {
				t.Errorf("the %s %s has no description; pass one to Register", kind.Singular, entry.Name)
			}
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	var check func(prefix string, keys []option.Key)
	check = func(prefix string, keys []option.Key) {
		for _, k := range keys {
			if k.Doc == "" {
				t.Errorf("%s%s has no doc tag", prefix, k.Name)
			}
			check(prefix+k.Name+".", k.Keys)
			for _, c := range k.Choices {
				check(prefix+k.Name+"="+c.Name+".", c.Keys)
			}
		}
	}
	check("", option.Describe(starling.Experiment{}))
}
