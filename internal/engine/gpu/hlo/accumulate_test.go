package hlo

import (
	"regexp"
	"testing"
)

func TestLinearUpdatesAccumulate(t *testing.T) {
	for name, c := range map[string]struct {
		update     func(w, product, other, factor V) V
		maskCount  int // the masked passes over the weights
		isExpected bool
	}{
		"plain SGD":         {func(w, p, _, _ V) V { return w.Add(p.Scale(-0.1)) }, 0, true},
		"a client's factor": {func(w, p, _, k V) V { return w.Sub(p.Mul(k).Scale(0.1)) }, 0, true},
		"weight decay":      {func(w, p, _, _ V) V { return w.Sub(p.Add(w.Scale(0.3)).Scale(0.1)) }, 1, true},
		"a correction":      {func(w, p, o, _ V) V { return w.Add(p.Sub(o).Scale(-0.1)) }, 1, true},
		"another buffer":    {func(_, p, o, _ V) V { return o.Sub(p) }, 1, true},
		"two uses":          {func(w, p, _, _ V) V { return w.Add(p).Add(p.Tanh()) }, 1, false},
		"elementwise rates": {func(w, p, o, _ V) V { return w.Add(p.Mul(o)) }, 1, false},
	} {
		for _, sumsOverBatch := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				f := newFixture(1)
				storage := f.declare(fill(7*9, f.draw), Own, Keep)
				a, b := f.input(f.draw, 7), f.input(f.draw, 9)
				if !sumsOverBatch { // the means are NaN for an idle client
					a, b = a.Mean(0).Reshape(1, 7).Broadcast(2, 7), b.Mean(0).Reshape(1, 9).Broadcast(2, 9)
				}
				f.Write(storage, c.update(f.Read(storage, 7, 9), a.Transpose().MatMul(b), f.buffer(Own, 7, 9), f.buffer(Own, 1, 1)))
				f.end()
				f.check(t, 1e-5, oracle)

				m, err := Lower(f.loop)
				requireNoError(t, err)
				maskCount := len(regexp.MustCompile(`select.*-> tensor<4x63xf32>`).FindAllString(m.Text, -1))
				endsWithMatMul := regexp.MustCompile(`dot_general.*\n.*reshape.*\n.*add.*\n.*reshape.*-> tensor<4x63xf32>`).MatchString(m.Text)
				if maskCount != c.maskCount || endsWithMatMul != c.isExpected {
					t.Errorf("%d masks and accumulation %v, expected %d and %v", maskCount, endsWithMatMul, c.maskCount, c.isExpected)
				}
			})
		}
	}
}
