package onnx

import (
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

// translateRowMajor translates a node whose operands and result have no deferred transpose.
func (e *exporter) translateRowMajor(n *ir.Node) string {
	a, b, axis, from := n.In[0], n.In[1], int(n.Axis), int(n.From)
	switch n.Op {
	case ir.Input:
		return e.input()
	case ir.Scalar:
		return e.scalar(e.program.Scalars[n.Index])
	case ir.Const:
		return e.scalar(n.Value)
	case ir.BatchSize:
		return e.cast(e.reshape(e.batchSize(), n.Shape), onnxpb.Float32)
	case ir.Iota:
		return e.addNode("Range", nil, e.scalar(0), e.scalar(float32(n.Shape.Dims[0])), e.scalar(1))
	case ir.Reshape:
		return e.reshape(e.valueName(a), n.Shape)
	case ir.Broadcast:
		return e.addNode("Expand", nil, e.valueName(a), e.shapeVector(n.Shape))
	case ir.Slice:
		if op := e.program.Nodes[a].Op; op == ir.LSTM || op == ir.GRU { // the ONNX operator returns only this part of the tape
			return e.valueName(a)
		}
		return e.slice(e.valueName(a), axis, from, from+int(n.Shape.Dims[axis]))
	case ir.Pad:
		return e.pad(e.valueName(a), int(n.Shape.Rank), axis, from, int(n.Shape.Dims[axis]-e.shape(a).Dims[axis])-from)
	case ir.Concat:
		return e.addNode("Concat", attrs{"axis": axis}, e.valueName(a), e.valueName(b))
	case ir.Gather: // the padding token, -1, selects an appended row of zeros
		return e.addNode("Gather", nil, e.pad(e.valueName(a), 2, 0, 0, 1), e.cast(e.valueName(b), onnxpb.Int64))
	case ir.GatherElements:
		x := e.pad(e.valueName(a), int(n.Shape.Rank), axis, 0, 1)
		return e.addNode("GatherElements", attrs{"axis": axis}, x, e.redirectIndices(b, e.shape(a).Dims[axis]))
	case ir.ScatterElements:
		padded := n.Shape
		padded.Dims[axis]++
		zeros := e.addNode("ConstantOfShape", nil, e.shapeVector(padded))
		sums := e.addNode("ScatterElements", attrs{"axis": axis, "reduction": "add"}, zeros, e.redirectIndices(b, n.Shape.Dims[axis]), e.valueName(a))
		return e.slice(sums, axis, 0, int(n.Shape.Dims[axis]))
	case ir.PrefixSum:
		return e.addNode("CumSum", nil, e.valueName(a), e.cast(e.scalar(float32(axis)), onnxpb.Int64))
	case ir.Sum:
		return e.addNode(getOperatorName(n.Op), nil, e.valueName(a), e.ints(listAxes(n.Axes)...))
	case ir.ReduceMax:
		return e.addNode(getOperatorName(n.Op), attrs{"axes": listAxes(n.Axes)}, e.valueName(a))
	case ir.LogSoftmax:
		return e.addNode(getOperatorName(n.Op), nil, e.valueName(a))
	case ir.LayerNorm, ir.RMSNorm:
		return e.norm(n)
	case ir.Attention:
		return e.attention(n)
	case ir.MatMul:
		return e.addNode("MatMul", nil, e.matMulOperand(a, n.Transposed&ir.TransposeA != 0), e.matMulOperand(b, n.Transposed&ir.TransposeB != 0))
	case ir.LSTM, ir.GRU:
		return e.recurrent(n)
	}
	failf("it uses the unsupported operation %v in evaluation", n.Op)
	return ""
}

// input declares the file's inputs, and returns them as the network reads them: flattened and concatenated if there are several.
func (e *exporter) input() string {
	if e.task.Inputs == nil {
		return e.declareInput(nn.NamedInput{Name: "input", Shape: e.task.Shape, IsInteger: e.task.Vocab > 0})
	}
	columns := make([]string, len(e.task.Inputs))
	for i, in := range e.task.Inputs {
		if i == 0 {
			in.Name, in.IsInteger = "input", e.task.Vocab > 0
		}
		columns[i] = e.addNode("Flatten", nil, e.declareInput(in))
	}
	return e.addNode("Concat", attrs{"axis": 1}, columns...)
}

// declareInput adds an input to the file, and returns it as float32.
func (e *exporter) declareInput(in nn.NamedInput) string {
	declared, name := onnxpb.Value{Name: in.Name, Type: onnxpb.Float32, Shape: append([]int{0}, in.Shape...)}, in.Name
	if in.IsInteger {
		declared.Type, name = onnxpb.Int64, e.cast(in.Name, onnxpb.Float32)
	}
	e.file.Inputs = append(e.file.Inputs, declared)
	return name
}

// redirectIndices returns a node's value as indices into an axis, with those out of range replaced by its length.
func (e *exporter) redirectIndices(id ir.ID, length int32) string {
	if length < 0 {
		failf("it gathers or scatters along the batch axis")
	}
	indices, end := e.valueName(id), e.scalar(float32(length))
	isNegative := e.addNode("Less", nil, indices, e.scalar(0))
	return e.cast(e.addNode("Where", nil, isNegative, end, e.addNode("Min", nil, indices, end)), onnxpb.Int64)
}

func (e *exporter) pad(x string, rank, axis, before, after int) string {
	pads := make([]int, 2*rank)
	pads[axis], pads[rank+axis] = before, after
	return e.addNode("Pad", nil, x, e.ints(pads...))
}

func listAxes(set ir.Axes) (axes []int) {
	for axis := range ir.MaxRank {
		if set.Has(axis) {
			axes = append(axes, axis)
		}
	}
	return axes
}

// matMulOperand returns an operand of a matrix multiplication, with its last two axes swapped if isTransposed is set.
func (e *exporter) matMulOperand(id ir.ID, isTransposed bool) string {
	permutation := indexRange(int(e.shape(id).Rank))
	if last := len(permutation) - 1; isTransposed {
		permutation[last-1], permutation[last] = last, last-1
	}
	return e.permutedName(id, permutation)
}

// recurrent returns the hidden states of an LSTM or a GRU.
func (e *exporter) recurrent(n *ir.Node) string {
	op, h := n.Op.String(), int(e.shape(n.In[1]).Dims[1])
	reordered := func(t string) string {
		parts := make([]string, len(cellTypes[op].gates))
		for gate, onnxIndex := range cellTypes[op].gates {
			parts[onnxIndex] = e.slice(t, 0, gate*h, (gate+1)*h)
		}
		return e.addNode("Unsqueeze", nil, e.addNode("Concat", attrs{"axis": 0}, parts...), e.ints(0))
	}
	width, a := len(cellTypes[op].gates)*h, attrs{"hidden_size": h}
	x, wIn, bIn := e.splitProjection(n.In[0])
	b := e.addNode("ConstantOfShape", nil, e.ints(width))
	if n.Op == ir.GRU {
		a["linear_before_reset"], b = 1, e.pad(e.valueName(n.In[2]), 1, 0, 2*h, 0)
	}
	swap := attrs{"perm": []int{1, 0, 2}}
	biases := e.addNode("Concat", attrs{"axis": 1}, reordered(bIn), reordered(b))
	y := e.addNode(op, a, e.addNode("Transpose", swap, x), reordered(wIn), reordered(e.valueName(n.In[1])), biases)
	return e.addNode("Transpose", swap, e.addNode("Squeeze", nil, y, e.ints(1)))
}

// splitProjection decomposes the input of a recurrence into x·wᵀ + b, because ONNX's operators compute that projection
// themselves. If the input has another form, w is the identity.
func (e *exporter) splitProjection(id ir.ID) (x, w, b string) {
	nodes, s := e.program.Nodes, e.shape(id)
	width := int(s.Dims[2])
	sum, biases := nodes[id], []string{e.addNode("ConstantOfShape", nil, e.ints(width))}
	for ; sum.Op == ir.Add && e.shape(sum.In[1]) == ir.ShapeOf(1, 1, width); sum = nodes[sum.In[0]] {
		biases = append(biases, e.reshape(e.valueName(sum.In[1]), ir.ShapeOf(width)))
	}
	product := nodes[sum.In[0]]
	if sum.Op != ir.Reshape || product.Op != ir.MatMul || product.Transposed != ir.TransposeB || product.Shape != ir.ShapeOf(int(s.Dims[0]*s.Dims[1]), width) {
		return e.valueName(id), e.addNode("EyeLike", nil, e.addNode("ConstantOfShape", nil, e.ints(width, width))), biases[0]
	}
	s.Dims[2] = e.shape(product.In[0]).Dims[1]
	return e.reshape(e.valueName(product.In[0]), s), e.valueName(product.In[1]), e.addNode("Sum", nil, biases...)
}
