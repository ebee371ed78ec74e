// Package dataset defines examples, clients and datasets in memory. It imports no file reader, so neither does the
// simulator. Package data loads datasets, and exports these types under the same names.
package dataset

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// A Set is an immutable list of examples. Its methods may be called from several goroutines.
type Set interface {
	Len() int
	// Read writes the given rows, in that order, to x and y, which hold exactly len(rows) examples.
	// Class labels and tokens are integers from 0. A sequence is padded at its end with -1.
	Read(rows []int, x, y []float32)
}

// Split names one of a client's three sets.
type Split int

// The splits of a client.
const (
	Train Split = iota
	Validation
	Test
)

func (s Split) String() string { return [...]string{"train", "validation", "test"}[s] }

// A Client is one participant's data. A nil Set is empty.
type Client struct {
	ID    string
	Group string // optional, such as the play of a Shakespeare role

	Train, Validation, Test Set
}

// Split returns one of the client's sets, never nil.
func (c Client) Split(s Split) Set {
	if set := [...]Set{c.Train, c.Validation, c.Test}[s]; set != nil {
		return set
	}
	return Dense{}
}

// A Population lists clients in id order. ID and Size are cheap; Client may generate data.
type Population interface {
	Len() int
	ID(i int) string
	Size(i int, s Split) int
	Client(i int) Client
}

// Clients is a [Population] held in memory.
type Clients []Client

// Len implements [Population].
func (c Clients) Len() int { return len(c) }

// ID implements [Population].
func (c Clients) ID(i int) string { return c[i].ID }

// Size implements [Population].
func (c Clients) Size(i int, s Split) int { return c[i].Split(s).Len() }

// Client implements [Population].
func (c Clients) Client(i int) Client { return c[i] }

// A Schema describes every example of a dataset.
type Schema struct {
	Shape   []int    // of one input
	Targets int      // values in one label: 1 for a class, more for multi-output regression or multi-label classification
	Classes int      // 0 when labels are not classes
	Labels  []string // the original label of each class; nil when they are 0, 1, 2, ...
	Vocab   int      // the number of distinct tokens; 0 when inputs are not tokens

	// Inputs lists the named inputs of an example that has several, and is nil otherwise. The example is one row of x:
	// the inputs, flattened and concatenated. Shape is then the width of that row.
	Inputs []Input
	// LabelShape is the shape of a label that has a value for each pixel, voxel or token, and is nil otherwise.
	// Targets is its product.
	LabelShape []int

	PositiveLabel string        // of two classes, if data.positive_label chose it
	TargetScaling TargetScaling // of regression targets
}

// An Input is one of an example's named inputs.
type Input struct {
	Name      string `json:"name"`
	Shape     []int  `json:"shape"`
	IsInteger bool   `json:"is_integer,omitempty"`
}

// IgnoredLabel marks a position that has no label. Losses and metrics skip it.
const IgnoredLabel = -100

// PositiveClass returns the positive one of two classes: that of PositiveLabel, or else the second of the labels 0/1,
// -1/1, no/yes or false/true, in any order and letter case. It reports false for other labels.
func (s Schema) PositiveClass() (class int, ok bool) {
	for class := range 2 {
		pair := strings.ToLower(CanonicalName(s.Label(1-class)) + " " + CanonicalName(s.Label(class)))
		if s.Label(class) == s.PositiveLabel || s.PositiveLabel == "" && slices.Contains([]string{"0 1", "-1 1", "no yes", "false true"}, pair) {
			return class, true
		}
	}
	return 1, false
}

// Width returns the number of elements in one input.
func (s Schema) Width() int { return CountElements(s.Shape) }

// SetInputs sets Inputs, and Shape to their total width.
func (s *Schema) SetInputs(inputs []Input) {
	s.Inputs, s.Shape = inputs, []int{0}
	for _, input := range inputs {
		s.Shape[0] += CountElements(input.Shape)
	}
}

// CountElements returns the product of the lengths in shape.
func CountElements(shape []int) int {
	count := 1
	for _, length := range shape {
		count *= length
	}
	return count
}

// Label returns the original label of a class.
func (s Schema) Label(class int) string {
	if class < len(s.Labels) {
		return s.Labels[class]
	}
	return strconv.Itoa(class)
}

// A Dataset is what a simulation trains and evaluates on.
type Dataset struct {
	Schema
	Clients Population
	Central Set    // the server's test set, or nil
	Recipe  Recipe // the preprocessing that produced these examples from files
	Origin  string // the path of the first training file, for error messages; empty for a dataset built in Go

	// Augment, if not nil, returns a randomly augmented view of a training set, for one goroutine to read.
	Augment func(Set, *rand.Rand) Set

	defaults Defaults
}

// Defaults are the values that loading chose for the options whose defaults depend on the data.
type Defaults struct {
	Format, Folders, Label, Missing, Scale string

	TestFraction *float64
	Stratify     *bool
	Vocabulary   int
}

// DefaultsOf returns the defaults of d, to read or to set. It is a function so that package data does not export it.
func DefaultsOf(d *Dataset) *Defaults { return &d.defaults }

// ParseNumber returns the value of a name that is a finite number.
func ParseNumber(name string) (float64, bool) {
	if name == "" || !strings.ContainsAny(name[:1], "+-.0123456789") || strings.ContainsAny(name, "xX_") {
		return 0, false
	}
	v, err := strconv.ParseFloat(name, 64)
	return v, err == nil && !math.IsInf(v, 0)
}

// FormatNumber returns the canonical name of a number.
func FormatNumber(v float64) string { return strconv.FormatFloat(v+0, 'f', -1, 64) } // -0 + 0 is 0

// CanonicalName maps equal numbers, such as 1, 1.0 and +1, to one string, and leaves other names unchanged.
func CanonicalName(name string) string {
	if v, ok := ParseNumber(name); ok && math.Abs(v) < 1<<53 {
		return FormatNumber(v)
	}
	return name
}

// IndexNames returns the names "0", "1", ... of n classes, or nil for none.
func IndexNames(n int) []string {
	var names []string
	for i := range n {
		names = append(names, strconv.Itoa(i))
	}
	return names
}
