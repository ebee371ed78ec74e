package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// LSTM plans n sequences of t steps with h hidden units. A row of the tape is h, i, f, g, o, c.
// Unless it is taped, a row of the result is only h.
func LSTM(n, t, h int, taped bool) Plan {
	return newRecurrence(n, t, h, 4, false, func(s *step) {
		out, tape := s.outputs(taped, 6)
		(&kernel.LSTMCell{
			Product: s.product, Input: s.at(s.args.In[0], 4), Tape: s.unit(tape, 1), Carry: s.temp,
			Out: out, Passed: s.passed, Rows: s.n, H: h,
		}).Run()
	})
}

// LSTMGrad plans the gradient of [LSTM].
func LSTMGrad(n, t, h int) Plan {
	return newRecurrence(n, t, h, 4, true, func(s *step) {
		(&kernel.LSTMCell{
			Product: s.product, Input: s.at(s.args.In[0], 1), Tape: s.unit(s.at(s.args.In[1], 6), 1), Carry: s.temp,
			Previous: s.before(s.args.In[1], 6, 5), Out: s.at(s.args.Out, 4), Passed: s.passed, Rows: s.n, H: h, Backward: true,
		}).Run()
	})
}

// GRU is like [LSTM]. A row of its tape is h, r, z, n, wₙh + b.
func GRU(n, t, h int, taped bool) Plan {
	return newRecurrence(n, t, h, 3, false, func(s *step) {
		out, tape := s.outputs(taped, 5)
		x, wh := s.at(s.args.In[0], 3), s.product
		r, z, fresh, u := s.unit(tape, 1), s.unit(tape, 2), s.unit(tape, 3), s.unit(tape, 4)
		s.wide(2, kernel.Add, wh, wh, x)
		s.wide(2, kernel.Sigmoid, r, wh)
		s.do(kernel.Add, u, s.unit(wh, 2), matrix(s.args.In[2], 0))
		s.do(kernel.MulAdd, wh, r, u, s.unit(x, 2))
		s.do(kernel.Tanh, fresh, wh)
		s.do(kernel.Lerp, s.passed, fresh, s.passed, z) // h = (1 − z)·n + z·h
		s.do(kernel.Copy, out, s.passed)
	})
}

// GRUGrad plans the gradient of [GRU].
func GRUGrad(n, t, h int) Plan {
	return newRecurrence(n, t, h, 3, true, func(s *step) {
		tape, out, dh := s.at(s.args.In[1], 5), s.at(s.args.Out, 4), s.product
		r, z, fresh, u := s.unit(tape, 1), s.unit(tape, 2), s.unit(tape, 3), s.unit(tape, 4)
		dr, dz, du, dn := s.passed, s.unit(s.passed, 1), s.unit(s.passed, 2), s.unit(out, 2)
		carried := s.temp // through z·h
		s.do(kernel.Add, dh, dh, s.at(s.args.In[0], 1))
		s.do(kernel.Add, dh, dh, carried)
		s.do(kernel.Mul, carried, dh, z)
		s.do(kernel.Sub, dz, s.before(s.args.In[1], 5, 0), fresh)
		s.do(kernel.Mul, dz, dz, dh)
		s.do(kernel.Sub, dh, dh, carried)
		s.do(kernel.TanhGrad, dn, dh, fresh)
		s.do(kernel.Mul, dr, dn, u)
		s.do(kernel.Mul, du, dn, r)
		s.wide(2, kernel.SigmoidGrad, dr, dr, r)
		s.wide(2, kernel.Copy, out, dr)
		s.do(kernel.Copy, s.unit(out, 3), du)
	})
}
