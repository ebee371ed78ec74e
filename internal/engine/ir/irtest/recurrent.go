package irtest

import (
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/internal/engine/ir"
)

// A sequence is one example's part of a value [n, t, parts·h].
type sequence struct {
	tensor
	example, h int
}

// of points to unit j of a part at time t. Before time 0 there are zeros.
func (s sequence) of(t, part, j int) *float64 {
	if t < 0 {
		return new(float64)
	}
	return s.at(s.example, t, part*s.h+j)
}

func recur(op ir.Op, out, a, b, c tensor) {
	h := b.dims[1]
	if op == ir.LSTMGrad || op == ir.GRUGrad {
		h = c.dims[1]
	}
	for n := range out.dims[0] {
		seq := func(t tensor) sequence { return sequence{t, n, h} }
		switch op {
		case ir.LSTM:
			lstm(seq(out), seq(a), b)
		case ir.LSTMGrad:
			lstmGrad(seq(out), seq(a), seq(b), c)
		case ir.GRU:
			gru(seq(out), seq(a), b, c)
		case ir.GRUGrad:
			gruGrad(seq(out), seq(a), seq(b), c)
		}
	}
}

// project returns unit j of a part of w·h, for the hidden state before time t.
func project(w tensor, tape sequence, t, part, j int) (sum float64) {
	for k, v := range w.row(part*tape.h + j) {
		sum += v * *tape.of(t-1, 0, k)
	}
	return sum
}

// lstm records the parts h, c, i, f, g, o.
func lstm(tape, x sequence, w tensor) {
	for t := range x.dims[1] {
		for j := range x.h {
			gate := func(part int) float64 { return *x.of(t, part, j) + project(w, tape, t, part, j) }
			i, f, g, o := sigmoid(gate(0)), sigmoid(gate(1)), math.Tanh(gate(2)), sigmoid(gate(3))
			c := f**tape.of(t-1, 1, j) + i*g
			for part, v := range []float64{o * math.Tanh(c), c, i, f, g, o} {
				*tape.of(t, part, j) = v
			}
		}
	}
}

func lstmGrad(dx, dy, tape sequence, w tensor) {
	later, dc := make([]float64, dx.h), make([]float64, dx.h)
	for t := dx.dims[1] - 1; t >= 0; t-- {
		earlier := make([]float64, dx.h)
		for j := range dx.h {
			i, f, g, o := *tape.of(t, 2, j), *tape.of(t, 3, j), *tape.of(t, 4, j), *tape.of(t, 5, j)
			dh, tanhC := *dy.of(t, 0, j)+later[j], math.Tanh(*tape.of(t, 1, j))
			dc[j] += dh * o * (1 - tanhC*tanhC)
			for part, d := range []float64{
				dc[j] * g * i * (1 - i),
				dc[j] * *tape.of(t-1, 1, j) * f * (1 - f),
				dc[j] * i * (1 - g*g),
				dh * tanhC * o * (1 - o),
			} {
				*dx.of(t, part, j) = d
				floats.AddScaled(earlier, d, w.row(part*dx.h+j))
			}
			dc[j] *= f
		}
		later = earlier
	}
}

// gru records the parts h, r, z, n and wₙh + b.
func gru(tape, x sequence, w, b tensor) {
	for t := range x.dims[1] {
		for j := range x.h {
			r := sigmoid(*x.of(t, 0, j) + project(w, tape, t, 0, j))
			z := sigmoid(*x.of(t, 1, j) + project(w, tape, t, 1, j))
			inner := project(w, tape, t, 2, j) + b.data[j]
			n := math.Tanh(*x.of(t, 2, j) + r*inner)
			for part, v := range []float64{(1-z)*n + z**tape.of(t-1, 0, j), r, z, n, inner} {
				*tape.of(t, part, j) = v
			}
		}
	}
}

func gruGrad(dx, dy, tape sequence, w tensor) {
	later := make([]float64, dx.h)
	for t := dx.dims[1] - 1; t >= 0; t-- {
		earlier := make([]float64, dx.h)
		for j := range dx.h {
			r, z, n, inner := *tape.of(t, 1, j), *tape.of(t, 2, j), *tape.of(t, 3, j), *tape.of(t, 4, j)
			dh := *dy.of(t, 0, j) + later[j]
			dn := dh * (1 - z) * (1 - n*n)
			dr, dz := dn*inner*r*(1-r), dh*(*tape.of(t-1, 0, j)-n)*z*(1-z)
			for part, d := range []float64{dr, dz, dn, dn * r} {
				*dx.of(t, part, j) = d
			}
			earlier[j] += dh * z
			for part, d := range []float64{dr, dz, dn * r} {
				floats.AddScaled(earlier, d, w.row(part*dx.h+j))
			}
		}
		later = earlier
	}
}
