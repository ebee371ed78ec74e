package reader

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/format/npy"
)

// setArrays fills the block from arrays whose first dimension is the example index. y may be nil.
func (b *Block) setArrays(x, y *npy.Array, o Options) (err error) {
	if len(x.Shape) == 0 {
		return errors.New("x is a scalar; its first dimension must be the example count")
	} else if y != nil && (len(y.Shape) == 0 || y.Shape[0] != x.Shape[0]) {
		return fmt.Errorf("x has shape %v and y has %v; the first dimension must be the example count", x.Shape, y.Shape)
	}
	b.Len, b.Shape = x.Shape[0], x.Shape[1:]
	if err := b.setInputs(x, o); err != nil {
		return fmt.Errorf("x: %w", err)
	} else if y == nil {
		return b.validate()
	}
	if labels, ok := y.Strings(); ok && len(labels) == b.Len {
		for _, label := range labels {
			b.Label.Add(label)
		}
		return b.validate()
	}
	b.LabelShape = y.Shape[1:]
	if o.ClassLabels && IsGrid(b.LabelShape) {
		b.Mask, err = convertToValues(y)
	} else {
		b.Y, err = convertNumbers[float64](y)
	}
	if err != nil {
		return fmt.Errorf("y: %w", err)
	}
	return b.validate()
}

func (b *Block) setInputs(x *npy.Array, o Options) (err error) {
	switch text, isText := x.Strings(); {
	case isText && len(text) == b.Len:
		b.Text = text
	case x.Kind() == 'O':
		return b.setObjects(x, o)
	case x.Type[1:] == "u1" && !o.Tokens:
		b.Bytes = x.Bytes()
	default:
		b.Floats, err = convertNumbers[float32](x)
		if err == nil && o.KeepExactArrays && slices.Contains([]string{"f8", "i4", "i8", "u4", "u8"}, x.Type[1:]) {
			b.Exact, err = convertNumbers[float64](x)
		}
	}
	return err
}

func toFloat32[T int64 | float64](values []T) []float32 {
	converted := make([]float32, len(values))
	for i, v := range values {
		converted[i] = float32(v)
	}
	return converted
}

func convertNumbers[T float32 | float64](a *npy.Array) ([]T, error) {
	size := float64(a.Len()) * float64(binary.Size(T(0)))
	if a.Fortran || a.Type[0] == '>' { // its bytes are reordered in a copy
		size += float64(len(a.Data))
	}
	if err := checkMemory(fmt.Sprintf("an array of shape %v", a.Shape), size); err != nil {
		return nil, err
	}
	return npy.Numbers[T](a)
}

// setObjects reads an array of sequences, or of (sequence, length) pairs as in PFLlib's text datasets.
func (b *Block) setObjects(x *npy.Array, o Options) error {
	if !o.Tokens || len(x.Shape) > 2 || b.Width() < 1 || b.Width() > 2 {
		return errors.New("an array of Python objects must hold sequences of tokens, for a model with token inputs")
	}
	rows, tokenCount := make([][]float32, b.Len), 0
	for i := range rows {
		example := x.Objects[i*b.Width():][:b.Width()]
		row, ok := toNumbers(example[0])
		if ok && len(example) == 2 {
			length, isNumber := toNumber(example[1])
			row, ok = row[:min(len(row), max(int(length), 0))], isNumber
		}
		if tokenCount += cap(row); !ok || tokenCount > 1<<30 { // a pickle can refer to one list many times
			return fmt.Errorf("example %d is not a list of tokens, or a pair of such a list and its length, or the token count exceeds 2^30", i+1)
		}
		rows[i] = row
	}
	return b.setSequences(rows)
}

func toNumbers(object any) ([]float32, bool) {
	switch object := object.(type) {
	case *npy.Array:
		numbers, err := npy.Numbers[float32](object)
		return numbers, err == nil
	case *npy.List:
		numbers, ok := make([]float32, len(object.Items)), true
		for i := 0; i < len(numbers) && ok; i++ {
			numbers[i], ok = toNumber(object.Items[i])
		}
		return numbers, ok
	}
	return nil, false
}

func toNumber(object any) (float32, bool) {
	if scalar, ok := object.(*npy.Array); ok && scalar.Len() == 1 {
		if numbers, ok := toNumbers(scalar); ok {
			return numbers[0], true
		}
	}
	n, ok := object.(int64)
	return float32(n), ok
}
