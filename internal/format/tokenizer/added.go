package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An addedToken is matched in the text before that is split into words.
type addedToken struct {
	ID         int
	Content    string
	SingleWord bool `json:"single_word"`
	LStrip     bool // it absorbs the white space before it
	RStrip     bool // and after it
	Normalized bool
	Special    bool
}

// addedTokens lists tokens by their first byte, the longest first.
type addedTokens [256][]addedToken

func (t *Tokenizer) addTokens(tokens []addedToken) {
	for i, token := range tokens {
		if token.Normalized {
			tokens[i].Content = t.normalize(token.Content)
		}
		t.ids[token.Content], t.tokens[token.ID], t.isSpecial[token.ID] = token.ID, tokens[i].Content, token.Special
	}
	slices.SortStableFunc(tokens, func(a, b addedToken) int { return len(b.Content) - len(a.Content) })
	for _, token := range tokens {
		set := &t.rawTokens
		if token.Normalized {
			set = &t.normalizedTokens
		}
		if token.Content != "" {
			set[token.Content[0]] = append(set[token.Content[0]], token)
		}
	}
}

// A part is an added token, or the text between two.
type part struct {
	text    string
	id      int
	isToken bool
}

// split divides text at the leftmost, longest matches.
func (set *addedTokens) split(text string) (parts []part) {
	consumed := 0
	for start := 0; start < len(text); start++ {
		candidates := set[text[start]]
		i := slices.IndexFunc(candidates, func(token addedToken) bool { return strings.HasPrefix(text[start:], token.Content) })
		if i < 0 {
			continue
		}
		token, end := candidates[i], start+len(candidates[i].Content)
		previous, _ := utf8.DecodeLastRuneInString(text[:start])
		next, _ := utf8.DecodeRuneInString(text[end:])
		if !token.SingleWord || !isWordCharacter(previous) && !isWordCharacter(next) {
			before := text[consumed:start]
			if token.LStrip {
				before = strings.TrimRightFunc(before, unicode.IsSpace)
			}
			if token.RStrip {
				end = len(text) - len(strings.TrimLeftFunc(text[end:], unicode.IsSpace))
			}
			if before != "" {
				parts = append(parts, part{text: before})
			}
			parts, consumed = append(parts, part{id: token.ID, isToken: true}), end
		}
		start = end - 1
	}
	if consumed < len(text) {
		parts = append(parts, part{text: text[consumed:]})
	}
	return parts
}

// isWordCharacter is \w as Unicode defines it.
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
