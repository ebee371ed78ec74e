package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/internal/engine/padding"
)

// A readout is how a loss reads the hidden states of a sequence.
type readout int

const (
	firstToken readout = iota
	maskedMean
	labeledTokens
	allPositions
	readoutCount
)

// tracePaddedStep traces the gradients of a two-block transformer. isReal reports whether a position holds a token.
func (t *testCase) tracePaddedStep(length int, isCausal bool, readout readout, isReal func(example, position int) bool) {
	const width, vocabulary = 8, 5
	var parameters []graph.Value
	parameter := func(shape ...int) graph.Value {
		parameters = append(parameters, t.Read(t.fill(func() float32 { return t.normal() / 2 }, shape...), shape...))
		return parameters[len(parameters)-1]
	}
	linear := func(x graph.Value, n int) graph.Value {
		return x.MatMul(parameter(n, x.Dim(-1)).Transpose()).Add(parameter(n))
	}
	tokens, labels := t.input(t.below(vocabulary), length), t.input(t.below(vocabulary), length)
	for row := range t.inputs[0] {
		if t.inputs[0][row]++; !isReal(row/length, row%length) {
			t.inputs[0][row] = 0
		}
		if t.inputs[0][row] == 0 || t.random.IntN(3) == 0 {
			t.inputs[1][row] = -100
		}
	}
	mask := tokens.Greater(t.Scalar(0))
	options := graph.AttentionOptions{Causal: isCausal, Dropout: 0.2}
	if !isCausal || readout == maskedMean {
		options.Mask = mask.Reshape(graph.Batch, 1, 1, length)
	}
	angles := t.randomBuffer(length, 2)
	rotate := func(x graph.Value) graph.Value {
		a, b := x.Slice(3, 0, 2), x.Slice(3, 2, 4)
		return graph.Concat(3, a.Mul(angles.Cos()).Sub(b.Mul(angles.Sin())), b.Mul(angles.Cos()).Add(a.Mul(angles.Sin())))
	}

	x := parameter(vocabulary+1, width).Gather(tokens).Add(parameter(length, width)).Mul(t.input(t.normal, 1, width))
	for range 2 {
		h := x.LayerNorm(parameter(width), parameter(width), 1e-2)
		q, k, v := splitHeads(linear(h, width), 2), splitHeads(linear(h, width/2), 1), splitHeads(linear(h, width/2), 1)
		x = x.Add(linear(mergeHeads(graph.Attention(rotate(q), rotate(k), v, options)), width).Dropout(0.1))
		x = x.Add(linear(linear(x.RMSNorm(parameter(width), 1e-2), 2*width).GELU(), width))
	}
	var loss graph.Value
	switch readout {
	case firstToken:
		loss = x.Slice(1, 0, 1).Tanh().Sum()
	case maskedMean:
		loss = x.Mask(mask.Unsqueeze(2)).Sum(1).Div(mask.Sum(1).Shift(1).Unsqueeze(1)).Tanh().Sum()
	case labeledTokens:
		labels = labels.Reshape(length * graph.Batch)
		hasLabel := labels.Greater(t.Scalar(-100))
		terms := graph.CrossEntropy(linear(x, vocabulary).Reshape(length*graph.Batch, vocabulary), labels.Mask(hasLabel)).Mask(hasLabel)
		loss = terms.Sum()
		t.output(terms)
	default:
		loss = x.Tanh().Sum()
	}
	t.output(loss)
	for _, gradient := range graph.Grad(loss, parameters...) {
		t.output(gradient.Shift(1)) // the tolerance is relative, and some gradients are 0 but for rounding
	}
}

func TestPackedStepsMatchTheOracle(t *testing.T) {
	for seed := range uint64(24) {
		c := newTestCase(1+int(seed%3), seed)
		c.isSampling = true
		length := []int{2, 4, 8, 13, 21}[c.random.IntN(5)] // some equal other axes
		if seed == 14 {                                    // several blocks of queries
			length = 70
		}
		bounds := c.fill(c.below(length+1), graph.Batch)
		isReal := []func(example, position int) bool{
			func(example, position int) bool { return position < int(bounds[example]) },
			func(example, position int) bool { return position >= int(bounds[example]) },
			func(int, int) bool { return c.random.IntN(2) == 0 },
		}[c.random.IntN(3)]
		t.Log("seed", seed)
		c.tracePaddedStep(length, seed/4%2 == 1, readout(seed)%readoutCount, isReal)
		c.check(t, 1, 1e-4)
		c.checkAnyBatch(t, c.batch+int(seed%2))
	}
}

// checkAnyBatch compares the oracle's results for the step, and for its packed form for batches of up to maxBatchSize.
func (t *testCase) checkAnyBatch(f *testing.T, maxBatchSize int) {
	analysis := padding.Find(t.Program())
	if analysis == nil {
		return
	}
	interpret := func(p *ir.Program, buffers [][]float32, inputs [][]float32) [][]float64 {
		t.drawCount = 0
		state := irtest.NewState(&ir.Program{Buffers: buffers, Scalars: t.Program().Scalars}, t.batch)
		state.Uniform = func() float64 { return float64(t.draw()) }
		for _, x := range inputs {
			state.Inputs = append(state.Inputs, irtest.ToFloat64(x))
		}
		irtest.Run(p, state)
		return state.Buffers
	}
	memberships, buffers := make(padding.Memberships, t.batch*analysis.Length), t.Program().Buffers
	masks := make([][]float32, len(analysis.Masks.Stores))
	for i := range masks {
		masks[i] = make([]float32, len(memberships))
	}
	for i, mask := range interpret(analysis.Masks, slices.Concat(buffers[:analysis.BufferCount], masks), t.inputs)[analysis.BufferCount:] {
		for row, x := range mask {
			masks[i][row] = float32(x)
		}
	}
	analysis.FillMemberships(memberships, masks)
	packed, indexes := analysis.Pack(padding.AnyBatch, analysis.Cover([]padding.Packing{analysis.Measure(memberships)}, maxBatchSize))
	inputs := slices.Clone(t.inputs)
	for _, n := range packed.Nodes {
		if i := int(n.Index) - analysis.InputCount; n.Op == ir.Input && i >= 0 {
			inputs = append(inputs, make([]float32, n.Shape.Size(t.batch)))
			analysis.FillIndex(inputs[n.Index], indexes[i], memberships)
		}
	}
	actual, expected := interpret(packed, buffers, inputs), interpret(t.Program(), buffers, t.inputs)
	for i := range expected {
		if !slices.EqualFunc(actual[i], expected[i], func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }) {
			f.Fatalf("buffer %d is %v, expected %v", i, actual[i], expected[i])
		}
	}
}

func TestMicroBatchesArePacked(t *testing.T) {
	const length = 2
	c := newTestCase(520, 1)
	c.tracePaddedStep(length, false, firstToken, func(example, position int) bool { return position <= example%2 })
	if s := NewExecutor(NewPlanCache()).Prepare(c.Program()).structure; s.bodyPadding == nil {
		t.Fatal("the step has no padded micro-batches")
	}
	c.check(t, 1, 1e-4)
}

// countMatMulWork runs a step, and returns the multiplications of its matmuls and the length of its arena.
func (t *testCase) countMatMulWork() (multiplicationCount, arenaLength int) {
	plans := NewPlanCache()
	NewExecutor(plans).Prepare(t.Program()).Run(nil, t.batch, t)
	compiled := plans.packedExecutables.Values()[0]()
	for _, instr := range compiled.Instrs {
		if call, ok := instr.(*plan.Call); ok && call.Op == ir.MatMul {
			multiplicationCount += int(math.Sqrt(float64(call.Operands[0].Size(1) * call.Operands[1].Size(1) * call.Shape.Size(1))))
		}
	}
	return multiplicationCount, compiled.Arena
}

func TestPaddingAddsNoMatMulWork(t *testing.T) {
	lengths := []int{3, 20, 9}
	for _, isCausal := range []bool{false, true} {
		for _, readout := range []readout{firstToken, maskedMean, labeledTokens} {
			var work, arenaLengths []int
			for _, length := range []int{20, 200} {
				c := newTestCase(len(lengths), 1)
				c.tracePaddedStep(length, isCausal, readout, func(example, position int) bool { return position < lengths[example] })
				for row := range c.inputs[1] { // the same labels for both lengths
					if c.inputs[1][row] = 1; row%length < 2 || row%length >= lengths[row/length] {
						c.inputs[1][row] = -100
					}
				}
				if isCausal && readout == firstToken { // no mask
					continue
				}
				multiplicationCount, arenaLength := c.countMatMulWork()
				work, arenaLengths = append(work, multiplicationCount), append(arenaLengths, arenaLength)
			}
			if len(work) > 0 && (slices.Max(work) != slices.Min(work) || arenaLengths[1] > 3*arenaLengths[0]) {
				t.Errorf("causal %v, readout %d: for 20 and 200 positions, %v multiplications and arenas of %v", isCausal, readout, work, arenaLengths)
			}
		}
	}
}
