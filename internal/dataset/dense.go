package dataset

import (
	"fmt"
	"math"
	"slices"
)

// Padding follows the last token of a short sequence.
const Padding = -1

// Dense holds examples exactly as they are read. Its zero value is the empty set.
type Dense struct {
	X, Y                  []float32
	Count, Width, Targets int
}

// Len implements [Set].
func (d Dense) Len() int { return d.Count }

// Read implements [Set].
func (d Dense) Read(rows []int, x, y []float32) {
	for i, row := range rows {
		copy(x[i*d.Width:], d.X[row*d.Width:][:d.Width])
		CopyLabel(y, i, d.Y, row, d.Targets)
	}
}

// SliceView implements [Slicer].
func (d Dense) SliceView(from, to int) Set {
	return Dense{d.X[from*d.Width:], d.Y[from*d.Targets:], to - from, d.Width, d.Targets}
}

// CopyLabel copies a label of targets values from row from of src to row to of dst.
func CopyLabel(dst []float32, to int, src []float32, from, targets int) {
	for j := range targets { // faster than copy for the usual single value
		dst[to*targets+j] = src[from*targets+j]
	}
}

// FromSlices returns a copy of the examples with inputs x and labels y, after validating them against the schema.
// An example has s.Targets values in y. Sequences of tokens may be shorter than s.Shape.
func FromSlices[X, Y ~int | ~int32 | ~int64 | ~uint8 | ~float32 | ~float64](s Schema, x [][]X, y []Y) (Set, error) {
	if err := CheckShape(s); err != nil {
		return nil, err
	}
	if len(y) != len(x)*s.Targets {
		return nil, fmt.Errorf("data: %d examples need %d values in y, not %d", len(x), len(x)*s.Targets, len(y))
	}
	d := Dense{Count: len(x), Width: s.Width(), Targets: s.Targets}
	d.X, d.Y = make([]float32, 0, d.Count*d.Width), make([]float32, len(y))
	for i, input := range x {
		if len(input) != d.Width && (s.Vocab == 0 || s.Inputs != nil || len(input) > d.Width || len(input) == 0) {
			return nil, fmt.Errorf("data: x[%d] has %d values, but the shape is %v", i, len(input), s.Shape)
		}
		for j, v := range input {
			limit := s.Vocab
			if s.Inputs != nil && j >= CountElements(s.Inputs[0].Shape) {
				limit = 0
			}
			if err := CheckValue(float32(v), limit); err != nil {
				return nil, fmt.Errorf("data: x[%d][%d] %w", i, j, err)
			}
			d.X = append(d.X, float32(v))
		}
		for range d.Width - len(input) {
			d.X = append(d.X, Padding)
		}
	}
	for i, v := range y {
		d.Y[i] = float32(v)
		if err := s.checkLabel(d.Y[i]); err != nil {
			return nil, fmt.Errorf("data: y[%d] %w", i, err)
		}
	}
	return d, nil
}

// Check returns an error if a dataset that was built in Go contradicts its own schema, or repeats an id.
func (d *Dataset) Check() error {
	schema := d.Schema
	schema.Targets = max(schema.Targets, 1)
	if err := CheckShape(schema); err != nil {
		return err
	}
	if err := schema.Check(d.Central); err != nil {
		return fmt.Errorf("the central set: %w", err)
	}
	clients, _ := d.Clients.(Clients)
	seen := make(map[string]bool, len(clients))
	for _, c := range clients {
		if seen[c.ID] {
			return fmt.Errorf("two clients have the id %q", c.ID)
		}
		seen[c.ID] = true
		for split := range Test + 1 {
			if err := schema.Check(c.Split(split)); err != nil {
				return fmt.Errorf("client %s, %v: %w", c.ID, split, err)
			}
		}
	}
	return nil
}

// Check returns an error if a set from [FromSlices] was made for another schema. It trusts any other set.
func (s Schema) Check(set Set) error {
	d, _ := set.(Dense)
	if d.Count > 0 && (d.Width != s.Width() || d.Targets != s.Targets) {
		return fmt.Errorf("an example has %d inputs and %d targets, but the schema has %d and %d", d.Width, d.Targets, s.Width(), s.Targets)
	}
	for _, y := range d.Y[:d.Count*d.Targets] {
		if err := s.checkLabel(y); err != nil {
			return fmt.Errorf("a label %w", err)
		}
	}
	return nil
}

func (s Schema) checkLabel(y float32) error {
	if y == IgnoredLabel && s.LabelShape != nil {
		return nil
	}
	return CheckValue(y, s.Classes)
}

// CheckShape returns an error if a schema has no valid shape or no target.
func CheckShape(s Schema) error {
	if len(s.Shape) == 0 || slices.Min(s.Shape) < 1 || s.Targets < 1 {
		return fmt.Errorf("data: the schema has shape %v and %d targets; it needs a shape, and at least 1 target", s.Shape, s.Targets)
	}
	if s.LabelShape != nil && CountElements(s.LabelShape) != s.Targets {
		return fmt.Errorf("data: the schema has %d targets, but its label shape is %v", s.Targets, s.LabelShape)
	}
	width := 0
	for _, input := range s.Inputs {
		width += CountElements(input.Shape)
	}
	if s.Inputs != nil && width != s.Width() {
		return fmt.Errorf("data: the schema has shape %v, but its inputs have %d elements in total", s.Shape, width)
	}
	return nil
}

// CheckValue accepts an integer below a positive limit, and any finite number for a limit of 0.
func CheckValue(v float32, limit int) error {
	if math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) {
		return fmt.Errorf("is %v; it must be finite", v)
	}
	if limit > 0 && (v < 0 || v >= float32(limit) || v != float32(int(v))) {
		return fmt.Errorf("is %v; it must be an integer from 0 to %d", v, limit-1)
	}
	return nil
}
