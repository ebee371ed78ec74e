package primitive

import (
	"fmt"
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/pool"
)

// matMulShape draws positive dimensions, of which one may span several blocks of a gemm.
func (t testCase) matMulShape() (batch, m, k, n int, flip ir.Transposition) {
	d := []int{t.upTo(t.oneOf(2, 20)), t.upTo(t.oneOf(2, 110)), t.upTo(900)}
	t.rng.Shuffle(3, func(i, j int) { d[i], d[j] = d[j], d[i] })
	batch, flip = t.oneOf(1, 1, 2), ir.Transposition(t.rng.IntN(4))
	t.Log(batch, d, flip)
	return batch, d[0], d[1], d[2], flip
}

func TestGEMM(t *testing.T) {
	check(t, func(t testCase) {
		batch, m, k, n, flip := t.matMulShape()
		a := t.accumulating(in(t.dense(batch*m*k), t.dense(batch*k*n)))
		if !a.Accumulate {
			a = t.withBias(a, n)
		}
		t.assertMatches(newGEMM(batch, m, k, n, flip), referenceMatMul(batch, m, k, n, flip), batch*m*n, k, a)
	})
}

func TestSwappedGEMM(t *testing.T) {
	check(t, func(t testCase) {
		_, m, k, n, _ := t.matMulShape()
		a := t.accumulating(in(t.dense(m*k), t.dense(k*n)))
		if !a.Accumulate {
			a = t.withBias(a, n)
		}
		t.assertMatches(newSwappedGEMM(m, k, n), referenceMatMul(1, m, k, n, ir.TransposeB), m*n, k, a)
	})
}

func TestNarrowWeightGradient(t *testing.T) {
	check(t, func(t testCase) {
		m, k, n := 32+t.upTo(40), 128+t.upTo(200), t.upTo(16)
		a := t.accumulating(in(t.dense(m*k), t.gradient(k*n)))
		if !a.Accumulate {
			a = t.withBias(a, n)
		}
		t.assertMatches(MatMul(1, m, k, n, ir.TransposeA), referenceMatMul(1, m, k, n, ir.TransposeA), m*n, k, a)
	})
}

// An incrementer adds 1 to each element that it receives.
type incrementer struct {
	out    []float32
	stride int
}

func (c incrementer) ConsumeBlock(_ *pool.Worker, block Block) {
	for i := range block.RowCount {
		for j := range block.ColumnCount {
			c.out[(block.Row+i)*c.stride+block.Column+j]++
		}
	}
}

func TestConsumerReceivesEachFinishedElementOnce(t *testing.T) {
	check(t, func(t testCase) {
		batch, m, k, n, flip := t.matMulShape()
		plan, a := MatMul(batch, m, k, n, flip), t.withBias(in(t.gradient(batch*m*k), t.dense(batch*k*n)), n)
		if batch == 1 && flip == ir.TransposeB && t.upTo(2) == 1 {
			plan = newSwappedGEMM(m, k, n)
		}
		a.Out = t.dense(batch * m * n)
		new(Runner).Run(nil, plan, a)
		expected := slices.Clone(a.Out)
		for i := range expected {
			expected[i]++
		}
		a.Consumer = incrementer{a.Out, n}
		pool.New(3).Run(1, func(w *pool.Worker, _ int) { new(Runner).Run(w, plan, a) })
		kerneltest.AssertClose(t, a.Out, expected, 0)
	})
}

// BenchmarkMatMul times the forward product of a dense layer and both its gradients, on one core.
func BenchmarkMatMul(b *testing.B) {
	for _, layer := range []struct{ batch, rows, in, out int }{
		{1, 1024, 64, 192}, {1, 4096, 192, 768}, {1, 256, 768, 768}, {1, 1024, 768, 3072}, {256, 16, 16, 16}, {64, 65, 32, 65},
	} {
		for flip, d := range [][3]int{
			ir.TransposeB: {layer.rows, layer.in, layer.out},
			0:             {layer.rows, layer.out, layer.in},
			ir.TransposeA: {layer.out, layer.rows, layer.in},
		} {
			batch, m, k, n := layer.batch, d[0], d[1], d[2]
			b.Run(fmt.Sprintf("%dx%dx%dx%d/%s", batch, m, k, n, []string{"input", "weights", "forward"}[flip]), func(b *testing.B) {
				var r Runner
				plan := MatMul(batch, m, k, n, ir.Transposition(flip))
				args := benchCase{size: batch * max(m*k, k*n, m*n), density: 1, update: flip == int(ir.TransposeA)}.args()
				for b.Loop() {
					r.Run(nil, plan, args)
				}
				b.ReportMetric(2*float64(b.N*batch*m*k*n)/float64(b.Elapsed()), "GFLOP/s")
			})
		}
	}
}
