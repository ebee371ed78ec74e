package nn

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

// A Layer is a function of a batch that gets its tensors from p.
type Layer func(p Params, x graph.Value) graph.Value

// A Network is an encoder, which turns examples into features, and a head, which turns features into outputs.
// Both are given the same Params, so they must use different names.
type Network struct {
	Encoder Layer `yaml:"-"`
	Head    Layer `yaml:"-"`

	Warnings   []string `yaml:"-"` // one-line messages for the user
	SourceHash string   `yaml:"-"` // a hash of any files that it was read from, which must not change during a run

	StateDict     StateDict `yaml:"-"` // tied names and constants, which model.init may hold and saved weights do
	TrainingError error     `yaml:"-"` // why it can be evaluated but not trained, if that is so

	// ExtendsTrained declares that model.trained has named additional parameters, and so does not freeze the others.
	ExtendsTrained bool `yaml:"-"`

	// Base holds the immutable tensors that the layers read themselves, such as a pretrained model's under LoRA. They are
	// in no other weights, and so in no message, checkpoint or model file of a run.
	Base     Weights   `yaml:"-"`
	Adapters []Adapter `yaml:"-"` // of layers of Base

	// ClassesLast declares that outputs with positions are [batch, ...positions, classes]. Without it, a shape that
	// also fits [batch, classes, ...positions] is read as that.
	ClassesLast bool `yaml:"-"`

	// Objective, if set, replaces the configured loss, which then only determines the kind of label.
	Objective *Objective `yaml:"-"`
}

// An Objective is a loss that a network defines. Both functions return the mean over a batch.
type Objective struct {
	// OfModel applies the network itself, so it may read weights and intermediate values.
	OfModel func(p Params, x, y graph.Value) graph.Value
	// OfOutputs is the same loss of the network's outputs. It is nil if the loss needs more than them.
	OfOutputs func(outputs, y graph.Value) graph.Value
}

// Forward returns the network's outputs.
func (n Network) Forward(p Params, x graph.Value) graph.Value {
	p.trace.component = Encoder
	features := n.Encoder(p, x)
	p.trace.component = Head
	outputs := n.Head(p, features)
	p.trace.component = NoComponent
	return outputs
}

// CountPasses returns the same network, with an encoder that adds to [Trace.PassCount].
func (n Network) CountPasses() Network {
	encoder := n.Encoder
	n.Encoder = func(p Params, x graph.Value) graph.Value {
		p.trace.passCount++
		return encoder(p, x)
	}
	return n
}

// Build implements [Model], for a network that is already built for its task.
func (n Network) Build(Task) (Network, error) { return n, nil }

// A Model builds a network for a task. Its exported fields are its options.
//
// A model whose inputs are tokens also has the method ReadsTokens() bool.
type Model interface {
	Build(Task) (Network, error)
}

// Models is the registry of models that an experiment file can name.
var Models = option.NewRegistry[Model]("model")

// ReadsTokens reports whether m's inputs are tokens.
func ReadsTokens(m Model) bool {
	r, ok := m.(interface{ ReadsTokens() bool })
	return ok && r.ReadsTokens()
}

// An Input is what a model declares about its input. A zero field declares nothing.
type Input struct {
	Shape       []int  // of one example, with 0 for a dynamic axis
	ChannelAxis string // "first" or "last"
	Vocab       int    // the vocabulary size
}

// DescribeInput returns the result of m's optional method DescribeInput() Input.
func DescribeInput(m Model) Input {
	if d, ok := m.(interface{ DescribeInput() Input }); ok {
		return d.DescribeInput()
	}
	return Input{}
}

// ListInputs returns the result of m's optional method ListInputs() []string: the names of its inputs, in order. The
// first is fed by the data's x, whatever its name, and each other by the array of its name. A model without the
// method has one input.
func ListInputs(m Model) []string {
	if l, ok := m.(interface{ ListInputs() []string }); ok {
		return l.ListInputs()
	}
	return nil
}

// A FileModel is a [Model] that is stored in files.
type FileModel interface {
	Model
	// ListFiles returns the path of the main file, then those of the files that it refers to. After an error, it
	// still returns the first.
	ListFiles() ([]string, error)
	// Preload returns the same model, which reads its files at most once.
	Preload() Model
	// Migrate returns the model as the version that wrote a run directory built it. hasKey reports whether that run's
	// configuration has one of the model's options.
	Migrate(hasKey func(key string) bool) Model
}

// ListFiles returns the files of a [FileModel], and nil for any other model.
func ListFiles(m Model) ([]string, error) {
	if f, ok := m.(FileModel); ok {
		return f.ListFiles()
	}
	return nil, nil
}
