// Package data holds a federation's examples and reads them from files.
//
// A [Dataset] is a population of clients, each with up to three splits. A split is a [Set]: anything that can
// write selected rows into a batch, so pixels can stay bytes and synthetic rows need not exist until they are read.
//
// [Load] builds a Dataset from the data section of an experiment file; [FromSlices] makes a Set of Go values.
package data

import "github.com/starling/starling/internal/dataset"

// A Set is an immutable list of examples. Its methods may be called from several goroutines.
//
//	type Set interface {
//		Len() int
//		// Read writes the given rows, in that order, to x and y, which hold exactly len(rows) examples.
//		// Class labels and tokens are integers from 0. A sequence is padded at its end with -1.
//		Read(rows []int, x, y []float32)
//	}
type Set = dataset.Set

// Split identifies one of a client's three sets.
type Split = dataset.Split

// The splits of a client.
const (
	Train      = dataset.Train
	Validation = dataset.Validation
	Test       = dataset.Test
)

// A Client is one participant's data. A nil Set is empty; the method Split(Split) returns a set that is never nil.
//
//	type Client struct {
//		ID    string
//		Group string // optional, such as the play of a Shakespeare role
//
//		Train, Validation, Test Set
//	}
type Client = dataset.Client

// A Population lists clients in id order. ID and Size must be cheap; Client may generate data.
//
//	type Population interface {
//		Len() int
//		ID(i int) string
//		Size(i int, s Split) int
//		Client(i int) Client
//	}
type Population = dataset.Population

// Clients is a []Client that implements [Population].
type Clients = dataset.Clients

// A Schema describes every example of a dataset. Its method Width returns the number of elements in one input, and
// Label(class) the original label of a class.
//
//	type Schema struct {
//		Shape   []int    // of one input
//		Targets int      // values in one label: 1 for a class, more for multi-output or multi-label tasks
//		Classes int      // 0 when labels are not classes
//		Labels  []string // the original label of each class; nil when they are 0, 1, 2, ...
//		Vocab   int      // the number of distinct tokens; 0 when inputs are not tokens
//
//		Inputs     []Input // of an example with several, which is then one row of Shape[0] elements; else nil
//		LabelShape []int   // of a label with a value for each pixel, voxel or token; else nil
//
//		PositiveLabel string        // of two classes, if data.positive_label chose it
//		TargetScaling TargetScaling // of regression targets
//	}
type Schema = dataset.Schema

// An Input is one of an example's named inputs. A row of x holds them all, flattened and concatenated.
//
//	type Input struct {
//		Name      string
//		Shape     []int
//		IsInteger bool
//	}
type Input = dataset.Input

// IgnoredLabel marks a position that has no label. Losses and metrics skip it.
const IgnoredLabel = dataset.IgnoredLabel

// TargetScaling records how regression targets are standardized: sets yield (y − Mean[i])/Std[i] for target i. Its
// zero value leaves targets in their original units. Its method Restore converts targets or outputs back, in place.
type TargetScaling = dataset.TargetScaling

// A Dataset is what a simulation trains and evaluates on.
//
//	type Dataset struct {
//		Schema
//		Clients Population
//		Central Set    // the server's test set, or nil
//		Recipe  Recipe // the preprocessing that produced these examples from files
//		Origin  string // the path of the first training file; empty for a dataset built in Go
//
//		// Augment, if not nil, returns a randomly augmented view of a training set, for one goroutine to read.
//		Augment func(Set, *rand.Rand) Set
//	}
type Dataset = dataset.Dataset

// FromSlices returns a copy of the examples with inputs x and labels y, after validating them against the schema.
// An example has s.Targets values in y. Sequences of tokens may be shorter than s.Shape.
func FromSlices[X, Y ~int | ~int32 | ~int64 | ~uint8 | ~float32 | ~float64](s Schema, x [][]X, y []Y) (Set, error) {
	return dataset.FromSlices(s, x, y)
}

// Slice returns a view of the examples with indices in [from, to).
func Slice(s Set, from, to int) Set { return dataset.Slice(s, from, to) }

// Pick returns a view of the examples in the given rows, in that order. It retains rows.
func Pick(s Set, rows []int) Set { return dataset.Pick(s, rows) }

// Concat returns a view of the examples of all the sets, in order. It skips a nil set.
func Concat(sets ...Set) Set { return dataset.Concat(sets...) }
