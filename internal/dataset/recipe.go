package dataset

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// A Recipe is the preprocessing that was fitted on a dataset's files, so that new files can be read alike. It is
// saved as JSON with a run. A dataset that was built in Go has the zero Recipe.
type Recipe struct {
	Version int `json:"version,omitempty"` // of the rules by which files are read

	Shape  []int    `json:"shape,omitempty"` // of the first input, before resizing and cropping
	Labels LabelMap `json:"labels"`

	Inputs         []Input `json:"inputs,omitempty"` // after the first
	FirstInputName string  `json:"first_input_name,omitempty"`

	Columns  Columns   `json:"columns,omitzero"`
	Features []Feature `json:"features,omitempty"`  // of a table
	ListFill []float32 `json:"list_fill,omitempty"` // for a null at each index of a numeric list

	Vocab int      `json:"vocab,omitempty"`
	Words []string `json:"words,omitempty"` // of each token but the last, which stands for all others
	// AllPunctuation says that every punctuation mark between words is a token. Earlier recipes drop some.
	AllPunctuation bool `json:"all_punctuation,omitempty"`
	// Characters says that text is read by character: those of Alphabet, or else the 80 of LEAF's Shakespeare.
	Characters    bool     `json:"characters,omitempty"`
	Alphabet      []string `json:"alphabet,omitempty"`
	MaxLength     int      `json:"max_length,omitempty"`     // to which sequences are truncated; 0 if none is
	VocabInferred bool     `json:"vocab_inferred,omitempty"` // from the largest token, so the model may have more

	Text *Text `json:"text,omitempty"`

	Offsets []float64 `json:"offsets,omitempty"` // subtracted from each element of an array before it is rounded to float32
	Scaling Scaling   `json:"scaling,omitzero"`
	Resize  []int     `json:"resize,omitempty"` // [channels, height, width]
	Filter  string    `json:"filter,omitempty"` // with which a pretrained model resizes 8-bit images
	Crop    []int     `json:"crop,omitempty"`
}

// IsLegacy reports whether the recipe was saved before recipes had a version. Its files are read by the rules of that
// release, since a checkpoint holds a hash of the examples.
func (r *Recipe) IsLegacy() bool { return r.Version == 0 && r.Shape != nil }

// Schema describes the examples that the recipe makes.
func (r *Recipe) Schema() Schema {
	s := Schema{Shape: r.Shape, Targets: r.Labels.Targets, Classes: len(r.Labels.Names), Vocab: r.Vocab}
	if s.PositiveLabel, s.TargetScaling = r.Labels.Positive, r.Labels.Scaling; r.IsLegacy() && s.Classes == 2 {
		s.PositiveLabel = r.Labels.Names[1]
	}
	if !slices.Equal(r.Labels.Names, IndexNames(s.Classes)) {
		s.Labels = r.Labels.Names
	}
	s.Shape, s.LabelShape = r.GetResizedShape(), r.GetResizedLabelShape()
	if r.Crop != nil {
		if IsAligned(s.LabelShape, s.Shape) {
			s.LabelShape = ReplaceImageSize(s.LabelShape, r.Crop)
		}
		s.Shape = ReplaceImageSize(s.Shape, r.Crop)
	}
	if s.LabelShape != nil {
		if s.Targets = CountElements(s.LabelShape); r.Labels.Kind == BinaryLabels {
			s.Classes, s.Labels, s.PositiveLabel = 0, nil, ""
		}
	}
	if r.PredictsTokens() {
		s.LabelShape, s.Targets, s.Classes = r.Shape, r.Shape[0], r.Vocab
	}
	if r.Inputs != nil {
		s.SetInputs(append([]Input{{Name: cmp.Or(r.FirstInputName, "x"), Shape: s.Shape, IsInteger: r.Vocab > 0}}, r.Inputs...))
	}
	return s
}

// GetResizedShape returns the shape of the first input, after resizing and before cropping.
func (r *Recipe) GetResizedShape() []int {
	if r.Resize != nil {
		return r.Resize
	}
	return r.Shape
}

// GetResizedLabelShape is like [Recipe.GetResizedShape] for a label with positions.
func (r *Recipe) GetResizedLabelShape() []int {
	if r.Resize != nil && IsAligned(r.Labels.Shape, r.Shape) {
		return ReplaceImageSize(r.Labels.Shape, r.Resize)
	}
	return r.Labels.Shape
}

// IsAligned reports whether two shapes end in the same height and width.
func IsAligned(a, b []int) bool {
	return len(a) >= 2 && len(b) >= 2 && slices.Equal(a[len(a)-2:], b[len(b)-2:])
}

// ReplaceImageSize returns shape with its last two lengths replaced by those of size.
func ReplaceImageSize(shape, size []int) []int {
	return slices.Concat(shape[:len(shape)-2], size[len(size)-2:])
}

// Examples are the content of a file or directory, in its order.
type Examples struct {
	Set
	Labeled    bool  // if not, every label reads as 0
	LabelError error // why labels that the files have are not used, or nil

	// Name identifies an example to the user: its file or its line where it has one, else its position from 1.
	Name func(i int) string
	// Targets returns an example's regression targets as its file has them. It is nil unless Set standardizes them.
	Targets func(i int) []float64
	// Warnings are about values that the recipe does not know.
	Warnings []string
}

// Read reads new data, of any format, exactly as the recipe's training data was read. Labels may be absent. Every example
// is kept, so if one has a label that the recipe does not know, the examples count as unlabeled.
func (r *Recipe) Read(ctx context.Context, path string) (*Examples, error) {
	if ReadExamples == nil {
		return nil, errors.New("no file reader is registered; import package data")
	}
	return ReadExamples(ctx, r, path)
}

// ReadExamples implements [Recipe.Read]. Package data sets it during initialization.
var ReadExamples func(ctx context.Context, r *Recipe, path string) (*Examples, error)

// A LabelMap maps the labels in files to the values that a loss reads.
type LabelMap struct {
	Kind    LabelKind `json:"kind"`
	Targets int       `json:"targets"`
	Names   []string  `json:"names,omitempty"` // of each class; nil for regression and multi-label targets
	Keep    []string  `json:"keep,omitempty"`  // if not nil, examples with other labels are dropped
	Rest    bool      `json:"rest,omitempty"`  // class 0 stands for every label but Names[1]

	Shape   []int `json:"shape,omitempty"`   // of a label with a value for each position
	Ignored *int  `json:"ignored,omitempty"` // a mask value that is read as IgnoredLabel

	OneHot   int           `json:"one_hot,omitempty"`  // the width of one-hot labels in the files
	Positive string        `json:"positive,omitempty"` // the label that data.positive_label chose
	Scaling  TargetScaling `json:"scaling,omitzero"`
}

// A LabelKind is the kind of label that a loss reads.
type LabelKind int

// The kinds of label.
const (
	ClassLabels    LabelKind = iota // one class, numbered from 0
	BinaryLabels                    // 0 or 1: a single value, or several for multi-label classification
	RealLabels                      // one or more regression targets
	SurvivalLabels                  // a time, then 1 for an event or 0 for censoring
)

// Columns are the options of tables: the csv, xlsx, jsonl and parquet formats.
type Columns struct {
	Label      string              `json:"label,omitempty" doc:"The label column. Default: the one named label, y, target or class."`
	Targets    []string            `json:"targets,omitempty" doc:"Several label columns, for multi-output regression or multi-label classification."`
	Client     string              `json:"-" doc:"The column that names each row's client."`
	Group      string              `json:"-" doc:"A column, such as a patient, whose rows stay in one split."`
	Features   []string            `json:"features,omitempty" doc:"The columns to use. Default: all others."`
	Exclude    []string            `json:"-" doc:"Columns to exclude."`
	Categories map[string][]string `json:"-" doc:"Columns to read as categories, each with its values, or with [] to infer them."`
	Missing    string              `json:"missing,omitempty" oneof:"median mean zero drop error" doc:"How to impute a missing value, or whether its row is dropped or rejected. Default: median."`
	Delimiter  string              `json:"-" doc:"The field delimiter of a CSV file. Default: inferred from its header."`
	Decimal    string              `json:"decimal,omitempty" oneof:"point comma" doc:"The decimal mark of a CSV file, if its numbers are ambiguous."`
	Sheet      string              `json:"sheet,omitempty" doc:"The sheet of an xlsx file. Default: the only one with cells."`
	Spelling   string              `json:"spelling,omitempty" oneof:"exact normalized" doc:"Whether labels, categories, clients and groups that differ only in letter case or spacing are distinct (exact) or the same (normalized). Default: such values are rejected, unless they are listed."`
}

// A Feature is a column of a table. A numeric column is one element of an input. A categorical one is one-hot encoded:
// an empty cell or an unknown category is all zeros.
type Feature struct {
	Name       string   `json:"name"`
	Categories []string `json:"categories,omitzero"`
	Fill       float32  `json:"fill,omitempty"`   // for an empty numeric cell, after Offset
	Offset     float64  `json:"offset,omitempty"` // subtracted from a number before it is rounded to float32
}

// Scaling is the transform of inputs: x becomes (x/Pixels − Mean)/Std, where each applies.
type Scaling struct {
	Rule string `json:"rule,omitempty"` // the value of data.scale, or "fixed" for a given mean and std
	// Pixels is the maximum pixel value in the training files, such as 255 or 1, or 0 if they are not known to hold pixels.
	// New files may use that range or 0..1.
	Pixels float32   `json:"pixels,omitempty"`
	Mean   []float32 `json:"mean,omitempty"` // one, or one for each channel or feature
	Std    []float32 `json:"std,omitempty"`

	RangeUnknown bool `json:"range_unknown,omitempty"` // a private run did not record whether they hold pixels in 0..1
}

// TargetScaling records how regression targets are standardized: sets yield (y − Mean)/Std, with one pair for each
// target. Its zero value leaves targets in their original units.
type TargetScaling struct {
	Mean []float64 `json:"mean"`
	Std  []float64 `json:"std"`
}

// Restore converts rows of standardized targets or model outputs to the original units, in place.
func (s TargetScaling) Restore(y []float32) {
	for i, v := range y {
		y[i] = float32(RestoreTarget(s, v, i))
	}
}

// RestoreTarget converts the element at index of a row-major matrix of targets.
func RestoreTarget(s TargetScaling, v float32, index int) float64 {
	if s.Std == nil {
		return float64(v)
	}
	index %= len(s.Std)
	return float64(float64(v)*s.Std[index]) + s.Mean[index]
}
