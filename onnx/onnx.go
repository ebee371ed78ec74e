// Package onnx imports an ONNX file as a trainable model, and exports any model to ONNX.
//
// An import is compiled once into the operations of package graph, so it runs on the same kernels as a built-in model.
// Compilation folds shape arithmetic and removes the batch size that the file was exported with.
package onnx

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// The limits of an import.
const (
	maxBytes     = 1<<31 - 1 // of a file, and separately of its external data
	maxSteps     = 1 << 18   // operations after lowering
	maxConstants = 1 << 26   // total elements of constants, including folded ones
	maxElements  = 1 << 26   // of one value, for one example
	maxTensors   = 1 << 13
	minOpset     = 11
)

func init() {
	nn.Models.Register("onnx", Model{}, "A network imported from an ONNX file, such as a PyTorch export.")
}

// Model is a network in an ONNX file, with the file's tensor names and initial weights.
type Model struct {
	Path    string   `yaml:"onnx" path:"" required:"" doc:"The ONNX file."`
	Head    string   `doc:"The layer where the head starts, such as classifier; by default, the last linear layer."`
	Trained []string `doc:"Tensors to train that the file does not mark as parameters, such as a position embedding."`

	Reinitialize bool `doc:"Sample the initial weights for each seed, from a normal distribution with the mean and variance that each trained tensor has in the file."`

	readCached func() (*modelFile, error) // set by Preload
	isUntied   bool                       // set by Migrate
}

func (m Model) read() (*modelFile, error) {
	if m.readCached != nil {
		return m.readCached()
	}
	return readFile(m.Path)
}

// Preload implements [nn.FileModel].
func (m Model) Preload() nn.Model {
	m.readCached = sync.OnceValues(m.read)
	return m
}

// Migrate implements [nn.FileModel]. The versions without the option reinitialize trained a separate copy of a tied
// tensor for each module, so their checkpoints need those copies.
func (m Model) Migrate(hasKey func(key string) bool) nn.Model {
	if hasKey("reinitialize") {
		return m
	}
	if file, err := m.read(); err == nil {
		table := newInitializerTable(file.Model)
		m.isUntied = table.classify(m) == nil && len(table.references) > 0
	}
	return m
}

// ListFiles implements [nn.FileModel]. The other files are those with external data.
func (m Model) ListFiles() ([]string, error) {
	paths := []string{m.Path}
	file, err := m.read()
	if err != nil {
		return paths, err
	}
	for _, t := range file.Initializers {
		if path := filepath.Join(filepath.Dir(m.Path), t.External["location"]); t.External != nil && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

// ReadsTokens reports whether the network's first input has an integer type. [Model.Build] reports an invalid file.
func (m Model) ReadsTokens() bool {
	file, err := m.read()
	return err == nil && isTokens(file.inputs[0])
}

// ListInputs returns the names of the network's inputs, if it has several. [Model.Build] reports an invalid file.
func (m Model) ListInputs() (names []string) {
	if file, err := m.read(); err == nil && len(file.inputs) > 1 {
		for _, in := range file.inputs {
			names = append(names, in.Name)
		}
	}
	return names
}

// DescribeInput returns the first input's declared shape, and what the nodes that read the input imply: the vocabulary size
// or the channel axis. [Model.Build] reports an invalid file.
func (m Model) DescribeInput() (input nn.Input) {
	file, err := m.read()
	if err != nil {
		return input
	}
	if len(file.inputs[0].Shape) >= 2 {
		input.Shape = slices.Clone(file.inputs[0].Shape[1:])
	}
	for _, n := range file.Nodes {
		switch axis, _ := n.Attrs["axis"].(int); {
		case !slices.Contains(n.Inputs, file.inputs[0].Name):
		case n.Op == "Conv" || n.Op == "ConvTranspose" || n.Op == "BatchNormalization":
			input.ChannelAxis = "first"
		case n.Op == "Gather" && axis == 0:
			for _, table := range file.Initializers {
				if table.Name == n.Inputs[0] && len(table.Shape) > 0 {
					input.Vocab = table.Shape[0]
				}
			}
		}
	}
	return input
}

// Build implements [nn.Model]. The network's Notes summarize the import.
func (m Model) Build(t nn.Task) (net nn.Network, err error) {
	file, err := m.read()
	if err == nil {
		net, err = m.compile(file.Model, t)
		net.SourceHash = file.hash
	}
	if _, hasKey := errors.AsType[*option.Error](err); err != nil && !hasKey {
		err = option.Errorf("onnx", "%s: %w", m.Path, err)
	}
	return net, err
}
