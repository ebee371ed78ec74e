package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

// A compiler lowers a file's nodes to steps. It traces each step as it emits it, which infers shapes and detects
// mismatches. It reports an error by panicking with a [*graph.Error].
type compiler struct {
	*initializerTable
	task              nn.Task
	params            nn.Params
	batchSize         int    // the file's batch size
	input             *value // the first
	values            map[string]*value
	types             map[string]onnxpb.Type
	isToken           map[string]bool // holds elements of the input, where -1 is padding
	steps             []step
	remainingElements int                  // elements that constants may still allocate
	fusedSteps        map[*value]fusedStep // by hidden state

	batchNormCount, dropoutCount int
	removedActivation            string // the operator of the final activation, if it was removed
	isClassAxisLast              bool
}

// operators maps each supported operator to its lowering function, which returns the node's first output.
var operators = map[string]func(n node) *value{}

func (m Model) compile(file *onnxpb.Model, t nn.Task) (net nn.Network, err error) {
	if file.Opset < minOpset {
		return net, fmt.Errorf("it has opset %d; export it with opset_version=%d or later", file.Opset, minOpset)
	}
	inputs, err := findInputs(file)
	if err != nil {
		return net, err
	}
	c := &compiler{initializerTable: newInitializerTable(file), task: t, values: map[string]*value{}, fusedSteps: map[*value]fusedStep{}, remainingElements: maxConstants}
	c.types, c.isToken = map[string]onnxpb.Type{}, map[string]bool{}
	c.removeRestriding()
	c.pruneNodes()
	if err := cmp.Or(c.checkOperators(), c.classify(m), c.checkBatchNorms()); err != nil {
		return net, err
	}
	for _, w := range c.weights {
		w.init = w.buildInit(m.Reinitialize)
	}
	var output *value
	err = recoverTraceError(func() {
		nn.Declare(nn.Weights{}, t.Shape, func(nn.Tensor, nn.Init) {}, func(p nn.Params, x graph.Value) {
			c.params = p
			c.bindInputs(inputs, x)
			for _, n := range c.Nodes {
				c.lowerNode(n)
			}
			output = c.bindOutput(c.value(file.Outputs[0].Name))
		})
	})
	if err != nil {
		return net, err
	}
	return c.buildNetwork(m, output.step)
}

// recoverTraceError calls f, and converts a [*graph.Error] panic to an error.
func recoverTraceError(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *graph.Error:
			err = errors.New(r.Msg)
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

func failf(format string, args ...any) { graph.Failf("ONNX", format, args...) }

// pruneNodes removes the nodes that the first output does not depend on.
func (c *compiler) pruneNodes() {
	needed := map[string]bool{c.Outputs[0].Name: true}
	var live []*onnxpb.Node
	for _, n := range slices.Backward(c.Nodes) {
		if slices.ContainsFunc(n.Outputs, func(name string) bool { return name != "" && needed[name] }) {
			live = append(live, n)
			for _, name := range n.Inputs {
				needed[name] = true
			}
		}
	}
	slices.Reverse(live)
	c.Nodes = live
}

func (c *compiler) checkOperators() error {
	var unsupported []string
	isListed := map[string]bool{}
	for _, n := range c.Nodes {
		if operators[n.Op] == nil && !isListed[n.Op] {
			unsupported, isListed[n.Op] = append(unsupported, fmt.Sprintf("%q in %s", n.Op, describeNode(n))), true
		}
	}
	if slices.Sort(unsupported); unsupported != nil {
		return fmt.Errorf("unsupported operator %s; docs/how-to/models.md lists the supported ones", formatNames(unsupported))
	}
	return nil
}

func getNodeName(n *onnxpb.Node) string { return cmp.Or(n.Name, n.Outputs[0]) }

func (c *compiler) lowerNode(n *onnxpb.Node) {
	err := recoverTraceError(func() {
		current := node{c, n}
		var v *value
		if slot := current.findUniformInput(); slot >= 0 {
			v = current.lowerMask(slot)
		} else {
			v = operators[n.Op](current)
		}
		elementType := current.inferType(v)
		if v = current.applyType(v, elementType); v.node == nil {
			v.node = n
			v = c.fuse(v)
			v.node = cmp.Or(v.node, n)
		}
		c.values[n.Outputs[0]] = v
		c.trackTokens(n)
		for _, name := range n.Outputs {
			c.types[name] = elementType
			if y := c.values[name]; c.detached[n] && y != nil && !y.isConstant() && !y.isInteger {
				c.values[name] = c.apply(y, graph.Value.Detach)
			}
		}
	})
	if err != nil {
		failf("%s in %s: %v", n.Op, describeNode(n), err)
	}
}

// value returns the value with the given name. It decodes an initializer on first use.
func (c *compiler) value(name string) *value {
	switch w, t := c.weights[name], c.stored[name]; {
	case c.values[name] != nil:
	case c.references[name] != "":
		c.values[name] = c.apply(c.value(c.references[name]), func(x graph.Value) graph.Value { return x })
	case w != nil:
		c.values[name] = c.emit(batchAxis{}, w.declare)
		s := &c.steps[c.values[name].step]
		s.weight, s.Weight = w, &w.Spec
	case t != nil:
		c.values[name] = c.decodeConstant(t)
	default:
		failf("no supported node computes %q", name)
	}
	return c.values[name]
}

func (w *weight) declare(p nn.Params, _ []graph.Value) graph.Value {
	return p.Declare(w.Name, w.Role, w.init, w.Shape...)
}

// A node is a file's node that is being lowered.
type node struct {
	*compiler
	proto *onnxpb.Node
}

// hasInput reports whether an optional input is given.
func (n node) hasInput(i int) bool { return i < len(n.proto.Inputs) && n.proto.Inputs[i] != "" }

func (n node) in(i int) *value {
	if !n.hasInput(i) {
		failf("input %d is missing", i)
	}
	v := n.value(n.proto.Inputs[i])
	if (v.items != nil) != (n.proto.Op == "SequenceAt" && i == 0) {
		failf("input %d must be a sequence for SequenceAt, and a tensor otherwise", i)
	}
	return v
}

// inputs returns all inputs, and requires at least one.
func (n node) inputs() []*value {
	values := []*value{n.in(0)}
	for i := range n.proto.Inputs[1:] {
		values = append(values, n.in(i+1))
	}
	return values
}

// attr returns an attribute of n, or the default.
func attr[T any](n node, name string, def T) T {
	given, ok := n.proto.Attrs[name]
	if !ok {
		return def
	}
	v, ok := given.(T)
	if !ok {
		failf("attribute %s has the wrong type", name)
	}
	return v
}

// requireAttr rejects an attribute that differs from its default, which is the only supported value.
func requireAttr[T comparable](n node, name string, only T) {
	if v := attr(n, name, only); v != only {
		failf("%s is %v, but only %v is supported", name, v, only)
	}
}

// intList returns integers that newer opsets pass as input i, and older ones as the named attribute.
func (n node) intList(i int, name string) []int {
	if n.hasInput(i) {
		return n.in(i).ints()
	}
	return attr[[]int](n, name, nil)
}

// scalarInput returns the optional input i, which must be a constant scalar.
func (n node) scalarInput(i int, def float64) float64 {
	if !n.hasInput(i) {
		return def
	}
	if len(n.in(i).data) != 1 {
		failf("input %d must be a constant scalar", i)
	}
	return n.in(i).data[0]
}
