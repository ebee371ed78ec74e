// Package traced imports the programs that the Python package records from a PyTorch module or loss.
//
// A program is a safetensors file. The bytes of its tensor "header" are JSON, which lists ATen operators with a
// symbolic batch size. Its other tensors are initial weights, "state/0/NAME", and constants, "constant/NAME".
package traced

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
)

const formatVersion = 1

// The limits of a program.
const (
	maxFileBytes   = 1<<31 - 1
	maxHeaderBytes = 1 << 26
	maxNodes       = 1 << 18 // of one function
	maxTensors     = 1 << 13
	maxElements    = 1 << 30 // of one value, for one example
)

// The names of a program's functions.
const (
	forwardTrain = "forward/train"
	forwardEval  = "forward/eval"
	lossTrain    = "loss/train"
	lossEval     = "loss/eval"
)

// An UnsupportedError reports a valid program that the engine cannot run as PyTorch does.
type UnsupportedError struct{ Operation, Reason string }

func (e *UnsupportedError) Error() string { return "cannot trace " + e.Operation + ": " + e.Reason }

// A Program is a decoded module, loss or both. It is immutable.
type Program struct {
	header
	values map[string]safetensors.Tensor
	specs  map[string]*nn.Spec
}

type header struct {
	Inputs []struct {
		Shape     []int // of one example
		IsInteger bool  `json:"is_integer"`
	}
	Tensors []struct {
		Name, Role string
		Shape      []int
		Aliases    []string // its further names in the state_dict
	}
	Functions map[string]*function
	Head      string        // the name of a submodule; empty for the default
	Opaque    *opaqueModule // instead of functions

	// The arguments of a loss.
	FrozenCount     int   `json:"frozen_count"`
	ArgumentLengths []int `json:"argument_lengths"`
}

// A function is one recorded call.
type function struct {
	Nodes   []node
	Output  reference
	Updates map[string]reference // the next value of each buffer that the call changes
	Logits  *reference           // in a loss, the network's outputs

	topology operator.Topology
}

type reference struct{ Node int }

// A node is one operator. Its arguments have the names of its ATen schema; see [call] for their types.
type node struct {
	Operator  string
	Arguments map[string]any
	Shape     []int  // of the result, where -k is k times the batch size
	Type      string // of the result: float, int or bool
}

// roles omits "constant", the role of a buffer that no function changes.
var roles = map[string]nn.Role{"trained": nn.Trained, "frozen": nn.Frozen, "buffer": nn.Buffer, "counter": nn.Counter}

// Decode validates a program. An operator that the engine lacks gives an [*UnsupportedError].
func Decode(file []byte) (*Program, error) {
	p := &Program{specs: map[string]*nn.Spec{}}
	var err error
	if p.values, err = decodeFile(file, &p.header); err != nil {
		return nil, err
	}
	if len(p.Inputs) == 0 || len(p.Inputs) > maxTensors || len(p.Tensors) > maxTensors {
		return nil, fmt.Errorf("it has %d inputs and %d tensors; expected an input, and at most %d of each", len(p.Inputs), len(p.Tensors), maxTensors)
	}
	for _, input := range p.Inputs {
		err = cmp.Or(err, checkShape("an input", append([]int{graph.Batch}, input.Shape...)))
	}
	for _, t := range p.Tensors {
		if role, ok := roles[t.Role]; ok {
			p.specs[t.Name] = &nn.Spec{Name: t.Name, Shape: t.Shape, Role: role}
		} else if t.Role != "constant" {
			return nil, fmt.Errorf("tensor %q has the unknown role %q", t.Name, t.Role)
		}
		err = cmp.Or(err, checkShape(t.Name, t.Shape))
	}
	functions := map[string]*function{}
	for _, name := range []string{forwardTrain, forwardEval, lossTrain, lossEval} {
		if f := p.Functions[name]; f != nil && err == nil {
			functions[name], err = f, p.link(f)
		}
	}
	if err != nil {
		return nil, err
	}
	p.Functions = functions
	return p, nil
}

// decodeFile decodes a file's header into the given struct, and returns its tensors by name.
func decodeFile(file []byte, header any) (map[string]safetensors.Tensor, error) {
	list, err := safetensors.Decode(file)
	if err != nil {
		return nil, err
	}
	tensors := map[string]safetensors.Tensor{}
	for _, t := range list {
		tensors[t.Name] = t
	}
	codes := tensors["header"].Values
	if len(codes) == 0 || len(codes) > maxHeaderBytes {
		return nil, fmt.Errorf("it is not a traced program: its tensor \"header\" has %d bytes; expected 1 to %d", len(codes), maxHeaderBytes)
	}
	delete(tensors, "header")
	text := make([]byte, len(codes))
	for i, code := range codes {
		text[i] = byte(code)
	}
	var format struct{ Version int }
	if err := json.Unmarshal(text, &format); err != nil {
		return nil, fmt.Errorf("header: %w", err)
	}
	if format.Version != formatVersion {
		return nil, fmt.Errorf("it has format version %d, but this build reads version %d", format.Version, formatVersion)
	}
	if err := json.Unmarshal(text, header); err != nil {
		return nil, fmt.Errorf("header: %w", err)
	}
	return tensors, nil
}

func checkShape(name string, shape []int) error {
	size := 1.0
	for _, length := range shape {
		size *= math.Abs(float64(length))
	}
	if len(shape) > ir.MaxRank || size < 1 || size > maxElements {
		return &UnsupportedError{name, fmt.Sprintf("its shape is %v; the limits are %d axes and 1 to %d elements", shape, ir.MaxRank, maxElements)}
	}
	return nil
}

// link validates the references of f, and builds its topology.
func (p *Program) link(f *function) error {
	if len(f.Nodes) > maxNodes {
		return &UnsupportedError{"the module", fmt.Sprintf("it has %d operations; the limit is %d", len(f.Nodes), maxNodes)}
	}
	f.topology = make(operator.Topology, len(f.Nodes))
	isFromWeights := make([]bool, len(f.Nodes))
	for i := range f.Nodes {
		n, v := &f.Nodes[i], &f.topology[i]
		if operators[n.Operator] == nil {
			return &UnsupportedError{n.Operator, "the native engine lacks this operator"}
		}
		if err := checkShape(n.Operator, n.Shape); err != nil {
			return err
		}
		v.Operands = linkArguments(n.Arguments)
		v.IsBatched = n.Operator == "input" || n.Operator == "label"
		v.IsSource = n.Operator == "input" || n.Operator == "uniform" || n.Operator == "normal"
		if name, _ := n.Arguments["name"].(string); n.Operator == "tensor" {
			if v.Weight, isFromWeights[i] = p.specs[name], true; v.Weight == nil {
				return fmt.Errorf("node %d reads the unknown tensor %q", i, name)
			}
		}
		hasWeights := false
		for _, operand := range v.Operands {
			if operand < 0 || operand >= i {
				return fmt.Errorf("node %d reads node %d, which is not an earlier one", i, operand)
			}
			v.IsBatched, hasWeights = v.IsBatched || f.topology[operand].IsBatched, hasWeights || isFromWeights[operand]
		}
		isFromWeights[i] = isFromWeights[i] || hasWeights && !v.IsBatched
		v.IsLinear = hasWeights && v.IsBatched && slices.Contains([]string{"linear", "matmul", "convolution"}, n.Operator)
	}
	results := []reference{f.Output, *cmp.Or(f.Logits, &f.Output)}
	for name, update := range f.Updates {
		if spec := p.specs[name]; spec == nil || spec.Role < nn.Buffer {
			return fmt.Errorf("a function updates %q, which is not a buffer", name)
		}
		results = append(results, update)
	}
	if slices.ContainsFunc(results, func(r reference) bool { return r.Node < 0 || r.Node >= len(f.Nodes) }) {
		return errors.New("a function returns a node that it lacks")
	}
	return nil
}

// Loss traces the loss of a program that was recorded for client.fit, on a training batch. frozen holds its Weights
// arguments, and arguments its tensors and numbers, which must not overlap.
func (p *Program) Loss(params nn.Params, x, y graph.Value, frozen []nn.Params, arguments [][]float32) graph.Value {
	f := p.Functions[lossTrain]
	hasLength := func(values []float32, length int) bool { return len(values) == length }
	if f == nil || len(frozen) != p.FrozenCount || !slices.EqualFunc(arguments, p.ArgumentLengths, hasLength) {
		graph.Failf("Loss", "the program is not a loss with %d frozen models and these %d arguments", len(frozen), len(arguments))
	}
	inputs := inputs{params: params, frozen: frozen, x: x, y: y, arguments: arguments}
	return p.newSubgraph(f, operator.NoCut, f.Output.Node, nil).trace(inputs, graph.Value{}).Reshape()
}
