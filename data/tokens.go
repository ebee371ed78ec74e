package data

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/memlimit"
)

const (
	maxVocab  = 1 << 24
	maxLength = 1 << 16
)

// readTokens returns a raw input: characters or token ids.
func (s *store) readTokens(row int) []int32 {
	p, i := s.resolveRow(row)
	if p.Text != nil {
		return []rune(p.Text[i])
	}
	var tokens []int32
	for _, v := range p.Floats[i*p.Width():][:p.Width()] {
		tokens = append(tokens, int32(v))
	}
	return tokens
}

// checkSequences rejects options and files that are invalid for a model that reads tokens.
func (l *loader) checkSequences() error {
	first := l.parts[0]
	switch {
	case l.Scale != "" || l.Mean != nil || l.PixelMax > 0 || l.ChannelAxis != "":
		return newKeyError("scale", "does not apply to tokens, and neither do mean, std, pixel_max and channel_axis")
	case l.Shape != nil && (len(l.Shape) != 1 || first.Text != nil || l.Shape[0] != first.Width()):
		return newKeyError("shape", "does not apply to tokens; max_length shortens sequences")
	case first.Text == nil && (l.TextUnit != "" || l.Alphabet != nil):
		return newKeyError("text_unit", "and alphabet apply only to text, and these inputs are already tokens")
	case l.Alphabet != nil && (l.TextUnit == "words" || l.Vocabulary > 0):
		return newKeyError("alphabet", "applies only to characters; remove it, or else text_unit and vocabulary")
	case l.Vocabulary > 0 && l.TextUnit == "characters":
		return newKeyError("vocabulary", "does not apply to characters; use data.alphabet")
	}
	for _, p := range l.parts {
		if err := p.checkSequence(); err != nil {
			return err
		} else if (p.Text == nil) != (first.Text == nil) {
			return fmt.Errorf("%s: the inputs must be all text or all numbers, and those in %s differ", p.Origin, first.Origin)
		}
	}
	return nil
}

// fitSequences finds the alphabet and the length of a sequence. Both cover the central file too.
func (l *loader) fitSequences(ctx context.Context) error {
	if !l.req.Tokens {
		return nil
	}
	if t := l.req.getTokenizer(); t != nil && l.parts[0].Text != nil {
		return l.fitText(t)
	}
	r, parts := &l.recipe, l.parts
	if l.Central != "" && !l.req.NoFit {
		central, err := readRawDataset(ctx, r, l.Central, Request{Labels: l.req.Labels, Tokens: true}, true)
		if err != nil {
			return err
		}
		parts = slices.Concat(parts, newStore(central).parts)
	}
	isText := parts[0].Text != nil
	if isText {
		if err := l.fitAlphabet(parts); err != nil {
			return err
		}
	}
	isWords := isText && !r.Characters
	if r.AllPunctuation = isWords; isWords && l.req.NoFit {
		return newKeyError("vocabulary", "would be fitted on clients' data, which this run forbids; supply the text as token numbers, or set data.text_unit: characters")
	}
	if r.MaxLength = l.MaxLength; l.MaxLength > 0 && (isWords || l.req.NoFit) {
		r.Shape = []int{l.MaxLength}
		return nil
	}
	shortest, longest := measureSequences(r, parts)
	l.maxTokenCount = longest
	for _, p := range l.parts {
		if !isText {
			longest = max(longest, p.Width())
		}
	}
	switch declared := l.req.Input.Shape; {
	case len(declared) == 1 && declared[0] > 0 && (isWords || l.req.NoFit):
		longest = declared[0]
	case isWords:
		longest = max(longest, minWordCount)
	case l.req.NoFit && shortest != longest && l.Shape == nil:
		return newKeyError("max_length", "is needed, since the sequences differ in length and this run forbids finding the longest in clients' data")
	}
	r.Shape = []int{min(longest, cmp.Or(l.MaxLength, longest))}
	return nil
}

// measureSequences returns the minimum and the maximum number of tokens in an input, without its padding.
func measureSequences(r *Recipe, parts []part) (shortest, longest int) {
	shortest, longest = maxLength, 1
	clusters, split := hasClusters(r.Alphabet), selectWordSplitter(r)
	for _, p := range parts {
		for i := range p.Len {
			var length int
			switch {
			case p.Text == nil && p.Floats == nil: // tokenize rejects it
			case p.Text == nil:
				length = len(trimPadding(p.Floats[i*p.Width():][:p.Width()]))
			case r.Characters:
				length = countCharacters(p.Text[i], clusters)
			default:
				length = countWords(split(p.Text[i]))
			}
			shortest, longest = min(shortest, length), max(longest, length)
		}
	}
	return shortest, longest
}

func trimPadding(row []float32) []float32 {
	for len(row) > 1 && row[len(row)-1] == dataset.Padding {
		row = row[:len(row)-1]
	}
	return row
}

// findRequiredLength returns the length that holds all that the recipe keeps of each sequence, and at least its own.
func (s *store) findRequiredLength(r *Recipe) int {
	if r.IsLegacy() || r.MaxLength == r.Shape[0] {
		return r.Shape[0]
	}
	if s.maxTokenCount == 0 {
		_, s.maxTokenCount = measureSequences(r, s.parts)
	}
	return max(r.Shape[0], min(s.maxTokenCount, cmp.Or(r.MaxLength, s.maxTokenCount)))
}

// ExtendLength returns a recipe whose sequences are long enough for those at path, which [Recipe.Read] otherwise
// rejects. It returns r itself if they already are, or if its inputs are not tokens.
func ExtendLength(ctx context.Context, r *Recipe, path string) (*Recipe, error) {
	if r.Vocab == 0 || r.IsLegacy() {
		return r, nil
	}
	c, err := readRawDataset(ctx, r, path, Request{Labels: r.Labels.Kind, Tokens: true}, false)
	if err != nil {
		return nil, err
	}
	extended := *r
	if r.Text == nil {
		extended.Shape = []int{newStore(c).findRequiredLength(r)}
	} else if err := newStore(c).encodeTexts(&extended); err != nil {
		return nil, err
	}
	if extended.Shape[0] == r.Shape[0] {
		return r, nil
	}
	return &extended, nil
}

// fitVocab finds the number of distinct tokens, and the words that they stand for.
func (l *loader) fitVocab(training []int) error {
	switch r := &l.recipe; {
	case !l.req.Tokens || r.Text != nil:
	case r.Characters:
		r.Vocab = len(alphabetOf(r))
	case l.parts[0].Text != nil:
		l.Vocabulary = cmp.Or(l.Vocabulary, defaultVocabulary)
		r.Words = l.findCommonWords(training, l.Vocabulary-1)
		r.Vocab = len(r.Words) + 1
	case l.Vocabulary > 0:
		r.Vocab = l.Vocabulary
	case l.req.NoFit:
		if r.Vocab = l.req.Input.Vocab; l.Source != nil {
			r.Vocab = cmp.Or(r.Vocab, l.raw.VocabSize)
		}
		if r.Vocab == 0 {
			return newKeyError("vocabulary", "or the model's vocab must give the number of distinct tokens, since this run forbids finding it in clients' data")
		}
	default:
		r.Vocab, r.VocabInferred = max(1, l.raw.VocabSize), l.raw.VocabSize == 0
		for _, p := range l.parts {
			r.Vocab = max(r.Vocab, int(min(slices.Max(p.Floats), maxVocab-1))+1)
		}
		if l.req.Input.Vocab == r.Vocab || l.req.Input.Vocab > 0 && slices.ContainsFunc(l.parts, hasNegativeToken) {
			r.Vocab, r.VocabInferred = max(r.Vocab, l.req.Input.Vocab), false
		}
	}
	return nil
}

func hasNegativeToken(p part) bool {
	for row := range slices.Chunk(p.Floats, p.Width()) {
		if slices.Contains(trimPadding(row), dataset.Padding) {
			return true
		}
	}
	return false
}

// tokenize turns every input into at most s.width tokens.
func (s *store) tokenize(r *Recipe) error {
	if r.Text != nil {
		return s.encodeTexts(r)
	}
	if err := s.checkLength(r); err != nil {
		return err
	}
	index, split := map[string]int{}, selectWordSplitter(r)
	for i, word := range r.Words {
		index[word] = i
	}
	for k := range s.parts {
		switch p := &s.parts[k]; {
		case p.Text == nil:
			if err := p.checkTokens(s.width, r); err != nil {
				return err
			}
		case r.Words != nil:
			p.setWords(s.width, index, split)
		case !r.Characters:
			return fmt.Errorf("%s: the inputs are text, but the model was trained on token numbers", p.Origin)
		}
	}
	if r.Characters {
		return s.setCharacters(r)
	}
	return nil
}

// checkLength rejects sequences that would be truncated without data.max_length, or that do not fit in memory.
func (s *store) checkLength(r *Recipe) error {
	if required := s.findRequiredLength(r); required > s.width {
		return newKeyError("max_length", "must be set to truncate a sequence of %d tokens, since the model reads %d", required, s.width)
	} else if s.width > maxLength {
		return newKeyError("max_length", "must truncate these sequences of up to %d tokens to at most %d", s.width, maxLength)
	}
	tokenSize := 4.0
	if r.Characters && r.Vocab <= paddingByte {
		tokenSize = 1
	}
	subject := fmt.Sprintf("padding %d texts to %d tokens", s.rowCount, s.width)
	if s.parts[0].Text != nil {
		if err := memlimit.Check(subject, tokenSize*float64(s.rowCount)*float64(s.width)); err != nil {
			return newKeyError("max_length", "must truncate the texts: %w", err)
		}
	}
	return nil
}

func (p *part) checkSequence() error {
	if p.Text == nil && (len(p.Shape) != 1 || p.Floats == nil) {
		return fmt.Errorf("%s: an example has shape %v, but the model reads a list of tokens", p.Origin, p.Shape)
	}
	return nil
}

// checkTokens validates sequences of token ids, and truncates them to width. A -1 before the end is the last token of a
// declared vocabulary, as in PFLlib's Shakespeare, where Python treats it as a negative index.
func (p *part) checkTokens(width int, r *Recipe) error {
	if err := p.checkSequence(); err != nil {
		return err
	}
	stride := p.Width()
	p.width = min(width, stride)
	for i := range p.Len {
		row := trimPadding(p.Floats[i*stride:][:stride])
		for j, v := range row {
			if v == dataset.Padding && r.VocabInferred {
				return fmt.Errorf("%s: -1 is padding only after the last token, and elsewhere the vocabulary's last token; "+
					"train with data.vocabulary or the model's vocab to declare which that is", p.Locate(i))
			} else if v == dataset.Padding {
				row[j] = float32(r.Vocab - 1)
			} else if err := dataset.CheckValue(v, r.Vocab); err != nil {
				return fmt.Errorf("%s: a token %w, for a vocab of %d", p.Locate(i), err, r.Vocab)
			}
		}
		copy(p.Floats[i*p.width:][:p.width], p.Floats[i*stride:])
	}
	return nil
}
