package tokenizer

import (
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2"
)

// A preTokenizer appends the pieces of a text to words.
type preTokenizer func(words []string, text string) ([]string, error)

type preTokenizerConfig struct {
	Type          string
	PreTokenizers []*preTokenizerConfig

	AddPrefixSpace   bool  `json:"add_prefix_space"`
	UseRegex         *bool `json:"use_regex"`
	IndividualDigits bool  `json:"individual_digits"`
	Pattern          struct{ Regex, String string }
	Behavior         string
	Invert           bool
}

const (
	punctuationPattern = `[\p{P}!-/:-@\[-\x60{-~]`
	gpt2WordPattern    = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

	// matchTimeout stops a pattern that backtracks exponentially.
	matchTimeout = 10 * time.Second
)

func (t *Tokenizer) addPreTokenizer(c *preTokenizerConfig) error {
	if c == nil {
		return nil
	}
	switch c.Type {
	case "Sequence":
		for _, step := range c.PreTokenizers {
			if err := t.addPreTokenizer(step); err != nil {
				return err
			}
		}
		return nil
	case "WhitespaceSplit":
		t.addMapping(strings.Fields)
		return nil
	case "BertPreTokenizer":
		t.addMapping(strings.Fields)
		return t.addSplitter(punctuationPattern, "Isolated", false)
	case "Whitespace":
		return t.addSplitter(`[\w\p{M}\p{Nl}]+|[^\w\p{M}\p{Nl}\s]+`, "Removed", true)
	case "Punctuation":
		return t.addSplitter(punctuationPattern, c.Behavior, false)
	case "Digits":
		if c.IndividualDigits {
			return t.addSplitter(`\p{N}`, "Isolated", false)
		}
		return t.addSplitter(`\p{N}+`, "Isolated", false)
	case "Split":
		return t.addSplitter(c.Pattern.Regex+regexp2.Escape(c.Pattern.String), c.Behavior, c.Invert)
	case "ByteLevel":
		return t.addByteLevel(c)
	}
	return newUnsupportedError("pre_tokenizer", c.Type, "BertPreTokenizer, ByteLevel, Digits, Punctuation, Split, Whitespace and WhitespaceSplit")
}

func (t *Tokenizer) addMapping(split func(text string) []string) {
	t.preTokenizers = append(t.preTokenizers, func(words []string, text string) ([]string, error) {
		return append(words, split(text)...), nil
	})
}

func (t *Tokenizer) addByteLevel(c *preTokenizerConfig) (err error) {
	if c.AddPrefixSpace {
		t.addMapping(func(text string) []string { return []string{" " + strings.TrimPrefix(text, " ")} })
	}
	if c.UseRegex == nil || *c.UseRegex {
		err = t.addSplitter(gpt2WordPattern, "Isolated", false)
	}
	t.addMapping(func(text string) []string { return []string{encodeBytes(text)} })
	return err
}

// addSplitter splits at the delimiters: the matches of a pattern, or with invert the text between them.
func (t *Tokenizer) addSplitter(pattern, behavior string, invert bool) error {
	if behavior != "Isolated" && behavior != "Removed" {
		return newUnsupportedError("pre_tokenizer behavior", behavior, "Isolated and Removed")
	}
	compiled, err := regexp2.Compile(pattern, regexp2.Multiline)
	if err != nil {
		return fmt.Errorf("the pre_tokenizer's pattern is not supported: %w", err)
	}
	compiled.MatchTimeout = matchTimeout
	t.preTokenizers = append(t.preTokenizers, func(words []string, text string) ([]string, error) {
		characters, consumed := []rune(text), 0
		emit := func(end int, isMatch bool) {
			if consumed < end && (behavior == "Isolated" || isMatch == invert) {
				words = append(words, string(characters[consumed:end]))
			}
			consumed = end
		}
		match, err := compiled.FindRunesMatch(characters)
		for ; match != nil; match, err = compiled.FindNextMatch(match) {
			emit(match.Index, false)
			emit(match.Index+match.Length, true)
		}
		if err != nil { // whose message holds the whole text
			return nil, fmt.Errorf("the pre_tokenizer's pattern %q takes over %v on a text of %d characters", pattern, matchTimeout, len(characters))
		}
		emit(len(characters), false)
		return words, nil
	})
	return nil
}

func (t *Tokenizer) splitWords(text string) (words []string, err error) {
	words = []string{text}
	for _, split := range t.preTokenizers {
		pieces := make([]string, 0, len(words))
		for _, word := range words {
			if pieces, err = split(pieces, word); err != nil {
				return nil, err
			}
		}
		words = pieces
	}
	return words, nil
}
