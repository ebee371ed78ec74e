package data

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"

	"github.com/starling/starling/internal/dataset"
)

// leafAlphabet holds the characters of LEAF's Shakespeare, in its order.
const leafAlphabet = "\n !\"&'(),-.0123456789:;>?ABCDEFGHIJKLMNOPQRSTUVWXYZ[]abcdefghijklmnopqrstuvwxyz}"

const paddingByte = 255

func isOneCharacter(text string) bool {
	return text != "" && graphemes.FromString(text).First() == text
}

// hasClusters reports whether some character has several code points. Text is then split into grapheme clusters, and
// otherwise into code points, so that inputs have the same unit as labels.
func hasClusters(characters []string) bool {
	return slices.ContainsFunc(characters, func(c string) bool { return utf8.RuneCountInString(c) > 1 })
}

// measureCharacter returns the bytes in the first code point of a text, or in its first grapheme cluster.
func measureCharacter(text string, clusters bool) int {
	if clusters {
		return len(graphemes.FromString(text).First())
	}
	_, size := utf8.DecodeRuneInString(text)
	return size
}

// countCharacters counts an empty text as 1, since it is read as one space.
func countCharacters(text string, clusters bool) (count int) {
	if !clusters {
		return max(1, utf8.RuneCountInString(text))
	}
	for characters := graphemes.FromString(text); characters.Next(); {
		count++
	}
	return max(1, count)
}

// countEachCharacter returns how often each character occurs in the texts.
func countEachCharacter(parts []part, clusters bool) map[string]int {
	var ascii [utf8.RuneSelf]int // a map would take most of the time of loading
	counts := map[string]int{}
	for _, p := range parts {
		for _, text := range p.Text {
			var size int
			for rest := cmp.Or(text, " "); rest != ""; rest = rest[size:] {
				if size = 1; !clusters && rest[0] < utf8.RuneSelf {
					ascii[rest[0]]++
				} else {
					size = measureCharacter(rest, clusters)
					counts[rest[:size]]++
				}
			}
		}
	}
	for c, count := range ascii {
		if count > 0 {
			counts[string(rune(c))] = count
		}
	}
	return counts
}

// listCharacterLabels returns the distinct labels if each is one character, and more than two are not digits. Y and N are classes.
func listCharacterLabels(parts []part) []string {
	labels, letterCount := map[string]bool{}, 0
	for _, p := range parts {
		for _, label := range p.Label.Names {
			if !isOneCharacter(label) {
				return nil
			} else if !labels[label] && !strings.ContainsFunc(label, unicode.IsDigit) {
				letterCount++
			}
			labels[label] = true
		}
	}
	if letterCount <= 2 {
		return nil
	}
	return slices.Collect(maps.Keys(labels))
}

// canContinueTexts reports whether labels may be the next characters of texts with the given character counts. Enough
// such labels cover most of the text, which grades such as A, B and C do not.
func canContinueTexts(labels []string, counts map[string]int, rowCount int) bool {
	const rowsPerLabel = 10
	covered, total := 0, 0
	for _, count := range counts {
		total += count
	}
	for _, label := range labels {
		covered += counts[label]
	}
	return rowCount < rowsPerLabel*len(labels) || 2*covered >= total
}

// fitAlphabet decides whether text is read by character, and with which alphabet. parts include the central file's.
func (l *loader) fitAlphabet(parts []part) error {
	if l.TextUnit == "words" || l.Vocabulary > 0 {
		return nil
	}
	r, labels := &l.recipe, listCharacterLabels(parts)
	var counts map[string]int
	if labels != nil {
		counts = countEachCharacter(parts, hasClusters(labels))
		l.nextCharacter = canContinueTexts(labels, counts, l.rowCount)
	}
	if r.Characters = l.nextCharacter || l.TextUnit != "" || l.Alphabet != nil; !r.Characters {
		if r.Characters = l.lacksWords(); !r.Characters {
			return nil
		}
		l.req.warnf("most texts are one word that occurs once, so they are read by character; data.text_unit: words changes that")
	}
	for i, c := range l.Alphabet {
		if !isOneCharacter(c) || slices.Contains(l.Alphabet[:i], c) {
			return newKeyError("alphabet", "lists %q; expected distinct single characters", c)
		}
	}
	if r.Alphabet = l.Alphabet; l.Alphabet == nil && !l.req.NoFit {
		if !l.nextCharacter {
			labels, counts = nil, countEachCharacter(parts, false)
		}
		found := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(labels, maps.Keys(counts)))))
		if slices.ContainsFunc(found, func(c string) bool { return len(c) > 1 || !strings.Contains(leafAlphabet, c) }) {
			r.Alphabet = found
		}
		return nil
	}
	for _, label := range labels {
		if l.nextCharacter && l.Classes == nil && !slices.Contains(alphabetOf(r), label) {
			return newKeyError("alphabet", "must list all characters, such as the label %q; by default, a private run has LEAF's 80", slices.Max(labels))
		}
	}
	return nil
}

func alphabetOf(r *Recipe) []string {
	if r.Alphabet != nil {
		return r.Alphabet
	}
	return strings.Split(leafAlphabet, "")
}

// setCharacters keeps the last s.width characters of each text, from which the next character follows.
func (s *store) setCharacters(r *Recipe) error {
	alphabet, clusters := alphabetOf(r), hasClusters(r.Alphabet)
	var ascii [utf8.RuneSelf]int // tokens are stored plus 1, so that 0 is an unknown character
	index := map[string]int{}
	for token, c := range alphabet {
		if index[c] = token + 1; len(c) == 1 && c[0] < utf8.RuneSelf {
			ascii[c[0]] = token + 1
		}
	}
	lookupTables := [][256]float32{newLookupTable(1)}
	lookupTables[0][paddingByte] = dataset.Padding
	for k := range s.parts {
		p := &s.parts[k]
		if p.Text == nil {
			continue
		} else if p.width, p.lookupTables = s.width, lookupTables; len(alphabet) <= paddingByte {
			p.Bytes = slices.Repeat([]uint8{paddingByte}, p.Len*s.width)
		} else {
			p.Floats = slices.Repeat([]float32{dataset.Padding}, p.Len*s.width)
		}
		for i, text := range p.Text {
			offset, surplus := i*s.width, countCharacters(text, clusters)-s.width
			var size int
			for rest := cmp.Or(text, " "); rest != ""; rest = rest[size:] {
				token := ascii[rest[0]%utf8.RuneSelf] - 1
				if size = 1; clusters || rest[0] >= utf8.RuneSelf {
					size = measureCharacter(rest, clusters)
					token = index[rest[:size]] - 1
				}
				if surplus--; surplus >= 0 {
					continue
				}
				if token < 0 {
					if token = len(leafAlphabet) - 1; !r.IsLegacy() {
						return fmt.Errorf("%s: %q is not in the model's alphabet; remove it, or train with a data.alphabet that lists it", p.Locate(i), rest[:size])
					}
				}
				if offset++; p.Bytes != nil {
					p.Bytes[offset-1] = uint8(token)
				} else {
					p.Floats[offset-1] = float32(token)
				}
			}
		}
		p.Text = nil
	}
	return nil
}
