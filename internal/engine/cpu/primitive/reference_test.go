package primitive

import (
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// A reference is the reference implementation of an operation, term by term.
type reference func(a *Args)

func (p reference) run(r *Runner) { p(&r.args) }

// summed wraps a definition that adds its terms to the result.
func summed(size, width int, f func(in [3][]float32, add func(i int, v float32))) reference {
	return func(a *Args) {
		out, alpha := a.Out[:size], a.Alpha
		if !a.Accumulate {
			alpha = 1
			clear(out)
		}
		sum := make([]float64, size)
		f(a.In, func(i int, v float32) { sum[i] += float64(v) })
		for i := range out {
			out[i] += alpha * float32(sum[i])
			if a.Bias != nil {
				out[i] += a.Bias[i%width]
			}
			if a.ReLU {
				out[i] = max(out[i], 0)
			}
		}
	}
}

func referenceMatMul(batch, m, k, n int, flip ir.Transposition) Plan {
	ai, ak, bk, bj := k, 1, n, 1
	if flip&ir.TransposeA != 0 {
		ai, ak = 1, m
	}
	if flip&ir.TransposeB != 0 {
		bk, bj = 1, k
	}
	return summed(batch*m*n, n, func(in [3][]float32, add func(int, float32)) {
		for o := range batch * m * n {
			s, i, j := o/(m*n), o/n%m, o%n
			for l := range k {
				add(o, in[0][s*m*k+i*ai+l*ak]*in[1][s*k*n+l*bk+j*bj])
			}
		}
	})
}

// referenceTaps visits each output pixel, tap and the input pixel that they meet.
func referenceTaps(g Geometry, visit func(out, tap, in int)) {
	w := g.window
	for p := range g.y.N * g.y.countPixels() {
		for t := range w.CountTaps() {
			position, tap, source, stride, isInside := p, t, 0, 1, true
			for axis := 2; axis >= 0; axis-- {
				i := position%g.y.Dims[axis]*int(w.Stride[axis]) + tap%int(w.Size[axis])*int(w.Dilation[axis]) - int(w.Pad[axis])
				position, tap, isInside = position/g.y.Dims[axis], tap/int(w.Size[axis]), isInside && i >= 0 && i < g.x.Dims[axis]
				source, stride = source+i*stride, stride*g.x.Dims[axis]
			}
			if isInside {
				visit(p, t, position*stride+source)
			}
		}
	}
}

// referenceTerms visits each term of a convolution, as indices into its result, filters and input.
func referenceTerms(g Geometry, visit func(y, f, x int)) {
	cg, og, taps := g.x.C/int(g.window.Groups), g.y.C/int(g.window.Groups), g.window.CountTaps()
	referenceTaps(g, func(p, t, q int) {
		for o := range g.y.C {
			for c := range cg {
				visit(p*g.y.C+o, (o*taps+t)*cg+c, q*g.x.C+o/og*cg+c)
			}
		}
	})
}

func referenceConv(g Geometry) Plan {
	return summed(g.y.size(), g.y.C, func(in [3][]float32, add func(int, float32)) {
		referenceTerms(g, func(y, f, x int) { add(y, in[0][x]*in[1][f]) })
	})
}

func referenceConvInputGrad(g Geometry) Plan {
	return summed(g.x.size(), 1, func(in [3][]float32, add func(int, float32)) {
		referenceTerms(g, func(y, f, x int) { add(x, in[0][y]*in[1][f]) })
	})
}

func referenceConvFilterGrad(g Geometry) Plan {
	return summed(g.y.C*g.window.CountTaps()*g.x.C/int(g.window.Groups), 1, func(in [3][]float32, add func(int, float32)) {
		referenceTerms(g, func(y, f, x int) { add(f, in[0][y]*in[1][x]) })
	})
}

func referenceWindows(g Geometry, visit func(y, x int)) {
	referenceTaps(g, func(p, _, q int) {
		for c := range g.x.C {
			visit(p*g.x.C+c, q*g.x.C+c)
		}
	})
}

func referenceMaxPool(g Geometry) Plan {
	return reference(func(a *Args) {
		for i := range g.y.size() {
			a.Out[i] = float32(math.Inf(-1))
		}
		referenceWindows(g, func(y, x int) { a.Out[y] = max(a.Out[y], a.In[0][x]) })
	})
}

func referenceMaxPoolGrad(g Geometry) Plan {
	return summed(g.x.size(), 1, func(in [3][]float32, add func(int, float32)) {
		taken := make([]bool, g.y.size())
		referenceWindows(g, func(y, x int) {
			if !taken[y] && !(in[1][x] < in[2][y]) {
				taken[y] = true
				add(x, in[0][y])
			}
		})
	})
}

func referenceAvgPool(g Geometry) Plan {
	return summed(g.y.size(), 1, func(in [3][]float32, add func(int, float32)) {
		referenceWindows(g, func(y, x int) { add(y, in[0][x]/float32(g.window.CountTaps())) })
	})
}

func referenceAvgPoolGrad(g Geometry) Plan {
	return summed(g.x.size(), 1, func(in [3][]float32, add func(int, float32)) {
		referenceWindows(g, func(y, x int) { add(x, in[0][y]/float32(g.window.CountTaps())) })
	})
}

func sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }
func tanh(x float32) float32    { return float32(math.Tanh(float64(x))) }

// referenceDot returns Σ x[l]·w[l·stride].
func referenceDot(x, w []float32, stride int) float32 {
	sum := 0.0
	for l, v := range x {
		sum += float64(v) * float64(w[l*stride])
	}
	return float32(sum)
}

func referenceLSTM(n, t, h int) Plan {
	return reference(func(a *Args) {
		for s := range n {
			last := make([]float32, 6*h)
			for step := s * t; step < (s+1)*t; step++ {
				row := a.Out[step*6*h:][:6*h]
				for j := range h {
					z := func(gate int) float32 {
						return a.In[0][(step*4+gate)*h+j] + referenceDot(last[:h], a.In[1][(gate*h+j)*h:], 1)
					}
					i, f, g, o := sigmoid(z(0)), sigmoid(z(1)), tanh(z(2)), sigmoid(z(3))
					c := f*last[5*h+j] + i*g
					row[j], row[h+j], row[2*h+j], row[3*h+j], row[4*h+j], row[5*h+j] = o*tanh(c), i, f, g, o, c
				}
				last = row
			}
		}
	})
}

func referenceLSTMGrad(n, t, h int) Plan {
	return reference(func(a *Args) {
		for s := range n {
			next, dc := make([]float32, 4*h), make([]float32, h)
			for step := (s+1)*t - 1; step >= s*t; step-- {
				row, d := a.In[1][step*6*h:], a.Out[step*4*h:][:4*h]
				for j := range h {
					i, f, g, o, tc := row[h+j], row[2*h+j], row[3*h+j], row[4*h+j], tanh(row[5*h+j])
					var before float32
					if step > s*t {
						before = a.In[1][step*6*h-h+j]
					}
					dh := a.In[0][step*h+j] + referenceDot(next, a.In[2][j:], h)
					c := dc[j] + dh*o*(1-tc*tc)
					d[j], d[h+j], d[2*h+j], d[3*h+j] = c*g*i*(1-i), c*before*f*(1-f), c*i*(1-g*g), dh*tc*o*(1-o)
					dc[j] = c * f
				}
				next = d
			}
		}
	})
}

func referenceGRU(n, t, h int) Plan {
	return reference(func(a *Args) {
		for s := range n {
			last := make([]float32, h)
			for step := s * t; step < (s+1)*t; step++ {
				row, x := a.Out[step*5*h:], a.In[0][step*3*h:]
				for j := range h {
					wh := func(gate int) float32 { return referenceDot(last, a.In[1][(gate*h+j)*h:], 1) }
					r, z, u := sigmoid(x[j]+wh(0)), sigmoid(x[h+j]+wh(1)), wh(2)+a.In[2][j]
					c := tanh(x[2*h+j] + r*u)
					row[j], row[h+j], row[2*h+j], row[3*h+j], row[4*h+j] = c+z*(last[j]-c), r, z, c, u
				}
				last = row[:h]
			}
		}
	})
}

func referenceGRUGrad(n, t, h int) Plan {
	return reference(func(a *Args) {
		for s := range n {
			next, carry := make([]float32, 4*h), make([]float32, h)
			for step := (s+1)*t - 1; step >= s*t; step-- {
				row, d := a.In[1][step*5*h:], a.Out[step*4*h:][:4*h]
				for j := range h {
					r, z, c, u := row[h+j], row[2*h+j], row[3*h+j], row[4*h+j]
					var before float32
					if step > s*t {
						before = a.In[1][(step-1)*5*h+j]
					}
					dh := a.In[0][step*h+j] + carry[j] + referenceDot(next[:2*h], a.In[2][j:], h) + referenceDot(next[3*h:], a.In[2][2*h*h+j:], h)
					dn := dh * (1 - z) * (1 - c*c)
					d[j], d[h+j], d[2*h+j], d[3*h+j] = dn*u*r*(1-r), dh*(before-c)*z*(1-z), dn, dn*r
					carry[j] = dh * z
				}
				next = d
			}
		}
	})
}
