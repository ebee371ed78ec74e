package data

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/words"
	"golang.org/x/text/unicode/norm"

	"github.com/starling/starling/internal/dataset"
)

const (
	defaultVocabulary = 10000
	minWordCount      = 25 // to which sequences of words are padded, as in LEAF's Sent140

	droppedPunctuation = `"&()-:>[]}` // by a recipe without AllPunctuation
)

func isWordRune(r rune) bool {
	return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '\''
}

// continuesWord holds for each byte whether it is part of an ASCII word, or of a character beyond ASCII.
var continuesWord = func() (table [256]bool) {
	for b := range table {
		table[b] = b >= utf8.RuneSelf || isWordRune(rune(b))
	}
	return table
}()

func isVisible(r rune) bool { return unicode.IsGraphic(r) && !unicode.IsSpace(r) }

// splitWords yields the lower-case words and symbols of a text. ASCII punctuation always ends a word, and the text
// between is segmented by Unicode's rules (UAX #29).
func splitWords(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := norm.NFC.String(strings.ToLower(text)); rest != ""; {
			end, isASCII := 0, true
			for ; end < len(rest) && continuesWord[rest[end]]; end++ {
				isASCII = isASCII && rest[end] < utf8.RuneSelf
			}
			isToken := end > 0 || isVisible(rune(rest[0]))
			run := rest[:max(end, 1)]
			if rest = rest[len(run):]; isASCII {
				if isToken && !yield(run) {
					return
				}
				continue
			}
			for segments := words.FromString(run); segments.Next(); {
				if word := segments.Value(); strings.ContainsFunc(word, isVisible) && !yield(word) {
					return
				}
			}
		}
	}
}

// selectWordSplitter returns the tokenizer that a recipe was fitted with.
func selectWordSplitter(r *Recipe) func(string) iter.Seq[string] {
	switch {
	case r.IsLegacy():
		return splitLegacyWords
	case r.AllPunctuation:
		return splitWords
	}
	return func(text string) iter.Seq[string] {
		return func(yield func(string) bool) {
			splitWords(text)(func(word string) bool {
				return len(word) == 1 && strings.Contains(droppedPunctuation, word) || yield(word)
			})
		}
	}
}

// splitLegacyWords yields the tokens of a legacy recipe: runs of letters, digits and apostrophes, and the marks .,!?;
func splitLegacyWords(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := strings.ToLower(text); rest != ""; {
			end := len(rest) - len(strings.TrimLeftFunc(rest, isWordRune))
			keep := end > 0 || strings.ContainsAny(rest[:1], ".,!?;")
			if end = max(end, 1); keep && !yield(rest[:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

func countWords(tokens iter.Seq[string]) (count int) {
	for range tokens {
		count++
	}
	return count
}

// findCommonWords returns up to limit words of the rows, the most frequent first.
func (s *store) findCommonWords(rows []int, limit int) []string {
	counts := map[string]int{}
	for _, row := range rows {
		p, i := s.resolveRow(row)
		for word := range splitWords(p.Text[i]) {
			counts[word]++
		}
	}
	all := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	return all[:min(limit, len(all))]
}

// lacksWords reports whether most texts are one word that no other text is, as names and DNA are. A vocabulary of
// such words would match no test example.
func (s *store) lacksWords() bool {
	const minRowCount = 50
	counts, uniqueCount := map[string]int{}, 0
	for _, p := range s.parts {
		for _, text := range p.Text {
			if !strings.Contains(strings.TrimSpace(text), " ") && countWords(splitWords(strings.TrimFunc(text, unicode.IsPunct))) == 1 {
				counts[text]++
			}
		}
	}
	for _, count := range counts {
		if count == 1 {
			uniqueCount++
		}
	}
	return s.rowCount >= minRowCount && 2*uniqueCount > s.rowCount
}

// setWords keeps the first width words of each text. Other words than those of index are the token len(index).
func (p *part) setWords(width int, index map[string]int, split func(string) iter.Seq[string]) {
	p.width, p.Floats = width, slices.Repeat([]float32{dataset.Padding}, p.Len*width)
	for i, text := range p.Text {
		p.Floats[i*width] = float32(len(index)) // a text without words is one unknown word
		row := p.Floats[i*width:][:0:width]
		for word := range split(text) {
			token, known := index[word]
			if !known {
				token = len(index)
			}
			if row = append(row, float32(token)); len(row) == width {
				break
			}
		}
	}
	p.Text = nil
}
