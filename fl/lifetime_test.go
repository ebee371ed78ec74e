package fl_test

import (
	"errors"
	"testing"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/lifetime"
	"github.com/starling/starling/nn"
)

// A replyFunc ends a client's task, given the trained weights w.
type replyFunc func(c *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta

type customReply struct {
	fl.Averaging
	Reply replyFunc `yaml:"-"`
}

func (a customReply) Local(c *fl.Client, state *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w)
	return a.Reply(c, state, w, global)
}

func TestMisuseOfWeightsIsAnError(t *testing.T) {
	update := fl.Averaging{}.Update
	var retained nn.Weights
	for name, c := range map[string]struct {
		expected error
		reply    replyFunc
	}{
		"Sub before Update": {lifetime.ErrSubtracted, func(c *fl.Client, _ *nn.Weights, w, global nn.Weights) fl.Delta {
			c.Log("drift", w.Sub(global).Norm())
			return update(c, w, global)
		}},
		"Sub twice on a view": {lifetime.ErrSubtracted, func(c *fl.Client, _ *nn.Weights, w, global nn.Weights) fl.Delta {
			c.Log("drift", w.Part("head.bias").Sub(global).Norm())
			return fl.Delta{Value: w.Sub(global), Weight: 1}
		}},
		"Fit after Sub": {lifetime.ErrSubtracted, func(c *fl.Client, _ *nn.Weights, w, global nn.Weights) fl.Delta {
			c.Fit(w.Sub(global))
			return fl.Delta{Value: w, Weight: 1}
		}},
		"state aliases Update": {lifetime.ErrConsumed, func(c *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			*state = w
			return update(c, w, global)
		}},
		"state aliases Sub": {lifetime.ErrConsumed, func(_ *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			*state = w
			return fl.Delta{Value: w.Sub(global), Weight: 1}
		}},
		"Copy after Update": {lifetime.ErrConsumed, func(c *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			delta := update(c, w, global)
			*state = c.Copy(w)
			return delta
		}},
		"closure": {lifetime.ErrExpired, func(c *fl.Client, _ *nn.Weights, w, global nn.Weights) fl.Delta {
			c.Log("previous", retained.Norm())
			retained = c.Copy(w)
			return update(c, w, global)
		}},
		"out of place": {nil, func(c *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			*state = global.Plus(w.Minus(global).Times(2))
			assertClose(t, "the extrapolated bias", bias(*state), 2*bias(w))
			return update(c, w, global)
		}},
		"Sub undone": {nil, func(c *fl.Client, _ *nn.Weights, w, global nn.Weights) fl.Delta {
			return update(c, w.Sub(global).Add(global), global)
		}},
		"state keeps the result of Sub": {nil, func(_ *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			*state = w.Sub(global)
			return fl.Delta{Value: w, Weight: 1}
		}},
		"state and reply share the result of Sub": {nil, func(_ *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			*state = w.Sub(global)
			return fl.Delta{Value: *state, Weight: 1}
		}},
		"state keeps the update": {nil, func(c *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			delta := update(c, w, global)
			*state = delta.Value
			return delta
		}},
	} {
		config := newBiasConfig([]float64{8})
		config.Algorithm = customReply{Reply: c.reply}
		sim, err := fl.New(config)
		if err == nil {
			t.Cleanup(func() { sim.Close() })
			_, err = sim.Run(t.Context())
		}
		if !errors.Is(err, c.expected) {
			t.Errorf("%s: the error is %v, expected %v", name, err, c.expected)
		} else if err == nil {
			assertClose(t, name+": the bias", bias(sim.Shared()), 4)
		}
	}
}

// The bias goes 4, 6, 7, so the updates are 4, 2 and 1. Each round reads the previous update from the state.
func TestStateMayKeepTheUpdateAcrossRounds(t *testing.T) {
	for _, keepLocal := range []bool{false, true} {
		config := newBiasConfig([]float64{8})
		config.Rounds, config.KeepLocal, config.EncodeMessages = 3, keepLocal, !keepLocal
		config.Algorithm = customReply{Reply: func(c *fl.Client, state *nn.Weights, w, global nn.Weights) fl.Delta {
			if !state.Empty() {
				c.Log("previous", bias(*state))
			}
			*state = w.Sub(global)
			return fl.Delta{Value: *state, Weight: 1}
		}}
		sim, result := runToCompletion(t, config)
		assertClose(t, "the previous update", result.Logs["previous"], 2)
		assertClose(t, "the bias", bias(sim.Shared()), 7)
	}
}
