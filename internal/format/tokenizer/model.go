package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"unicode/utf8"
)

// A model divides a word into the tokens of its vocabulary.
type model interface {
	appendIDs(ids []int, word string) []int
}

type modelConfig struct {
	Type         string          // older files have none
	Vocab        json.RawMessage // whose form depends on Type
	UnknownToken *string         `json:"unk_token"`

	SubwordPrefix string `json:"continuing_subword_prefix"`
	MaxWordLength int    `json:"max_input_chars_per_word"`

	Merges       []mergeConfig
	Dropout      float64
	WordSuffix   string `json:"end_of_word_suffix"`
	FuseUnknown  bool   `json:"fuse_unk"`
	ByteFallback bool   `json:"byte_fallback"`
	IgnoreMerges bool   `json:"ignore_merges"`
}

func (t *Tokenizer) setModel(c modelConfig) (err error) {
	isBPE := c.Type == "BPE" || c.Type == "" && c.Merges != nil
	if isWordPiece := c.Type == "WordPiece" || c.Type == "" && c.MaxWordLength > 0; !isBPE && !isWordPiece {
		return newUnsupportedError("model", c.Type, "WordPiece and byte-level BPE")
	}
	var vocabulary map[string]int
	if err := json.Unmarshal(c.Vocab, &vocabulary); err != nil || len(vocabulary) == 0 {
		return errors.New("model.vocab does not map tokens to ids")
	}
	t.ids = maps.Clone(vocabulary)
	for token, id := range vocabulary {
		t.tokens[id] = token
	}
	unknownID, hasUnknown := -1, false
	if c.UnknownToken != nil {
		if unknownID, hasUnknown = vocabulary[*c.UnknownToken]; !hasUnknown {
			return fmt.Errorf("model.unk_token %q is not in the vocabulary", *c.UnknownToken)
		}
	}
	switch {
	case isBPE:
		t.model, err = newBPE(c, vocabulary, unknownID)
	case hasUnknown:
		t.model = wordPiece{vocabulary, unknownID, c.SubwordPrefix, c.MaxWordLength}
	default:
		err = errors.New("a WordPiece model needs an unk_token")
	}
	return err
}

// wordPiece takes the longest token that starts the rest of a word. If there is none, the whole word is unknown.
type wordPiece struct {
	vocabulary    map[string]int
	unknownID     int
	subwordPrefix string
	maxWordLength int
}

func (m wordPiece) appendIDs(ids []int, word string) []int {
	if utf8.RuneCountInString(word) > m.maxWordLength {
		return append(ids, m.unknownID)
	}
	start := len(ids)
	for prefix := ""; word != ""; prefix = m.subwordPrefix {
		id, length := m.findLongest(prefix, word)
		if length == 0 {
			return append(ids[:start], m.unknownID)
		}
		ids, word = append(ids, id), word[length:]
	}
	return ids
}

func (m wordPiece) findLongest(prefix, rest string) (id, length int) {
	for candidate := prefix + rest; len(candidate) > len(prefix); candidate = candidate[:len(candidate)-1] {
		if id, ok := m.vocabulary[candidate]; ok {
			return id, len(candidate) - len(prefix)
		}
	}
	return 0, 0
}
