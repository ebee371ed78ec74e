package nn

import (
	"strconv"

	"github.com/starling/starling/graph"
)

// LSTM runs stacked long short-term memories over x, [n, steps, features], from a zero state. It returns the
// last layer's hidden states, [n, steps, hidden]. Its tensors are weight_ih_l0, weight_hh_l0, bias_ih_l0,
// bias_hh_l0 and so on.
func LSTM(p Params, x graph.Value, hidden, layers int) graph.Value {
	for layer := range layers {
		projected, w, bIn, b := projectInputs(p, x, layer, 4, hidden)
		x = graph.LSTM(projected.Add(bIn.Add(b)), w)
	}
	return x
}

// GRU is like [LSTM] for gated recurrent units.
func GRU(p Params, x graph.Value, hidden, layers int) graph.Value {
	for layer := range layers {
		projected, w, bIn, b := projectInputs(p, x, layer, 3, hidden)
		x = graph.GRU(projected.Add(bIn), w, b)
	}
	return x
}

// projectInputs multiplies all time steps by a layer's input weights at once, and returns its other tensors.
func projectInputs(p Params, x graph.Value, layer, gates, hidden int) (projected, w, bIn, b graph.Value) {
	l, init, n := "_l"+strconv.Itoa(layer), fanInInit(hidden), gates*hidden
	projected = x.MatMul(p.Tensor("weight_ih"+l, init, n, x.Dim(-1)).Transpose())
	return projected, p.Tensor("weight_hh"+l, init, n, hidden), p.Tensor("bias_ih"+l, init, n), p.Tensor("bias_hh"+l, init, n)
}

// Present returns a mask of the tokens that are not padding.
func Present(tokens graph.Value) graph.Value { return tokens.Greater(tokens.Graph().Scalar(-1)) }

// LastStep selects from x, [n, steps, features], the time step of each sequence's last token, so that padding has no
// effect.
func LastStep(x, tokens graph.Value) graph.Value {
	last := Present(tokens).Sum(1).Shift(-1)
	return x.Mask(last.OneHot(x.Dim(1)).Unsqueeze(-1)).Sum(1)
}
