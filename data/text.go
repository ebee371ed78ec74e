package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/internal/format/tokenizer"
	"github.com/starling/starling/option"
)

// PredictsTokens reports whether c describes next-token prediction.
func (c *Config) PredictsTokens() bool {
	return c.Prompt != "" || c.Text != "" && c.Label == "" && c.Targets == nil
}

// selectTextColumns validates data.text, data.prompt and data.response, and makes them the features.
func (l *loader) selectTextColumns(isTable bool) error {
	key, t := "text", l.req.getTokenizer()
	if l.Prompt != "" {
		key = "prompt"
	}
	switch {
	case l.Text == "" && l.Prompt == "":
		if t != nil && isTable && l.Features == nil {
			return newKeyError("text", "must name the column of text for the pretrained model, unless data.prompt and data.response do")
		}
		return nil
	case t == nil:
		return newKeyError(key, "needs the tokenizer of a text model in model.pretrained; for another model, name the column in data.features")
	case !isTable:
		return newKeyError(key, "applies only to tables (csv, xlsx, jsonl and parquet), and these are read as %s; data.format changes that", l.Format)
	case l.PredictsTokens() && !t.IsCausal:
		return newKeyError(key, "without data.label means next-token prediction, which needs a causal language model; for classification, give data.text and data.label")
	case l.PredictsTokens() && l.req.Labels != ClassLabels:
		return option.Errorf("train.loss", "must be over classes, such as cross-entropy, for next-token prediction")
	case l.PredictsTokens() && (l.Classes != nil || l.PositiveLabel != "" || l.IgnoreLabel != nil):
		return newKeyError("classes", "does not apply to next-token prediction, and neither do positive_label and ignore_label")
	}
	if l.Features = []string{l.Text}; l.Prompt != "" {
		l.Features = []string{l.Prompt, l.Response}
	}
	l.recipe.Text = &dataset.Text{PredictsTokens: l.PredictsTokens(), Tokenizer: t}
	return nil
}

// setTextOptions makes a reader return the columns of a recipe for a pretrained tokenizer.
func setTextOptions(o *reader.Options, r *Recipe) {
	if r.Text == nil {
		return
	}
	if o.FeaturesKey, o.HasResponses = "text", len(o.Features) == 2; o.HasResponses {
		o.FeaturesKey = "prompt and data.response"
	}
	if r.PredictsTokens() {
		o.Labels = []string{}
	}
}

// fitText prepares the recipe for a pretrained tokenizer. Encoding extends its shape to the longest sequence.
func (l *loader) fitText(t *dataset.Tokenizer) error {
	if l.Vocabulary > 0 || l.TextUnit != "" || l.Alphabet != nil {
		return newKeyError("vocabulary", "does not apply to a pretrained tokenizer, and neither do text_unit and alphabet")
	}
	r := &l.recipe
	r.Text, r.Vocab, r.MaxLength, r.Shape = &dataset.Text{PredictsTokens: l.PredictsTokens(), Tokenizer: t}, t.Vocab, l.MaxLength, []int{1}
	if !l.req.NoFit {
		return nil
	}
	const maxDefaultLength = 1024
	if r.Shape[0] = min(cmp.Or(l.MaxLength, t.MaxLength), t.MaxLength); l.MaxLength == 0 && t.MaxLength > maxDefaultLength {
		return newKeyError("max_length", "is needed, since this run forbids finding the longest sequence in clients' data")
	}
	return nil
}

// A sequence is an encoded text.
type sequence struct {
	tokens      []int32
	firstTarget int32 // the index of the first token that is predicted
	isTruncated bool
}

// encodeTexts replaces the texts by sequences, and extends the recipe's shape to hold them.
func (s *store) encodeTexts(r *Recipe) error {
	e, err := newTextEncoder(r)
	if err != nil {
		return err
	}
	const taskSize = 256
	var encoders errgroup.Group
	encoders.SetLimit(runtime.GOMAXPROCS(0))
	var errs []*error // in file order, so that the first is deterministic
	for k := range s.parts {
		p := &s.parts[k]
		if p.Text == nil {
			errs = append(errs, new(fmt.Errorf("%s: the inputs are numbers, but the model was trained on text", p.Origin)))
			break
		}
		p.sequences = make([]sequence, p.Len)
		for start := 0; start < p.Len; start += taskSize {
			err := new(error)
			errs = append(errs, err)
			encoders.Go(func() error {
				for i := start; i < min(start+taskSize, p.Len) && *err == nil; i++ {
					if p.dropped == nil || !p.dropped[i] {
						p.sequences[i], *err = e.encode(p.Block, i)
					}
				}
				return nil
			})
		}
	}
	_ = encoders.Wait() // the errors are in errs
	if i := slices.IndexFunc(errs, func(err *error) bool { return *err != nil }); i >= 0 {
		return *errs[i]
	}
	s.width, s.hasSequences, s.predictsTokens = r.Shape[0], true, r.PredictsTokens()
	for k := range s.parts {
		p := &s.parts[k]
		for _, sequence := range p.sequences {
			s.width = max(s.width, len(s.getInputTokens(sequence)))
		}
		p.Text, p.Response = nil, nil
	}
	r.Shape = []int{s.width}
	return nil
}

// getInputTokens omits the last token of a language model's sequence, which is only a label.
func (s *store) getInputTokens(q sequence) []int32 {
	if s.predictsTokens && len(q.tokens) > 0 {
		return q.tokens[:len(q.tokens)-1]
	}
	return q.tokens
}

// checkTargets reports the examples that truncation has left without a token to predict.
func (l *loader) checkTargets() error {
	if !l.predictsTokens || l.req.Saved != nil {
		return nil
	}
	count, hasTargets := 0, false
	for row := range l.allRows {
		p, i := l.resolveRow(row)
		if q := p.sequences[i]; int(q.firstTarget) < len(q.tokens) {
			hasTargets = true
		} else if q.isTruncated {
			count++
		}
	}
	switch {
	case !hasTargets && count > 0:
		return newKeyError("max_length", "is %d, which leaves no example a token to predict", l.MaxLength)
	case !hasTargets:
		return newKeyError("text", "is empty in every example")
	case count > 0:
		l.req.warnf("data.max_length leaves no token to predict in %d of the examples", count)
	}
	return nil
}

type textEncoder struct {
	recipe    *Recipe
	model     *dataset.Tokenizer
	tokenizer *tokenizer.Tokenizer
}

func newTextEncoder(r *Recipe) (e textEncoder, err error) {
	switch e.recipe, e.model = r, r.Text.Tokenizer; {
	case e.model == nil:
		return e, errors.New("the recipe needs its model's tokenizer")
	case e.model.JSON == "":
		return e, option.Errorf("model.pretrained", "%s is missing; save it with AutoTokenizer's save_pretrained", e.model.Path)
	case r.PredictsTokens() && e.model.EndID < 0:
		return e, option.Errorf("model.pretrained", "has no end-of-sequence token; set eos_token in tokenizer_config.json, or eos_token_id in config.json")
	}
	if e.tokenizer, err = tokenizer.Parse([]byte(e.model.JSON)); err != nil {
		return e, fmt.Errorf("%s: %w", e.model.Path, err)
	}
	if specialCount := len(e.tokenizer.Prefix) + len(e.tokenizer.Suffix); r.MaxLength > 0 && r.MaxLength <= specialCount {
		return e, newKeyError("max_length", "must exceed the %d special tokens of each text", specialCount)
	}
	return e, nil
}

func (e textEncoder) encode(b *reader.Block, i int) (q sequence, err error) {
	ids, err := e.tokenizer.Encode(b.Text[i])
	var response []int
	if err == nil && b.Response != nil {
		response, err = e.tokenizer.Encode(b.Response[i])
	}
	if err != nil {
		return q, fmt.Errorf("%s: %w", b.Locate(i), err)
	}
	suffix := e.tokenizer.Suffix // which truncation keeps
	ids, q.firstTarget = slices.Concat(e.tokenizer.Prefix, ids, suffix), 1
	if b.Response != nil {
		q.firstTarget = int32(max(len(ids), 1))
	}
	if e.recipe.PredictsTokens() {
		ids, suffix = append(append(ids, response...), e.model.EndID), nil
	}
	if limit := e.recipe.MaxLength; limit > 0 && len(ids) > limit {
		ids, q.isTruncated = append(ids[:limit-len(suffix)], suffix...), true
	}
	switch {
	case len(ids) == 0:
		return q, fmt.Errorf("%s: the text has no tokens", b.Locate(i))
	case len(ids) > e.model.MaxLength:
		return q, newKeyError("max_length", "must be at most %d, the model's limit, to truncate the %d tokens of %s", e.model.MaxLength, len(ids), b.Locate(i))
	case slices.Max(ids) >= e.model.Vocab:
		return q, fmt.Errorf("%s: the tokenizer gives the token %d, but the model's vocab_size is %d", b.Locate(i), slices.Max(ids), e.model.Vocab)
	}
	q.tokens = make([]int32, len(ids))
	for j, id := range ids {
		q.tokens[j] = int32(id)
	}
	return q, nil
}

// sequenceSet pads a store's sequences as they are read, to the width of the buffer.
type sequenceSet struct{ stored }

func (s sequenceSet) SliceView(from, to int) Set {
	return sequenceSet{stored{s.store, s.rows[from:to]}}
}

func (s sequenceSet) Read(rows []int, x, y []float32) {
	for i, index := range rows {
		width, targets := len(x)/len(rows), len(y)/len(rows)
		p, at := s.resolveRow(s.rows[index])
		q, input, label := p.sequences[at], x[i*width:][:width], y[i*targets:][:targets]
		tokens := s.getInputTokens(q)
		for j := range input {
			if input[j] = dataset.Padding; j < len(tokens) {
				input[j] = float32(tokens[j])
			}
		}
		if !s.predictsTokens {
			s.readLabel(s.rows[index], label)
			continue
		}
		for j := range label {
			if label[j] = IgnoredLabel; j < len(tokens) && j+1 >= int(q.firstTarget) {
				label[j] = float32(q.tokens[j+1])
			}
		}
	}
}

// ReadPrompts returns the name and the text of each example at path, from the column that a recipe for next-token
// prediction has as data.prompt or data.text.
func ReadPrompts(ctx context.Context, r *Recipe, path string) (names, prompts []string, err error) {
	if !r.PredictsTokens() {
		return nil, nil, errors.New("the recipe is not for next-token prediction")
	}
	recipe := *r
	recipe.Columns.Features = r.Columns.Features[:1]
	raw, err := readRawDataset(ctx, &recipe, path, Request{Tokens: true}, false)
	if err != nil {
		return nil, nil, err
	}
	s := newStore(raw)
	for row := range s.allRows {
		p, i := s.resolveRow(row)
		if p.Text == nil {
			return nil, nil, fmt.Errorf("%s: the inputs are numbers, but the model was trained on text", p.Origin)
		}
		names, prompts = append(names, s.nameExample(row, len(names))), append(prompts, p.Text[i])
	}
	return names, prompts, nil
}
