package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

const exportOpset = 17

// Encode returns an ONNX file that computes forward with the weights w in evaluation mode, for any batch size. Its
// input is "input", of type int64 if the task has tokens, and its output is "output". Further inputs and the
// tensors keep their names.
func Encode(forward nn.Layer, w nn.Weights, t nn.Task, metadata map[string]string) (file []byte, err error) {
	e := &exporter{file: onnxpb.Model{Producer: "starling", Opset: exportOpset, Metadata: metadata}, task: t, weights: w}
	err = recoverTraceError(func() {
		var trace nn.Trace
		out := forward(trace.Params(w, false), trace.Input(t.Shape...))
		trace.Write(make([]float32, countElements(out.Shape()[1:])), out)
		e.program = trace.Program()
		e.results = make([]result, len(e.program.Nodes))
		for id, live := range e.program.Live() {
			if live {
				e.results[id] = e.translate(&e.program.Nodes[id])
			}
		}
		last := e.valueName(e.program.Stores[len(e.program.Stores)-1].Value)
		e.file.Nodes = append(e.file.Nodes, &onnxpb.Node{Op: "Identity", Inputs: []string{last}, Outputs: []string{"output"}})
		e.file.Outputs = []onnxpb.Value{{Name: "output", Type: onnxpb.Float32, Shape: append([]int{0}, out.Shape()[1:]...)}}
	})
	if err != nil {
		return nil, fmt.Errorf("cannot write the model as ONNX: %w", err)
	}
	if file, err = e.file.Encode(); len(file) > maxBytes {
		return nil, errors.New("the model is larger than the 2 GiB that an ONNX file can hold")
	}
	return file, err
}

// An exporter translates a traced program, node by node.
type exporter struct {
	file    onnxpb.Model
	task    nn.Task
	weights nn.Weights
	program *ir.Program
	results []result // by node
}

// A result is a node's value: the named tensor, transposed by permutation unless that is nil. Deferring transposes
// keeps images channels-first, as ONNX requires, from one layer to the next.
type result struct {
	name        string
	permutation []int
}

// moveChannelsLast returns the permutation from [n, c, ...positions] to [n, ...positions, c].
func moveChannelsLast(rank int) []int { return append(slices.Delete(indexRange(rank), 1, 2), 1) }

// transpose returns r with its axes permuted.
func (r result) transpose(permutation []int) result {
	if permutation = slices.Clone(permutation); r.permutation != nil {
		for i, axis := range permutation {
			permutation[i] = r.permutation[axis]
		}
	}
	if slices.IsSorted(permutation) {
		permutation = nil
	}
	return result{r.name, permutation}
}

// valueName returns the name of the tensor that holds a node's value.
func (e *exporter) valueName(id ir.ID) string { return e.permutedName(id, nil) }

// permutedName returns the name of a tensor that equals a node's value after a transpose by permutation.
func (e *exporter) permutedName(id ir.ID, permutation []int) string {
	r := e.results[id]
	if permutation != nil && e.shape(id).Rank > 0 {
		inverse := make([]int, len(permutation))
		for i, axis := range permutation {
			inverse[axis] = i
		}
		r = r.transpose(inverse)
	}
	if r.permutation == nil {
		return r.name
	}
	return e.addNode("Transpose", attrs{"perm": r.permutation}, r.name)
}

func (e *exporter) shape(id ir.ID) ir.Shape { return e.program.Nodes[id].Shape }

type attrs = map[string]any

// addNode appends a node, and returns the name of its output.
func (e *exporter) addNode(op string, a attrs, inputs ...string) string {
	name := fmt.Sprintf("/%s%d", op, len(e.file.Nodes))
	e.file.Nodes = append(e.file.Nodes, &onnxpb.Node{Op: op, Name: name, Inputs: inputs, Outputs: []string{name}, Attrs: a})
	return name
}

func (e *exporter) constant(t *onnxpb.Tensor) string { return e.addNode("Constant", attrs{"value": t}) }
func (e *exporter) ints(values ...int) string        { return e.constant(onnxpb.NewIntTensor(values...)) }
func (e *exporter) scalar(x float32) string          { return e.constant(onnxpb.NewFloatTensor([]float32{x})) }

func (e *exporter) cast(x string, to onnxpb.Type) string {
	return e.addNode("Cast", attrs{"to": int(to)}, x)
}

func (e *exporter) batchSize() string { return e.addNode("Shape", attrs{"end": 1}, "input") }

// shapeVector returns the name of a vector that holds the shape s.
func (e *exporter) shapeVector(s ir.Shape) string {
	if _, batches := s.Count(); batches == 0 {
		return e.ints(s.Ints()...)
	}
	var lengths []string
	for _, d := range s.Ints() {
		if d < 0 {
			lengths = append(lengths, e.addNode("Mul", nil, e.batchSize(), e.ints(-d)))
		} else {
			lengths = append(lengths, e.ints(d))
		}
	}
	return e.addNode("Concat", attrs{"axis": 0}, lengths...)
}

func (e *exporter) reshape(x string, s ir.Shape) string {
	if _, batches := s.Count(); batches > 1 {
		return e.addNode("Reshape", nil, x, e.shapeVector(s))
	}
	dims := s.Ints()
	for i := range dims {
		dims[i] = max(dims[i], -1)
	}
	return e.addNode("Reshape", nil, x, e.ints(dims...))
}

func (e *exporter) slice(x string, axis, from, to int) string {
	return e.addNode("Slice", nil, x, e.ints(from), e.ints(to), e.ints(axis))
}

func (e *exporter) translate(n *ir.Node) result {
	switch {
	case n.Op == ir.Load:
		return e.load(n)
	case n.Op == ir.Moments || n.Op == ir.Rescale:
		return e.translateChannelNorm(n)
	case n.Op == ir.Transpose:
		var permutation []int
		for _, axis := range n.Perm[:n.Shape.Rank] {
			permutation = append(permutation, int(axis))
		}
		return e.results[n.In[0]].transpose(permutation)
	case n.Op.Elementwise():
		return e.elementwise(n)
	case n.Op == ir.Conv || n.Op == ir.ConvInputGrad || n.Op == ir.MaxPool || n.Op == ir.AvgPool:
		return e.window(n)
	case n.Op == ir.Resample:
		return e.resample(n)
	}
	return result{name: e.translateRowMajor(n)}
}

func (e *exporter) load(n *ir.Node) result {
	storage := e.program.Buffers[n.Index]
	i := slices.IndexFunc(e.weights.Tensors(), func(t nn.Tensor) bool { return &t.Data[0] == &storage[0] })
	if i < 0 {
		return result{name: e.constant(onnxpb.NewFloatTensor(storage, n.Shape.Ints()...))}
	}
	w := e.weights.Tensors()[i]
	t := onnxpb.NewFloatTensor(w.Values(), w.Shape...)
	t.Name, e.file.Initializers = w.Name, append(e.file.Initializers, t)
	if len(w.Shape) == 4 {
		return result{w.Name, moveChannelsLast(len(w.Shape))}
	}
	return result{name: w.Name}
}

var operatorNames = map[ir.Op]string{
	ir.Detach: "Identity", ir.ReLU: "Relu", ir.AvgPool: "AveragePool", ir.ConvInputGrad: "ConvTranspose", ir.Sum: "ReduceSum",
}

func getOperatorName(op ir.Op) string { return cmp.Or(operatorNames[op], op.String()) }

func (e *exporter) elementwise(n *ir.Node) result {
	var (
		permutation []int
		in          []string
	)
	if i := slices.IndexFunc(n.Inputs(), func(id ir.ID) bool { return e.shape(id) == n.Shape }); i >= 0 {
		permutation = e.results[n.In[i]].permutation
	}
	for _, id := range n.Inputs() {
		in = append(in, e.permutedName(id, permutation))
	}
	positive := func(x string) string { return e.addNode("Greater", nil, x, e.scalar(0)) }
	switch n.Op {
	case ir.Greater, ir.Equal:
		return result{e.cast(e.addNode(getOperatorName(n.Op), nil, in...), onnxpb.Float32), permutation}
	case ir.Mask:
		return result{e.addNode("Where", nil, positive(in[1]), in[0], e.scalar(0)), permutation}
	case ir.GELU, ir.GELUTanh, ir.SiLU:
		return result{e.activation(n.Op, in[0]), permutation}
	case ir.Where:
		return result{e.addNode("Where", nil, positive(in[0]), in[1], in[2]), permutation}
	}
	return result{e.addNode(getOperatorName(n.Op), nil, in...), permutation}
}

func (e *exporter) window(n *ir.Node) result {
	w, layout, input := n.Window, moveChannelsLast(int(n.Shape.Rank)), e.shape(n.In[0]).Ints()
	rank := len(layout) - 2
	list := func(values [ir.MaxSpatialRank]int32) (ints []int) {
		for _, x := range values[:rank] {
			ints = append(ints, int(x))
		}
		return ints
	}
	pads, outputPadding := list(w.Pad), make([]int, rank)
	for i, length := range n.Shape.Ints()[1 : 1+rank] {
		end := w.PadEnd(i, input[1+i], length)
		if n.Op == ir.ConvInputGrad {
			overhang := w.Overhang(i, length, input[1+i])
			end, outputPadding[i] = max(overhang, 0), max(-overhang, 0)
		}
		pads = append(pads, end)
	}
	a := attrs{"kernel_shape": list(w.Size), "strides": list(w.Stride), "dilations": list(w.Dilation), "pads": pads}
	var in []string
	for _, id := range n.Inputs() {
		in = append(in, e.permutedName(id, layout))
	}
	switch n.Op {
	case ir.Conv:
		a["group"] = int(w.Groups)
	case ir.ConvInputGrad:
		a["group"], a["output_padding"] = int(w.Groups), outputPadding
	case ir.AvgPool:
		a["count_include_pad"] = 1
		delete(a, "dilations")
	}
	return result{e.addNode(getOperatorName(n.Op), a, in...), layout}
}

// resample returns a weighted sum of gathers, one for each column of the node's table.
func (e *exporter) resample(n *ir.Node) result {
	x, axis, length := e.results[n.In[0]], int(n.Axis), int(n.Shape.Dims[n.Axis])
	table := n.ResamplingTable(int(e.shape(n.In[0]).Dims[axis]), length)
	if x.permutation != nil {
		axis = x.permutation[axis]
	}
	terms := make([]string, table.Width)
	for column := range terms {
		indices, weights := make([]int, length), make([]float32, length)
		for i := range length {
			indices[i], weights[i] = table.Indices[i*table.Width+column], table.Weights[i*table.Width+column]
		}
		terms[column] = e.addNode("Gather", attrs{"axis": axis}, x.name, e.ints(indices...))
		if slices.ContainsFunc(weights, func(weight float32) bool { return weight != 1 }) {
			shape := withDim(extendRank(nil, int(n.Shape.Rank)), axis, length)
			terms[column] = e.addNode("Mul", nil, terms[column], e.constant(onnxpb.NewFloatTensor(weights, shape...)))
		}
	}
	return result{e.addNode("Sum", nil, terms...), x.permutation}
}
