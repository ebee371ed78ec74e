package traced

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() {
	nn.Models.Register("traced", Model{}, "A PyTorch module that the Python package has recorded.")
}

// Model is a network in a program file, with the module's tensor names and initial weights.
type Model struct {
	Path   string   `path:"" required:"" doc:"The program, which the Python package writes to the run directory."`
	Inputs []string `doc:"The names of the data's arrays in the order of the module's inputs, if there are several."`

	readCached func() (modelFile, error) // set by Preload
}

type modelFile struct {
	*Program
	hash string
}

func (m Model) read() (modelFile, error) {
	if m.readCached != nil {
		return m.readCached()
	}
	switch info, err := os.Stat(m.Path); {
	case err != nil:
		return modelFile{}, errors.Unwrap(err)
	case !info.Mode().IsRegular() || info.Size() > maxFileBytes:
		return modelFile{}, errors.New("expected a regular file of less than 2 GiB")
	}
	file, err := os.ReadFile(m.Path)
	if err != nil {
		return modelFile{}, errors.Unwrap(err)
	}
	program, err := Decode(file)
	hash := sha256.Sum256(file)
	return modelFile{program, hex.EncodeToString(hash[:])}, err
}

// Preload implements [nn.FileModel].
func (m Model) Preload() nn.Model {
	m.readCached = sync.OnceValues(m.read)
	return m
}

// Migrate implements [nn.FileModel].
func (m Model) Migrate(func(string) bool) nn.Model { return m }

// ListFiles implements [nn.FileModel].
func (m Model) ListFiles() ([]string, error) { return []string{m.Path}, nil }

// ListInputs returns m.Inputs.
func (m Model) ListInputs() []string { return m.Inputs }

// ReadsTokens reports whether the first input indexes an embedding. [Model.Build] reports an invalid file.
func (m Model) ReadsTokens() bool { return m.DescribeInput().Vocab > 0 }

// DescribeInput returns the shape and the vocabulary size of the first input. [Model.Build] reports an invalid file.
func (m Model) DescribeInput() nn.Input {
	file, err := m.read()
	if err != nil {
		return nn.Input{}
	}
	return nn.Input{Shape: file.Inputs[0].Shape, Vocab: file.findVocabSize()}
}

// findVocabSize returns the number of rows of the table that the first input indexes, or 0.
func (p *Program) findVocabSize() int {
	f := p.Functions[forwardEval]
	if f == nil {
		return 0
	}
	e := &evaluation{subgraph: &subgraph{function: f}}
	for i := range f.Nodes {
		c := call{&f.Nodes[i], e}
		indices, table := c.getProducer("indices"), c.getProducer("weight")
		for indices.Operator == "reshape" || indices.Operator == "permute" {
			indices = indices.getProducer("self")
		}
		if c.Operator == "embedding" && indices.Operator == "input" && indices.Arguments["index"] == 0.0 && len(table.Shape) > 0 {
			return table.Shape[0]
		}
	}
	return 0
}

// Build implements [nn.Model].
func (m Model) Build(t nn.Task) (nn.Network, error) { return m.build(t, (*Program).buildNetwork) }

// BuildOpaque returns the network of a module that PyTorch computes. It only declares tensors and the outputs' shape.
func (m Model) BuildOpaque(t nn.Task) (nn.Network, error) {
	return m.build(t, (*Program).buildOpaqueNetwork)
}

func (m Model) build(t nn.Task, buildNetwork func(*Program, nn.Task) (nn.Network, error)) (net nn.Network, err error) {
	file, err := m.read()
	if err == nil {
		err = m.checkInputs(file.Program, t)
	}
	if err == nil {
		net, err = buildNetwork(file.Program, t)
	}
	if err != nil {
		return net, option.Errorf("path", "%s: %w", m.Path, err)
	}
	net.SourceHash = file.hash
	return net, nil
}

func (m Model) checkInputs(p *Program, t nn.Task) error {
	found := t.Inputs
	if found == nil {
		found = []nn.NamedInput{{Name: "x", Shape: t.Shape}}
	}
	if len(found) != len(p.Inputs) {
		return fmt.Errorf("the module has %d inputs, but the data has %d", len(p.Inputs), len(found))
	}
	for i, input := range found {
		if i > 0 && i < len(m.Inputs) && input.Name != m.Inputs[i] {
			return fmt.Errorf("the module's input %d is %q, but the data's is %q", i, m.Inputs[i], input.Name)
		}
		if expected := p.Inputs[i].Shape; multiply(input.Shape) != multiply(expected) {
			return fmt.Errorf("the module was traced with %s of shape %v, but the data's has %v", input.Name, expected, input.Shape)
		}
	}
	if size := p.findVocabSize(); size > 0 && t.Vocab > size {
		return fmt.Errorf("the embedding has %d rows, but the data has tokens up to %d", size, t.Vocab-1)
	}
	return nil
}
