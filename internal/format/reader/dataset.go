// Package reader parses data files into a [RawDataset]: the examples as stored, before label encoding, splitting and scaling.
package reader

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// Limits on what a file may declare. Each is far above real data, and is checked before allocating.
const (
	maxWidth            = 1 << 26  // elements in one example
	maxDecompressedSize = 64 << 30 // bytes in one decompressed file
	maxRank             = 8        // dimensions of one example
)

// A Role is the split that an example belongs to. The first three are the splits of a client.
type Role int

// The roles of examples.
const (
	Train Role = iota
	Validation
	Test
	Central
)

// A Kind is the type of input that a format declares.
type Kind int

// The kinds of input.
const (
	Numbers Kind = iota
	Pixels       // from 0 to 255
	Table        // one number for each of RawDataset.Columns; NaN for a missing value
)

// A RawDataset is the parsed content of a file or directory.
type RawDataset struct {
	Blocks         []*Block
	Kind           Kind
	Columns        []Column // of a table
	LabelColumns   []string // the label columns of a table
	InputColumns   []string // the columns that hold text, tokens or images
	Classes        []string // the labels in class order, where the files declare them
	ImageLayout    string   // the layout of an image directory: "class" or "client/class"
	HasFinalSplits bool     // the splits are final, even if none has test data
	HasPositions   bool     // the source declares that a label has a value for each position
	HasNulls       bool     // lists of numbers have missing elements, which are NaN
	Scaled         bool     // the inputs are already scaled
	VocabSize      int      // the vocabulary size, if the files declare it

	TargetMean, TargetStd []float64 // for standardizing regression targets, if the files declare them
}

// CountExamples returns the number of examples in all blocks.
func (c *RawDataset) CountExamples() (count int) {
	for _, b := range c.Blocks {
		count += b.Len
	}
	return count
}

// A Column is one feature of a table.
type Column struct {
	Name          string
	IsCategorical bool
	Values        []string // the categories of a categorical column; its cells are indices into this
	EmptyCount    int      // missing values

	// Exact holds each row's value in float64, under Options.KeepExact or if the range of values is so narrow that float32 may not
	// resolve it. Otherwise it is nil.
	Exact []float64
}

// A Block is a sequence of examples with one shape, from one file.
type Block struct {
	Origin string // the file, and the client if the file has several
	Role   Role
	Len    int
	Shape  []int // of one input; shorter sequences are padded with -1

	// Exactly one of Floats, Bytes and Text holds the inputs.
	Floats            []float32
	Bytes             []uint8
	Text              []string
	Response          []string  // to each Text, under Options.HasResponses
	BytesAreFractions bool      // each byte represents its value / 255
	Exact             []float64 // Floats before rounding, under Options.KeepExactArrays; nil if the file has no more precision

	// Y, Label or Mask holds the labels, or none if the file has none.
	Y          []float64 // TargetCount values for each example
	Label      StringColumn
	Mask       *Values // a class for each position
	LabelShape []int   // of one label in Y or Mask, where the file has one

	Inputs []NamedInput // the model's inputs after the first

	Client       StringColumn
	ExampleGroup StringColumn // such as a patient, whose examples must be in one split
	ClientGroup  string       // of the client

	Lines []int32  // the line number of each example, in a text file
	Files []string // the path of each example, if each is a file

	is16Bit bool // some images have 16 bits per channel
}

// Width returns the number of elements in one input.
func (b *Block) Width() int { return CountElements(b.Shape) }

// TargetCount returns the number of values in one label, or 0 if there are no labels.
func (b *Block) TargetCount() int {
	if b.Label.Names != nil {
		return 1
	} else if b.Mask != nil {
		return CountElements(b.LabelShape)
	}
	return len(b.Y) / max(b.Len, 1)
}

// Locate returns the location of example i, for error messages.
func (b *Block) Locate(i int) string {
	switch {
	case b.Files != nil:
		return b.Files[i]
	case b.Lines != nil:
		return fmt.Sprintf("%s:%d", b.Origin, b.Lines[i])
	}
	return fmt.Sprintf("%s: example %d", b.Origin, i+1)
}

// validate checks the shape and the values of a filled block.
func (b *Block) validate() error {
	if len(b.Shape) > maxRank || b.Len > 0 && b.Text == nil && (b.Width() < 1 || b.Width() > maxWidth) {
		return fmt.Errorf("an example has shape %v; it may have %d dimensions and 1 to %d numbers", b.Shape, maxRank, maxWidth)
	}
	if !kernel.IsFinite(b.Floats) {
		i := slices.IndexFunc(b.Floats, IsNonFinite)
		return fmt.Errorf("example %d: x holds %v; inputs must be finite and fit in float32", i/b.Width()+1, b.Floats[i])
	}
	if i := slices.IndexFunc(b.Y, func(v float64) bool { return IsNonFinite(float32(v)) }); i >= 0 {
		return fmt.Errorf("example %d: y holds %v; labels must be finite and fit in float32", i/b.TargetCount()+1, b.Y[i])
	}
	return nil
}

// compactPixels converts Floats to Bytes if each value is an 8-bit pixel divided by 255.
func (b *Block) compactPixels() {
	const minImageSize = 16 * 16
	if b.Width() < minImageSize || b.Floats == nil {
		return
	}
	packed := make([]uint8, len(b.Floats))
	for i, v := range b.Floats {
		packed[i] = uint8(int(v*255 + 0.5))
		if d := float32(packed[i])/255 - v; d > 1e-7 || d < -1e-7 {
			return
		}
	}
	b.Floats, b.Exact, b.Bytes, b.BytesAreFractions = nil, nil, packed, true
}

// setSequences stores variable-length sequences, padded with -1.
func (b *Block) setSequences(rows [][]float32) error {
	maxLength := 0
	for _, row := range rows {
		maxLength = max(maxLength, len(row))
	}
	if float64(maxLength)*float64(len(rows)) > 1<<31 {
		return fmt.Errorf("%d sequences padded to the longest, of %d tokens, would need over 8 GB; truncate that sequence", len(rows), maxLength)
	}
	if err := checkMemory(fmt.Sprintf("padding %d sequences to %d tokens", len(rows), maxLength), 4*float64(maxLength)*float64(len(rows))); err != nil {
		return err
	}
	b.Len, b.Shape, b.Floats = len(rows), []int{maxLength}, slices.Repeat([]float32{-1}, maxLength*len(rows))
	for i, row := range rows {
		copy(b.Floats[i*maxLength:], row)
	}
	return nil
}

// IsNonFinite reports whether v is NaN or an infinity.
func IsNonFinite(v float32) bool { return math.Float32bits(v)&0x7f800000 == 0x7f800000 }

// CountElements returns the number of elements in a shape.
func CountElements(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}

// A StringColumn is a dictionary-encoded string for each example of a block. Its zero value is an absent column.
type StringColumn struct {
	Names []string
	Codes []int32 // indices into Names; nil if every example has Names[0]

	index map[string]int32
}

// NewConstantColumn returns a column in which every example has the value s.
func NewConstantColumn(s string) StringColumn { return StringColumn{Names: []string{s}} }

// Code returns the index in Names of the value of example i.
func (t *StringColumn) Code(i int) int {
	if t.Codes == nil {
		return 0
	}
	return int(t.Codes[i])
}

// At returns the value of example i.
func (t *StringColumn) At(i int) string { return t.Names[t.Code(i)] }

// Add appends the value of the next example.
func (t *StringColumn) Add(s string) { t.Codes = append(t.Codes, t.intern(s)) }

func (t *StringColumn) intern(s string) int32 {
	code, ok := t.index[s]
	if !ok {
		if t.index == nil {
			t.index = map[string]int32{}
		}
		s = strings.Clone(s) // s may alias a read buffer
		code = int32(len(t.Names))
		t.index[s], t.Names = code, append(t.Names, s)
	}
	return code
}

// Transpose transposes, in place, each rows x columns matrix in values.
func Transpose[T any](values []T, rows, columns int) {
	original := make([]T, rows*columns)
	for matrix := range slices.Chunk(values, len(original)) {
		copy(original, matrix)
		for i := range rows {
			for j, v := range original[i*columns:][:columns] {
				matrix[j*rows+i] = v
			}
		}
	}
}
