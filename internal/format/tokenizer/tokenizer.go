// Package tokenizer reads Hugging Face's tokenizer.json, for WordPiece and byte-level BPE, and gives the same ids as the
// library tokenizers. A step that it does not implement is an error that names the step.
package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"
)

// A Tokenizer converts between text and token ids. It is safe for concurrent use.
type Tokenizer struct {
	// Prefix and Suffix are the special tokens that surround a sequence, such as [CLS] and [SEP].
	Prefix, Suffix []int

	rawTokens, normalizedTokens addedTokens // matched before and after normalization
	normalizers                 []func(string) string
	preTokenizers               []preTokenizer
	model                       model
	decoder                     func(tokens []string) string

	ids       map[string]int
	tokens    map[int]string
	isSpecial map[int]bool
}

// MaxFileBytes is several times the size of the largest published tokenizer.json.
const MaxFileBytes = 128 << 20

// file holds the parts of tokenizer.json that are read. The caller truncates and pads, as in transformers.
type file struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *normalizerConfig
	PreTokenizer  *preTokenizerConfig `json:"pre_tokenizer"`
	Model         modelConfig
	PostProcessor *postProcessorConfig `json:"post_processor"`
	Decoder       *decoderConfig
}

// Parse returns the tokenizer that the contents of a tokenizer.json describe.
func Parse(contents []byte) (*Tokenizer, error) {
	if len(contents) > MaxFileBytes {
		return nil, fmt.Errorf("the file has %d bytes; the limit is %d", len(contents), MaxFileBytes)
	}
	var f file
	if err := json.Unmarshal(contents, &f); err != nil {
		return nil, err
	}
	t := &Tokenizer{tokens: map[int]string{}, isSpecial: map[int]bool{}}
	for _, add := range []func() error{
		func() error { return t.setModel(f.Model) },
		func() error { return t.addNormalizer(f.Normalizer) },
		func() error { return t.addPreTokenizer(f.PreTokenizer) },
		func() error { return t.addPostProcessor(f.PostProcessor) },
		func() error { return t.setDecoder(f.Decoder) },
	} {
		if err := add(); err != nil {
			return nil, err
		}
	}
	t.addTokens(f.AddedTokens)
	for _, id := range slices.Concat(t.Prefix, t.Suffix) {
		if _, ok := t.tokens[id]; !ok {
			return nil, fmt.Errorf("post_processor adds the id %d, which is not in the vocabulary", id)
		}
	}
	for id, token := range t.tokens {
		if id < 0 {
			return nil, fmt.Errorf("the token %q has the negative id %d", token, id)
		}
	}
	return t, nil
}

func newUnsupportedError(step, name, supported string) error {
	return fmt.Errorf("the %s %q is not supported; the supported ones are %s", step, name, supported)
}

// Encode returns the ids of text, without Prefix and Suffix.
func (t *Tokenizer) Encode(text string) ([]int, error) {
	var ids []int
	for _, raw := range t.rawTokens.split(text) {
		parts := []part{raw}
		if !raw.isToken {
			parts = t.normalizedTokens.split(t.normalize(raw.text))
		}
		for _, p := range parts {
			if p.isToken {
				ids = append(ids, p.id)
				continue
			}
			words, err := t.splitWords(p.text)
			if err != nil {
				return nil, err
			}
			for _, word := range words {
				ids = t.model.appendIDs(ids, word)
			}
		}
	}
	return ids, nil
}

// Decode returns the text of some ids, without special tokens and unknown ids.
func (t *Tokenizer) Decode(ids []int) string {
	var tokens []string
	for _, id := range ids {
		if token, ok := t.tokens[id]; ok && !t.isSpecial[id] {
			tokens = append(tokens, token)
		}
	}
	return t.decoder(tokens)
}

// FindID returns the id of a token, such as "</s>", and whether there is one.
func (t *Tokenizer) FindID(token string) (int, bool) {
	id, ok := t.ids[token]
	return id, ok
}

// CountIDs returns the largest id plus one.
func (t *Tokenizer) CountIDs() (count int) {
	for id := range t.tokens {
		count = max(count, id+1)
	}
	return count
}
