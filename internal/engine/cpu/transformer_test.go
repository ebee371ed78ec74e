package cpu

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
)

func (t *testCase) randomBuffer(shape ...int) graph.Value {
	return t.Read(t.fill(t.normal, shape...), shape...)
}

// outputWithGradients outputs y, and the gradients of a random weighting of y. Each also gets an offset, since the
// tolerance is relative and some gradients are 0 but for rounding.
func (t *testCase) outputWithGradients(y graph.Value, operands ...graph.Value) {
	t.output(y)
	for _, gradient := range graph.Grad(y.Mul(t.input(t.normal, y.Shape()[1:]...)).Sum(), operands...) {
		t.output(gradient.Shift(1))
	}
}

// splitHeads converts [batch, positions, heads·d] to [batch, heads, positions, d].
func splitHeads(x graph.Value, headCount int) graph.Value {
	return x.Reshape(graph.Batch, x.Dim(1), headCount, x.Dim(2)/headCount).Transpose(0, 2, 1, 3)
}

func mergeHeads(x graph.Value) graph.Value {
	return x.Transpose(0, 2, 1, 3).Reshape(graph.Batch, x.Dim(2), x.Dim(1)*x.Dim(3))
}

func TestAttentionMatchesTheOracle(t *testing.T) {
	kerneltest.ForEachSet(t, func(t *testing.T) {
		for seed := range uint64(60) {
			c := newTestCase(1+int(seed%2), seed)
			c.isSampling = true
			upTo := func(n int) int { return 1 + c.random.IntN(n) }
			groupCount, groupSize, depth, valueDepth, keyCount, queryCount := upTo(2), upTo(2), upTo(20), upTo(20), upTo(20), upTo(20)
			if seed%10 == 0 { // several blocks
				groupCount, keyCount, queryCount = 1, 60+upTo(40), 60+upTo(40)
			}
			headCount := groupCount * groupSize
			widths := []int{headCount * depth, groupCount * depth, groupCount * valueDepth}
			var operands []graph.Value
			var q, k, v graph.Value
			if upTo(2) == 1 {
				queryCount = keyCount
				packed := c.input(c.normal, keyCount, widths[0]+widths[1]+widths[2])
				q, k, v = packed.Slice(2, 0, widths[0]), packed.Slice(2, widths[0], widths[0]+widths[1]), packed.Slice(2, widths[0]+widths[1], packed.Dim(2))
				operands = append(operands, packed)
			} else {
				q, k, v = c.input(c.normal, queryCount, widths[0]), c.input(c.normal, keyCount, widths[1]), c.input(c.normal, keyCount, widths[2])
				operands = append(operands, []graph.Value{q, k, v}[upTo(3)-1:]...)
			}
			options := graph.AttentionOptions{Causal: upTo(2) == 1, Dropout: 0.25 * float64(upTo(2)-1)}
			orOne := func(n int) int { return []int{1, n}[upTo(2)-1] }
			if upTo(2) == 1 {
				options.Bias = c.randomBuffer(orOne(headCount), orOne(queryCount), keyCount)
				operands = append(operands, options.Bias)
			}
			if upTo(2) == 1 {
				options.Mask = c.input(c.normal, 1, orOne(queryCount), orOne(keyCount))
			}
			y := mergeHeads(graph.Attention(splitHeads(q, headCount), splitHeads(k, groupCount), splitHeads(v, groupCount), options))
			if row := upTo(queryCount) - 1; upTo(3) == 1 {
				y = y.Slice(1, row, row+1)
			}
			t.Log("seed", seed)
			c.outputWithGradients(y, operands...)
			c.check(t, 1, 2e-5)
		}
	})
}

func TestNormsAndActivationsMatchTheOracle(t *testing.T) {
	kerneltest.ForEachSet(t, func(t *testing.T) {
		for i, shape := range [][]int{{1, 1}, {1, 5}, {3, 16}, {7, 37}, {300, 3}} {
			c := newTestCase(1+i%2, uint64(i))
			c.isSampling = true
			x, weight, bias := c.input(c.normal, shape...), c.randomBuffer(shape[1]), c.randomBuffer(shape[1])
			c.outputWithGradients(x.Shift(10).LayerNorm(weight, bias, 0.01).Add(x), x, weight, bias)
			c.outputWithGradients(x.RMSNorm(weight, 0.01).Dropout(0.3), x, weight)
			c.output(x.LayerNorm(graph.Value{}, graph.Value{}, 0.1))
			c.output(x.LayerNorm(weight, bias, 0.2))
			for _, activate := range []func(graph.Value) graph.Value{graph.Value.GELU, graph.Value.GELUTanh, graph.Value.SiLU, graph.Value.Sin} {
				c.outputWithGradients(activate(x.Scale(3)).Add(x.Floor()), x)
			}
			c.check(t, 1, 1e-5)
		}
	})
}

// traceBlock traces a transformer block with a packed projection, and returns its output and parameters.
func (t *testCase) traceBlock(x graph.Value, isSequenceFirst bool) (y graph.Value, parameters []graph.Value) {
	positions, width := x.Dim(1), x.Dim(2)
	parameter := func(shape ...int) graph.Value {
		parameters = append(parameters, t.Read(t.fill(func() float32 { return t.normal() / 2 }, shape...), shape...))
		return parameters[len(parameters)-1]
	}
	linear := func(x graph.Value, n int) graph.Value {
		return x.MatMul(parameter(n, x.Dim(-1)).Transpose()).Add(parameter(n))
	}
	norm := func(x graph.Value) graph.Value { return x.LayerNorm(parameter(width), parameter(width), 1e-5) }

	var heads [3]graph.Value
	if isSequenceFirst { // the reshapes and transposes of nn.MultiheadAttention
		packed := linear(norm(x).Transpose(1, 0, 2), 3*width).Reshape(positions, graph.Batch, 3, width).Transpose(2, 0, 1, 3)
		for i := range heads {
			heads[i] = packed.Slice(0, i, i+1).Reshape(positions, graph.Batch, 2, width/2).Transpose(1, 2, 0, 3)
		}
		y = graph.Attention(heads[0], heads[1], heads[2], graph.AttentionOptions{}).Transpose(2, 0, 1, 3).Reshape(positions*graph.Batch, width)
		y = linear(y, width).Reshape(positions, graph.Batch, width).Transpose(1, 0, 2)
	} else {
		packed := linear(norm(x), 3*width)
		for i := range heads {
			heads[i] = splitHeads(packed.Slice(2, i*width, (i+1)*width), 2)
		}
		y = linear(mergeHeads(graph.Attention(heads[0], heads[1], heads[2], graph.AttentionOptions{})), width)
	}
	x = x.Add(y)
	return x.Add(linear(linear(norm(x), 2*width).GELU(), width).Dropout(0.1)), parameters
}

func TestClassifierComputesOnlyTheTokenThatItReads(t *testing.T) {
	const batch, positions, width = 3, 7, 8
	for _, isSequenceFirst := range []bool{false, true} {
		c := newTestCase(batch, 1)
		c.isSampling = true
		y, parameters := c.traceBlock(c.input(c.normal, positions, width), isSequenceFirst)
		c.outputWithGradients(y.Slice(1, 2, 3), parameters...)
		c.check(t, 1, 2e-5)

		fullMatMulCount := 0
		for _, instr := range plan.Compile(c.Program(), batch).Instrs {
			if call, ok := instr.(*plan.Call); ok && call.Op == ir.MatMul && slices.Contains(call.Operands[0].Ints(), batch*positions) {
				fullMatMulCount++
			}
		}
		if fullMatMulCount != 3 {
			t.Errorf("%d matmuls read all tokens; expected the packed projection and its two gradients", fullMatMulCount)
		}
	}
}

func TestBlockCopiesNoHeads(t *testing.T) {
	c := newTestCase(3, 1)
	y, parameters := c.traceBlock(c.input(c.normal, 7, 8), false)
	c.outputWithGradients(y, parameters...)
	for _, instr := range plan.Compile(c.Program(), c.batch).Instrs {
		if call, ok := instr.(*plan.Call); ok && slices.Contains([]ir.Op{ir.Transpose, ir.Slice, ir.Pad, ir.Concat}, call.Op) {
			t.Errorf("the plan has a %v of shape %v", call.Op, call.Shape)
		}
	}
	if c.batch = 600; plan.Split(c.Program()) == nil {
		t.Error("the step cannot run in micro-batches")
	}
}

func TestLoopsRunInsideMatMuls(t *testing.T) {
	c := newTestCase(101, 1)
	c.isSampling = true
	x, weight, bias := c.input(c.normal, 1, 20), c.randomBuffer(20, 330), c.randomBuffer(330)
	hidden := x.MatMul(weight).Add(bias).GELU().Dropout(0.2)
	c.outputWithGradients(hidden.MatMul(c.randomBuffer(330, 20)), weight, bias)

	// The loop writes the memory of an operand of the matmul: in the arena, and in a buffer.
	storage := c.fill(c.normal, 1100, 30)
	tall, square := c.Read(storage, 1100, 30), c.randomBuffer(30, 30)
	activated := tall.Tanh()
	c.output(activated.Add(activated.MatMul(square)).Transpose())
	c.Write(storage, tall.MatMul(square).Abs())
	c.check(t, 1, 1e-5)

	epilogueCount := 0
	for _, instr := range plan.Compile(c.Program(), c.batch).Instrs {
		if call, ok := instr.(*plan.Call); ok && call.Epilogue != nil {
			epilogueCount++
		}
	}
	if epilogueCount != 3 {
		t.Errorf("%d matmuls have an epilogue, expected 3", epilogueCount)
	}
}

func TestAttentionMemoryIsLinear(t *testing.T) {
	const positions, depth = 4096, 8
	c := newTestCase(1, 1)
	x := c.input(c.normal, 1, positions, depth)
	c.outputWithGradients(graph.Attention(x, x, x, graph.AttentionOptions{Causal: true, Dropout: 0.1}), x)
	if arena := plan.Compile(c.Program(), 1).Arena; arena > 8*positions*depth {
		t.Errorf("the arena has %d elements for an input of %d", arena, positions*depth)
	}
}

func TestDropoutMasksAreUncorrelated(t *testing.T) {
	const rows, columns, rate = 200, 1000, 0.3
	c := newTestCase(1, 1)
	c.isSampling = true
	c.output(c.Scalar(1-rate).Broadcast(1, rows, columns).Dropout(rate))
	mask := c.run(1, 1)[0]
	for _, offset := range []int{0, 1, columns, columns + 1} {
		sum, expected := 0.0, (1-rate)*(1-rate)
		if offset == 0 {
			expected = 1 - rate
		}
		for i, kept := range mask[offset:] {
			sum += float64(kept * mask[i])
		}
		if actual := sum / float64(len(mask)-offset); math.Abs(actual-expected) > 0.005 {
			t.Errorf("elements %d apart are both kept with frequency %v, expected %v", offset, actual, expected)
		}
	}
}

// Slices and pads of a small part start the pruning of rows.
func TestPrunedProgramsMatchTheOracle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := &programGenerator{testCase: newTestCase(rapid.IntRange(1, 3).Draw(t, "batch"), rapid.Uint64().Draw(t, "data")), t: t}
		x := a.input(a.small, 4, 2, 3)
		a.values = []graph.Value{x}
		for range 2 + a.choose(8) {
			v := a.expression(a.choose(3))
			if v.Rank() < 2 || ir.ShapeOf(v.Shape()...).Size(a.batch) > 500 {
				continue
			}
			switch axis, choice := a.choose(v.Rank()-1), a.choose(4); {
			case choice == 0 && v.Dim(-1) > 0 && !slices.ContainsFunc(v.Shape()[1:], func(n int) bool { return n < 0 }):
				v = v.MatMul(a.like(v.Dim(-1), 1+a.choose(3)))
			case choice == 1 && v.Dim(axis) > 0:
				v = v.Pad(axis, a.choose(3), v.Dim(axis))
			case v.Dim(axis) > 0:
				from := a.choose(v.Dim(axis))
				v = v.Slice(axis, from, from+1)
			}
			a.values = append(a.values, v.Clamp(-3, 3), v.Mask(a.Scalar(9).Greater(v.Abs())))
		}
		y := a.values[len(a.values)-1]
		a.output(y)
		if gradient := graph.Grad(y.Mul(a.partner(y)).Sum(), x)[0]; gradient.Graph() != nil {
			a.output(gradient.Shift(100))
		}
		a.check(t, 1, 1e-5)
	})
}
