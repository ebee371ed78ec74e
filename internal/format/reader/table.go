package reader

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// A table converts the rows of table files into blocks.
type table struct {
	Options
	RawDataset
	decimal decimalSeparator

	features          []*feature
	isText            bool // the features are texts to tokenize
	hasExternalInputs bool // the format's reader adds the inputs, such as images

	// The current file, and the indices of its columns. An absent column is -1.
	file          splitFile
	header        []string
	inputs        []int
	labels        []int
	client, group int
	fileClient    string // the client of every row, if each file is a client

	listedLabels map[string]bool
	firstHeader  []string

	block          *Block
	unlabeledCount int // the count of rows without a label
}

func (t *table) parseNumber(r row, j int) (float64, error) {
	if r.isNumeric(j) {
		return r.values[j], nil
	}
	v, err := t.decimal.parse(r.cells[j])
	if errors.Is(err, errAmbiguous) && !t.Unlabeled { // predict has no experiment file
		err = fmt.Errorf("%w, or set data.decimal to point or comma", err)
	}
	return v, err
}

// addRow appends a row, and reports whether it was kept.
func (t *table) addRow(r row) (bool, error) {
	for _, j := range t.labels {
		if r.isNumeric(j) || !isMissing(r.cells[j]) || t.listedLabels[strings.TrimSpace(r.cells[j])] || t.isText && utf8.RuneCountInString(r.cells[j]) == 1 {
			continue
		} else if t.Unlabeled {
			t.labels, t.unlabeledCount = nil, 1
		} else if t.unlabeledCount++; t.DropUnlabeled {
			return false, nil
		} else {
			return false, t.newCellError(r.line, j, "has no label, but %q; fill it in or set data.missing: drop, or if that is a class, list it in data.classes", r.cells[j])
		}
	}
	b := t.getOpenBlock()
	for _, column := range [...]struct {
		j    int
		into *StringColumn
	}{{t.client, &b.Client}, {t.group, &b.ExampleGroup}} {
		if column.j >= 0 {
			name := strings.TrimSpace(r.text(column.j))
			if column.into.Add(name); name == "" {
				return false, t.newCellError(r.line, column.j, "is empty, but every row needs a value in it")
			}
		}
	}
	if t.fileClient != "" {
		b.Client.Add(t.fileClient)
	}
	b.Len, b.Lines = b.Len+1, append(b.Lines, int32(r.line))
	if err := t.addLabels(b, r); err != nil {
		return false, err
	}
	if t.isText {
		if b.Text = append(b.Text, strings.Clone(r.text(t.inputs[0]))); t.HasResponses {
			b.Response = append(b.Response, strings.Clone(r.text(t.inputs[1])))
		}
		return true, nil
	}
	for i, f := range t.features {
		if f.numberCount > 0 { // the fast path for a numeric column
			if v, ok := t.decimal.parsePlain(r.cells[t.inputs[i]]); ok {
				b.Floats = append(b.Floats, float32(v))
				if f.numberCount++; f.exact != nil {
					f.recordExact(v)
				}
				continue
			}
		}
		v, err := f.parseCell(t, r, t.inputs[i])
		if b.Floats = append(b.Floats, float32(v)); err != nil {
			return false, err
		} else if f.exact != nil {
			f.recordExact(v)
		}
	}
	return true, nil
}

// booleanValues maps the strings that may be multi-label targets to numbers.
var booleanValues = map[string]float64{"false": 0, "true": 1, "no": 0, "yes": 1}

func (t *table) addLabels(b *Block, r row) error {
	for _, j := range t.labels {
		if !t.NumericLabels {
			b.Label.Add(r.text(j))
			return nil
		}
		y, err := t.parseNumber(r, j)
		if err != nil {
			if value, ok := booleanValues[NormalizeName(r.text(j))]; ok {
				y, err = value, nil
			}
		}
		if b.Y = append(b.Y, y); err != nil || IsNonFinite(float32(y)) {
			return t.newCellError(r.line, j, "holds %.40q, %v", r.text(j), cmp.Or(err, errNotFinite))
		}
	}
	return nil
}

// getOpenBlock returns the block to which the next row is appended.
func (t *table) getOpenBlock() *Block {
	capacity := max(1, 1<<18/max(len(t.features), 8))
	if t.hasExternalInputs {
		capacity = imagesPerBlock
	}
	if t.block == nil || t.block.Len == capacity {
		next := &Block{Origin: t.file.path, Role: t.file.role, Shape: []int{len(t.features)}}
		if t.block != nil {
			t.block.Label.index, t.block.Client.index, t.block.ExampleGroup.index = nil, nil, nil
			if t.features != nil && !t.isText { // the file is long, so allocate the exact capacity
				next.Floats, next.Lines = make([]float32, 0, capacity*len(t.features)), make([]int32, 0, capacity)
			}
		}
		t.block, t.Blocks = next, append(t.Blocks, next)
	}
	return t.block
}

func (t *table) newCellError(line, j int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: column %q %s", t.file.path, line, strings.TrimSpace(t.header[j]), fmt.Sprintf(format, args...))
}

// finish runs the checks that need all rows, and returns the dataset.
func (t *table) finish() (*RawDataset, error) {
	if t.unlabeledCount > 0 && t.Unlabeled {
		for _, b := range t.Blocks {
			b.Y, b.Label = nil, StringColumn{}
		}
	} else if t.unlabeledCount > 0 {
		t.Warnf("%d rows without a label are dropped", t.unlabeledCount)
	}
	err := cmp.Or(
		t.unifyIDs("client", func(b *Block) *StringColumn { return &b.Client }),
		t.unifyIDs("group", func(b *Block) *StringColumn { return &b.ExampleGroup }))
	if err == nil && t.Classes == nil {
		err = t.unifyLabels()
	}
	for i := 0; i < len(t.features) && t.Tokens; i++ {
		t.InputColumns = append(t.InputColumns, t.features[i].name)
	}
	if err != nil || t.isText || t.hasExternalInputs {
		return &t.RawDataset, err
	}
	for j, f := range t.features {
		column, err := f.finish(t)
		if err == nil {
			err = t.checkFeature(j, column, t.CountExamples())
		}
		if err != nil {
			return nil, err
		}
		t.Columns = append(t.Columns, column)
	}
	if t.Kind = Table; t.Tokens {
		return t.convertToTokens()
	}
	return &t.RawDataset, nil
}

// convertToTokens interprets the columns as the positions of a sequence, and missing values as padding.
func (t *table) convertToTokens() (*RawDataset, error) {
	if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.IsCategorical }); i >= 0 {
		return nil, fmt.Errorf("%s: a model that reads tokens takes one text column; choose it, as in data.features: [%s]", t.file.path, t.Columns[i].Name)
	}
	for _, b := range t.Blocks {
		for i, v := range b.Floats {
			if IsNonFinite(v) {
				b.Floats[i] = -1
			}
		}
	}
	t.Kind, t.Columns = Numbers, nil
	return &t.RawDataset, nil
}
