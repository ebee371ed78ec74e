package data

import (
	"fmt"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// fitInputs records the model's inputs after the first.
func (l *loader) fitInputs() error {
	for _, input := range l.parts[0].Inputs {
		l.recipe.Inputs = append(l.recipe.Inputs, input.Input)
	}
	if l.recipe.Inputs != nil && l.req.InputNames != nil {
		l.recipe.FirstInputName = l.req.InputNames[0]
	}
	return nil
}

// checkInputs returns an error unless every part has the recipe's named inputs.
func (s *store) checkInputs(r *Recipe) error {
	for _, p := range s.parts {
		for i, expected := range r.Inputs {
			if i >= len(p.Inputs) {
				return fmt.Errorf("%s: the input %q, of shape %v, is missing; supply an npz file with an array of that name", p.Origin, expected.Name, expected.Shape)
			} else if shape := p.Inputs[i].Shape; !slices.Equal(shape, expected.Shape) {
				return fmt.Errorf("%s: the input %q has shape %v; expected %v", p.Origin, expected.Name, shape, expected.Shape)
			}
		}
	}
	return nil
}

// listInputNames returns the names of the arrays that a recipe reads, or nil if it reads only x.
func listInputNames(r *Recipe) (names []string) {
	for _, input := range r.Schema().Inputs {
		names = append(names, input.Name)
	}
	return names
}

// splitInputs moves all inputs but the first from the rows of b.Floats to b.Inputs.
func splitInputs(b *reader.Block, s Schema) {
	rows, offset := b.Floats, 0
	for i, input := range s.Inputs {
		width := dataset.CountElements(input.Shape)
		values := extractColumns(rows, s.Width(), offset, width)
		if offset += width; i == 0 {
			b.Shape, b.Floats = input.Shape, values
		} else {
			b.Inputs = append(b.Inputs, reader.NamedInput{Input: input, Values: reader.NewValues(values)})
		}
	}
}

// extractColumns returns count columns from offset of a row-major matrix with the given width.
func extractColumns(matrix []float32, width, offset, count int) []float32 {
	columns := make([]float32, 0, len(matrix)/width*count)
	for row := range slices.Chunk(matrix, width) {
		columns = append(columns, row[offset:][:count]...)
	}
	return columns
}

// transformed reads a store's examples resized and shifted, and followed by their named inputs.
type transformed struct {
	stored
	shift *clientShift // or nil
}

// newSet returns the set of the given rows.
func (s *store) newSet(rows []int, shift *clientShift) Set {
	if s.hasSequences {
		return sequenceSet{stored{s, rows}}
	}
	if s.resizer == nil && shift == nil && s.inputs == nil {
		return stored{s, rows}
	}
	return transformed{stored{s, rows}, shift}
}

// getScaledWidth returns the number of elements in the first input, after resizing.
func (s *store) getScaledWidth() int {
	if s.resizer != nil {
		return dataset.CountElements(s.resizer.to)
	}
	return s.width
}

func (t transformed) SliceView(from, to int) Set {
	t.rows = t.rows[from:to]
	return t
}

func (t transformed) Read(rows []int, x, y []float32) {
	for i, index := range rows {
		width, targets := len(x)/len(rows), len(y)/len(rows)
		example, label, row := x[i*width:][:width], y[i*targets:][:targets], t.rows[index]
		first, rest := example[:t.getScaledWidth()], example[t.getScaledWidth():]
		if t.resizer != nil {
			t.resizer.read(t.store, row, first, label)
		} else {
			t.readInput(row, first)
			t.readLabel(row, label)
		}
		t.affine.apply(first, len(first))
		if t.shift != nil {
			t.shift.apply(row, first, label)
		}
		p, at := t.resolveRow(row)
		for k, input := range t.inputs {
			count := dataset.CountElements(input.Shape)
			p.Inputs[k].Values.Read(rest[:count], at)
			rest = rest[count:]
		}
	}
}
