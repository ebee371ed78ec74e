package hlo

import "github.com/starling/starling/internal/engine/ir"

// A cell computes one time step of a recurrence. It gets the parts of each sequence, and returns those of the result
// and the next state. Each part is [clients, n, h].
type cell func(in [][]tensor, state []tensor) (out, next []tensor)

// recurrence lowers an LSTM, a GRU or the gradient of one. The tapes hold h, c, i, f, g, o and h, r, z, n, wₙh + b.
func (b *builder) recurrence(op ir.Op, x, y, z tensor) tensor {
	switch op {
	case ir.LSTM:
		return b.scan(b.lstm(y), y, scanSpec{parts: 6, states: 2}, x)
	case ir.GRU:
		return b.scan(b.gru(y, z), y, scanSpec{parts: 5, states: 1}, b.alignClients(x, z)[0])
	case ir.LSTMGrad:
		return b.scan(b.lstmGrad(z), z, scanSpec{parts: 4, states: 2, backward: true}, x, y, b.delayed(y, 1, z.dims[2]))
	default:
		return b.scan(b.gruGrad(z), z, scanSpec{parts: 4, states: 1, backward: true}, x, y, b.delayed(y, 0, z.dims[2]))
	}
}

// delayed returns a part of a tape as it was one time step earlier.
func (b *builder) delayed(tape tensor, part, h int) tensor {
	return b.pad(b.slice(tape, 3, part*h, h), b.float(0), 2, 1, tape.dims[2], 1)
}

// A scanSpec describes a pass through time: how many parts its result and its state have, and its direction.
type scanSpec struct {
	parts, states int
	backward      bool
}

// scan runs a cell with the weights w over sequences [clients, n, t, parts·h], from a state of zeros.
func (b *builder) scan(f cell, w tensor, s scanSpec, sequences ...tensor) tensor {
	sequences = b.alignClients(append(sequences, w)...)[:len(sequences)]
	for i, x := range sequences {
		sequences[i] = b.move(x, 2, 0)
	}
	dims, h := sequences[0].dims, w.dims[2]
	state := []tensor{b.zeros(replaceAxis(dims, 3, s.parts*h)...)}
	for range s.states {
		state = append(state, b.zeros(dims[1], dims[2], h))
	}
	state = b.repeat(b.integer(0), b.integer(dims[0]), state, func(t tensor, state []tensor) []tensor {
		if s.backward {
			t = b.sub(b.integer(dims[0]-1), t)
		}
		in := make([][]tensor, len(sequences))
		for i, x := range sequences {
			in[i] = b.split(b.at(x, t), h)
		}
		out, next := f(in, state[1:])
		return append([]tensor{b.set(state[0], t, b.concat(2, out...))}, next...)
	})
	return b.move(state[0], 0, 2)
}

// split cuts the last axis into parts of length h.
func (b *builder) split(x tensor, h int) (parts []tensor) {
	for from := 0; from < x.dims[2]; from += h {
		parts = append(parts, b.slice(x, 2, from, h))
	}
	return parts
}

// project returns the parts of w·h.
func (b *builder) project(w, h tensor) []tensor {
	return b.split(b.einsum("cnh,cgh->cng", h, w), h.dims[2])
}

// unproject returns the gradient of h, given those of the parts of w·h.
func (b *builder) unproject(w tensor, parts ...tensor) tensor {
	return b.einsum("cng,cgh->cnh", b.concat(2, parts...), w)
}

func (b *builder) lstm(w tensor) cell {
	return func(in [][]tensor, state []tensor) (out, next []tensor) {
		x, wh := in[0], b.project(w, state[0])
		gate := func(op string, part int) tensor { return b.apply(op, b.add(x[part], wh[part])) }
		i, f, g, o := gate("logistic", 0), gate("logistic", 1), gate("tanh", 2), gate("logistic", 3)
		c := b.add(b.mul(f, state[1]), b.mul(i, g))
		h := b.mul(o, b.apply("tanh", c))
		return []tensor{h, c, i, f, g, o}, []tensor{h, c}
	}
}

func (b *builder) lstmGrad(w tensor) cell {
	return func(in [][]tensor, state []tensor) (out, next []tensor) {
		tape, earlierC := in[1], in[2][0]
		tanhC, i, f, g, o := b.apply("tanh", tape[1]), tape[2], tape[3], tape[4], tape[5]
		dh := b.add(in[0][0], state[0])
		dc := b.add(state[1], b.mul(dh, o, b.complement(b.mul(tanhC, tanhC))))
		out = []tensor{
			b.mul(dc, g, i, b.complement(i)),
			b.mul(dc, earlierC, f, b.complement(f)),
			b.mul(dc, i, b.complement(b.mul(g, g))),
			b.mul(dh, tanhC, o, b.complement(o)),
		}
		return out, []tensor{b.unproject(w, out...), b.mul(dc, f)}
	}
}

func (b *builder) gru(w, bias tensor) cell {
	return func(in [][]tensor, state []tensor) (out, next []tensor) {
		x, wh := in[0], b.project(w, state[0])
		r, z := b.apply("logistic", b.add(x[0], wh[0])), b.apply("logistic", b.add(x[1], wh[1]))
		inner := b.add(wh[2], b.reshape(bias, bias.dims[0], 1, bias.dims[1]))
		n := b.apply("tanh", b.add(x[2], b.mul(r, inner)))
		h := b.add(b.mul(b.complement(z), n), b.mul(z, state[0]))
		return []tensor{h, r, z, n, inner}, []tensor{h}
	}
}

func (b *builder) gruGrad(w tensor) cell {
	return func(in [][]tensor, state []tensor) (out, next []tensor) {
		tape, earlierH := in[1], in[2][0]
		r, z, n, inner := tape[1], tape[2], tape[3], tape[4]
		dh := b.add(in[0][0], state[0])
		dn := b.mul(dh, b.complement(z), b.complement(b.mul(n, n)))
		dr, dz, dInner := b.mul(dn, inner, r, b.complement(r)), b.mul(dh, b.sub(earlierH, n), z, b.complement(z)), b.mul(dn, r)
		return []tensor{dr, dz, dn, dInner}, []tensor{b.add(b.mul(dh, z), b.unproject(w, dr, dz, dInner))}
	}
}
