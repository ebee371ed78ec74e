package hlo

import (
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// model traces a network's loss, with new weights.
func (t *fixture) model(m nn.Model, start Start, end End, shape ...int) (V, nn.Weights) {
	task, draw := nn.Task{Shape: shape, Outputs: 10}, t.draw
	if nn.ReadsTokens(m) {
		task.Vocab, draw = 5, t.below(5)
	}
	net, err := m.Build(task)
	if err != nil {
		panic(err)
	}
	w := nn.Declare(nn.Weights{}, shape, func(x nn.Tensor, init nn.Init) {
		init.Draw(x, t.random)
		t.declare(x.Data, start, end)
	}, func(p nn.Params, x V) { net.Forward(p, x) })
	return graph.CrossEntropy(net.Forward(t.Params(w, end != Drop), t.input(draw, shape...)), t.input(t.below(10))).Mean(), w
}

// train ends a body that takes one step of an optimizer.
func (t *fixture) train(o optim.Optimizer, loss V, w nn.Weights) {
	t.Write(t.declare(make([]float32, 1), Zero, Record), loss)
	memory := func(like V, _ float64, next func(V) V) V {
		storage := t.declare(make([]float32, product(like.Shape())), Zero, Drop)
		v := next(t.Read(storage, like.Shape()...))
		t.Write(storage, v)
		return v
	}
	p := t.Params(w.Trainable(), true)
	t.Set(w, nn.Grad(loss, p).Zip(p, func(_ nn.Spec, g, w V) V { return o.Step(o.Rates(), w, g, memory) }))
	t.ApplyBufferUpdates(w)
	t.end()
}

// normalized is a small network with batch norm and dropout.
var normalized = nn.Task{Outputs: 10}.WithHead(func(p nn.Params, x V) V {
	x = nn.BatchNorm(p.In("norm"), nn.Conv(p.In("conv"), x, nn.ConvSpec{Channels: 3, Size: [2]int{2, 2}, NoBias: true}))
	return nn.Dropout(p, x.ReLU().Flatten(), 0.3)
})

func TestTraining(t *testing.T) {
	sgd := optim.SGD{LR: 0.05}
	for name, c := range map[string]struct {
		model     nn.Model
		shape     []int
		optimizer optim.Optimizer
	}{
		"mlp":        {nn.MLP{Hidden: []int{17, 5}}, []int{16}, sgd},
		"momentum":   {nn.MLP{Hidden: []int{7}}, []int{6}, optim.SGD{LR: 0.05, Momentum: 0.9, WeightDecay: 0.1}},
		"adam":       {nn.MLP{Hidden: []int{7}}, []int{6}, optim.Adam{LR: 0.01, Betas: []float64{0.9, 0.999}, Eps: 1e-3}},
		"cnn":        {nn.CNN{Channels: []int{6, 24}, Kernel: 2, Hidden: 5}, []int{1, 8, 8}, sgd},
		"batch norm": {normalized, []int{2, 3, 3}, sgd},
		"lstm":       {nn.LSTMModel{Embed: 2, Hidden: 4, Layers: 2}, []int{3}, sgd},
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(1)
			r.spread = 0.001
			loss, w := r.model(c.model, Common, Keep, c.shape...)
			r.train(c.optimizer, loss, w)
			r.check(t, 1e-5, oracle, onCPU)
		})
	}
}

func TestNarrowing(t *testing.T) {
	for _, start := range []Start{Own, Common} {
		c := newFixture(1)
		c.spread, c.loop.Narrowing, c.phaseEnds = 0.001, []int{2, 1}, []int32{1, 3}
		loss, w := c.model(normalized, start, Keep, 2, 3, 3)
		c.train(optim.SGD{LR: 0.05, Momentum: 0.9}, loss.Mul(c.buffer(Own)), w)
		c.check(t, 1e-5, oracle)
	}
}

func TestOneClient(t *testing.T) {
	c := newFixture(1)
	c.loop.Clients, c.sizes = 1, [][]int{{4}, {0}, {3}}
	loss, w := c.model(normalized, Own, Keep, 2, 3, 3)
	c.train(optim.SGD{LR: 0.05}, loss, w)
	c.check(t, 1e-5, oracle)
}

func TestBodiesAlternate(t *testing.T) {
	for steps, sizes := range map[int][][]int{6: uneven, 2: uneven[:2]} {
		c := newFixture(1)
		c.loop.Steps, c.sizes, c.spread = steps, sizes, 1
		a, b := c.declare(fill(3, c.draw), Common, Keep), c.declare(fill(3, c.draw), Own, Record)
		for _, pair := range [][2][]float32{{a, b}, {b, a}} {
			c.Write(pair[0], c.Read(pair[1], 3).Scale(float64(c.draw())).Add(c.input(c.draw, 3).Mean(0)))
			c.end()
		}
		c.check(t, 1e-6, oracle, onCPU)
	}
}

func TestSumOverClients(t *testing.T) {
	c := newFixture(1)
	c.loop, c.sizes, c.spread = Loop{Clients: 4, Batch: 1, Steps: 1}, [][]int{{1, 1, 0, 1}}, 1
	w := c.buffer(Own, 5)
	c.starts[0][2][0] = nan // of the idle client
	c.Write(c.declare(make([]float32, 5), Zero, Total), w.Sub(c.buffer(Common, 5)).Scale(0.1))
	c.declare(fill(2, c.draw), Common, Keep)
	c.end()
	c.check(t, 1e-6, oracle, onCPU)
}

func TestNaNStaysWithItsClient(t *testing.T) {
	c := newFixture(1)
	loss, w := c.model(nn.CNN{Channels: []int{2}, Kernel: 2, Hidden: 3}, Own, Keep, 1, 5, 5)
	c.starts[0][1][0] = nan
	c.train(optim.SGD{LR: 0.05}, loss, w)
	c.check(t, 1e-5, oracle)
}

func TestEvaluationSharesWeights(t *testing.T) {
	c := newFixture(1)
	loss, _ := c.model(normalized, Common, Drop, 2, 3, 3)
	c.output(loss)
	c.end()
	m, err := Lower(c.loop)
	requireNoError(t, err)
	for _, expected := range []string{"feature_group_count = 1 ", "lhs_batching_dimensions = []", "precision HIGHEST"} {
		if !strings.Contains(m.Text, expected) {
			t.Errorf("the text lacks %q", expected)
		}
	}
	c.check(t, 1e-5, oracle, onCPU)

	c.loop.Precision = TF32
	m, err = Lower(c.loop)
	requireNoError(t, err)
	if strings.Contains(m.Text, "HIGHEST") {
		t.Error("TF32 has no effect")
	}
}

func TestRejections(t *testing.T) {
	for expected, trace := range map[string]func(t *fixture){
		"cannot take 0 steps":        func(t *fixture) { t.loop.Steps = 0 },
		"has no examples":            func(t *fixture) { t.output(t.Input(2)); t.loop.Examples = 0 },
		"does not fit":               func(t *fixture) { t.output(t.Input(2)); t.loop.Batch++ },
		"is too short for the shape": func(t *fixture) { t.output(t.buffer(Own, 2)); t.loop.Buffers[0].Len-- },
		"first axis only": func(t *fixture) {
			x := t.Input(1, 2, 2).Transpose(1, 0, 2, 3)
			t.output(graph.Attention(x, x, x, graph.AttentionOptions{}))
		},
		"fewer than 2³¹": func(t *fixture) { t.output(t.Iota(1 << 30).Scale(2).Gather(t.Input())) },
	} {
		c := newFixture(1)
		trace(c)
		c.end()
		if _, err := Lower(c.loop); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error with %q", err, expected)
		}
	}
}

func TestPlainSGDWritesNoGradient(t *testing.T) {
	const weights = 4 * 100 * 300 * 400 // bytes
	for momentum, expected := range map[float64][2]int64{0: {1, 4}, 0.9: {4, 8}} {
		c := newFixture(1)
		loss, w := c.model(nn.MLP{Hidden: []int{300}}, Common, Keep, 400)
		c.train(optim.SGD{LR: 0.05, Momentum: momentum}, loss, w)
		c.loop.Clients = 100
		m, err := Lower(c.loop)
		requireNoError(t, err)
		if m.Bytes < expected[0]*weights || m.Bytes > expected[1]*weights {
			t.Errorf("momentum %v: the estimate is %d bytes, for %d of weights", momentum, m.Bytes, weights)
		}
		if masked := strings.Contains(m.Text, "tensor<100x120000xi1>"); masked != (momentum > 0) {
			t.Errorf("momentum %v: the weights are masked: %v", momentum, masked)
		}
	}
}

func TestUnusedArgumentsAreLeftOut(t *testing.T) {
	c := newFixture(1)
	c.Input(2).Scale(3).Mul(c.buffer(Own, 2)).Add(c.Uniform())
	c.output(c.BatchSize())
	c.end()
	m, err := Lower(c.loop)
	requireNoError(t, err)
	var actual []Role
	for _, a := range m.Args {
		actual = append(actual, a.Role)
	}
	if slices.Sort(actual); !slices.Equal(actual, []Role{Count, Sizes, Contents}) {
		t.Errorf("the arguments are %v", m.Args)
	}
}
