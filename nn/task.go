package nn

import "github.com/starling/starling/graph"

// A Task is what the dataset and the loss require of a model.
type Task struct {
	Shape  []int        // of one example; with several inputs, their total element count
	Inputs []NamedInput // nil for a single input
	Vocab  int          // the vocabulary size; 0 when inputs are not tokens

	// Outputs is the number of classes if the labels are classes, and otherwise the number of outputs of one example.
	Outputs int
	Target  Target

	// LabelShape is the shape of one example's label if it has positions, such as pixels or tokens, and otherwise nil.
	// For classes, the outputs are then [batch, classes, ...LabelShape] or [batch, ...LabelShape, classes]. For other
	// labels they are [batch, ...LabelShape], with or without axes of length 1.
	LabelShape []int
}

// A NamedInput is one of the several inputs of an example.
type NamedInput struct {
	Name      string
	Shape     []int // of one example; empty for a scalar
	IsInteger bool
}

// SplitInputs returns the value of each of t.Inputs, [batch, ...shape], from a batch x in which they are flattened and
// concatenated. With a single input it returns only x.
func (t Task) SplitInputs(x graph.Value) []graph.Value {
	if t.Inputs == nil {
		return []graph.Value{x}
	}
	values, from := make([]graph.Value, len(t.Inputs)), 0
	for i, input := range t.Inputs {
		to := from + countElements(input.Shape)
		values[i], from = x.Slice(1, from, to).Reshape(append([]int{x.Dim(0)}, input.Shape...)...), to
	}
	return values
}

// WithHead returns the usual network for the task: encoder, with its tensors under "encoder", and then one
// linear layer, "head".
func (t Task) WithHead(encoder Layer) Network {
	return Network{
		Encoder: func(p Params, x graph.Value) graph.Value { return encoder(p.In("encoder"), x) },
		Head:    func(p Params, z graph.Value) graph.Value { return Linear(p.In("head"), z, t.Outputs) },
	}
}
