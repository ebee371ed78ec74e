package plan

import (
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/floats"

	trace "github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir/irtest"
)

func TestChunkedLogitsGiveTheSameResults(t *testing.T) {
	const batch, positions, depth, classCount, chunkSize = 2, 7, 3, 11, 50
	for _, storesLogits := range []bool{false, true} {
		var g trace.Graph
		random := rand.New(rand.NewPCG(1, 0))
		read := func(shape ...int) trace.Value {
			values := make([]float32, shape[0]*shape[1])
			for i := range values {
				values[i] = float32(random.NormFloat64())
			}
			return g.Read(values, shape...)
		}
		output := func(v trace.Value) { g.Write(make([]float32, batch*positions*classCount), v) }
		x, labels := g.Input(positions, depth), g.Input(positions).Reshape(positions*trace.Batch)
		hidden, weight, bias := x.Tanh(), read(classCount, depth), read(1, classCount)
		logits := hidden.MatMul(weight.Transpose()).Add(bias).Reshape(positions*trace.Batch, classCount)
		terms := trace.CrossEntropy(logits, labels)
		gradients := trace.Grad(terms.Mean(), x, weight, bias)
		output(terms)
		output(logits.Equal(logits.ReduceMax(1).Unsqueeze(1)).Mul(g.Iota(classCount)).Sum(1))
		output(gradients[0])
		g.Write(make([]float32, classCount*depth), gradients[1])
		g.Write(make([]float32, classCount), gradients[2])
		if storesLogits {
			output(logits)
		}

		inputs := [][]float64{make([]float64, batch*positions*depth), make([]float64, batch*positions)}
		for i := range inputs[0] {
			inputs[0][i], inputs[1][i/depth] = random.NormFloat64(), float64(random.IntN(classCount))
		}
		chunked := chunkLogits(pruneRows(g.Program(), batch), func(_, width int) int { return chunkSize / width })
		expected, actual := irtest.NewState(g.Program(), batch, inputs...), irtest.NewState(g.Program(), batch, inputs...)
		irtest.Run(g.Program(), expected)
		irtest.Run(chunked, actual)
		for i := range expected.Buffers {
			if !floats.EqualApprox(actual.Buffers[i], expected.Buffers[i], 1e-12) {
				t.Errorf("buffer %d is %v; expected %v", i, actual.Buffers[i], expected.Buffers[i])
			}
		}
		for _, n := range chunked.Nodes {
			if !storesLogits && n.Shape.Size(1) > chunkSize {
				t.Errorf("the program has a %v of shape %v", n.Op, n.Shape)
			}
		}
	}
}
