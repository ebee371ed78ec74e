package tokenizer

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var caseDirectory = flag.String("cases", "testdata", "the output of tools/fixtures/tokenization.py")

// A testCase has a tokenizer.json, and what the library tokenizers makes of some texts.
type testCase struct {
	Tokenizer json.RawMessage
	Examples  []struct {
		Text, Decoded string
		IDs           []int
	}
}

func readCase(t testing.TB, path string) (testCase, *Tokenizer) {
	t.Helper()
	contents, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var c testCase
	if err := json.Unmarshal(contents, &c); err != nil {
		t.Fatal(err)
	}
	tokenizer, err := Parse(c.Tokenizer)
	if err != nil {
		t.Fatal(err)
	}
	return c, tokenizer
}

func TestMatchesTokenizers(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(*caseDirectory, "*.json"))
	if len(paths) == 0 {
		t.Fatalf("%s has no cases", *caseDirectory)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			c, tokenizer := readCase(t, path)
			for _, example := range c.Examples {
				ids, err := tokenizer.Encode(example.Text)
				if ids = slices.Concat(tokenizer.Prefix, ids, tokenizer.Suffix); err != nil || !slices.Equal(ids, example.IDs) {
					t.Errorf("%+q gives %v, %v; expected %v", example.Text, ids, err, example.IDs)
				}
				if decoded := tokenizer.Decode(example.IDs); decoded != example.Decoded {
					t.Errorf("%v gives %+q, expected %+q", example.IDs, decoded, example.Decoded)
				}
			}
		})
	}
}

func TestByteLevelRoundTrips(t *testing.T) {
	_, tokenizer := readCase(t, "testdata/gpt2.json")
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		if ids, err := tokenizer.Encode(text); err != nil || tokenizer.Decode(ids) != text {
			t.Fatalf("got %q, %v", tokenizer.Decode(ids), err)
		}
	})
}

const minimalModel = `"model": {"type": "BPE", "vocab": {"a": 0, "aa": 1}, "merges": ["a a"]}`

func TestRejections(t *testing.T) {
	for fields, expected := range map[string]string{
		`"model": {"type": "Unigram", "vocab": [["a", 0]]}`:                               `the model "Unigram" is not supported`,
		`"model": {"type": "BPE", "vocab": {"a": 0}, "byte_fallback": true}`:              "byte_fallback",
		`"model": {"type": "BPE", "vocab": {"a": 0}, "dropout": 0.1}`:                     "dropout",
		`"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [["a", "b"]]}`:             "not in the vocabulary",
		`"model": {"type": "BPE", "vocab": {"a": -1}}`:                                    "negative id",
		`"model": {"type": "WordPiece", "vocab": {"a": 0}, "unk_token": "?"}`:             `unk_token "?"`,
		minimalModel + `, "normalizer": {"type": "Precompiled"}`:                          `the normalizer "Precompiled"`,
		minimalModel + `, "pre_tokenizer": {"type": "Metaspace"}`:                         `the pre_tokenizer "Metaspace"`,
		minimalModel + `, "pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}`:   `"Contiguous"`,
		minimalModel + `, "post_processor": {"type": "TemplateProcessing", "single": []}`: "0 sequences",
		minimalModel + `, "decoder": {"type": "CTC"}`:                                     `the decoder "CTC"`,
	} {
		if _, err := Parse([]byte("{" + fields + "}")); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s gives %v, expected %q", fields, err, expected)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("{"+minimalModel+`, "added_tokens": [{"id": 2, "content": "<s>", "lstrip": true}], "pre_tokenizer": {"type": "ByteLevel"}}`, "aaa <s>")
	f.Add(`{"model": {"type": "WordPiece", "vocab": {"a": 0}, "unk_token": "a", "max_input_chars_per_word": 9}}`, "ab")
	f.Fuzz(func(t *testing.T, contents, text string) {
		tokenizer, err := Parse([]byte(contents))
		if err != nil {
			return
		}
		ids, _ := tokenizer.Encode(text)
		if count := tokenizer.CountIDs(); slices.ContainsFunc(ids, func(id int) bool { return id < 0 || id > count }) {
			t.Errorf("the ids %v are not within the vocabulary of %d", ids, count)
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	for _, name := range []string{"bert", "gpt2"} {
		b.Run(name, func(b *testing.B) {
			_, tokenizer := readCase(b, "testdata/"+name+".json")
			text := strings.Repeat("The clients train a model, and the server averages their 12 updates. ", 100)
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				_, _ = tokenizer.Encode(text)
			}
		})
	}
}
