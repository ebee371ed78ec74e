package fl_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/onnx"
)

// mixedReply has every kind of field that reduces.
type mixedReply struct {
	Update fl.Delta
	Mean   fl.Mean
	Sum    nn.Weights
	Each   fl.Each[fl.Delta]
	ByName map[string]fl.Delta
	Notes  fl.Each[[]float32]
}

// scriptedAlgorithm is an algorithm whose Local is given. Its server keeps the numbers of every total.
type scriptedAlgorithm struct {
	fl.Averaging
	local func(c *fl.Client, own *nn.Weights, global nn.Weights) mixedReply
	seen  *[]float32
}

func (a scriptedAlgorithm) Local(c *fl.Client, own *nn.Weights, global nn.Weights) mixedReply {
	return a.local(c, own, global)
}

func (a scriptedAlgorithm) Merge(s *fl.Server, _ *fl.None, total mixedReply) {
	all := []nn.Weights{total.Update.Value, total.Mean.Value, total.Sum, total.ByName["a"].Value}
	for _, d := range total.Each.Values() {
		all = append(all, d.Value)
	}
	for _, w := range all {
		for _, t := range w.Tensors() {
			*a.seen = append(*a.seen, t.Data...)
		}
	}
	*a.seen = append(*a.seen, slices.Concat(total.Notes.Values()...)...)
	s.Apply(total.Update.Value)
}

func trainCopy(c *fl.Client, from nn.Weights) nn.Weights {
	w := c.Copy(from)
	c.Fit(w)
	return w
}

func newMixedReply(c *fl.Client, update nn.Weights, notes ...float32) mixedReply {
	return mixedReply{Update: fl.Delta{Value: update, Weight: float64(c.Size())}, Notes: fl.Mine(c, notes)}
}

// Weights that stay on the GPU behave as any others, whatever is done with them.
func TestResidentWeightsMatchCPU(t *testing.T) {
	newCountingClient(t)
	for name, local := range map[string]func(c *fl.Client, own *nn.Weights, global nn.Weights) mixedReply{
		"one update in every field": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			d := fl.Delta{Value: trainCopy(c, global).Sub(global), Weight: 1 + float64(c.ID())}
			return mixedReply{Update: d, Mean: fl.Mean(d), Sum: d.Value, Each: fl.Mine(c, d), ByName: map[string]fl.Delta{"a": d}}
		},
		"a copy outlives its original": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w := trainCopy(c, global)
			before := c.Copy(w)
			c.Fit(w)
			w.Head().Fill(0)
			c.Fit(w)
			return newMixedReply(c, w.Sub(before).Scale(0.5).Add(before).Sub(global))
		},
		"each client its own way": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w := c.Copy(global)
			for range c.ID() % 3 {
				c.WithLR(0.01 * float64(c.ID())).Fit(w)
			}
			if c.ID()%2 == 0 {
				w.Tensor("head.bias").Data[0] += 0.1
			}
			reply := newMixedReply(c, w.Sub(global), float32(c.Loss(global, c.Data(data.Validation))))
			if c.ID() == 4 {
				reply.Update.Weight = 0
			}
			return reply
		},
		"with itself": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w := trainCopy(c, global)
			w.Add(w).Set(w).Scale(0.5)
			for range 6 { // more than a deferred expression holds
				w.AddScaled(0.1, global).Scale(1 / 1.1)
			}
			return newMixedReply(c, w.Sub(global))
		},
		"state that shares the update": func(c *fl.Client, own *nn.Weights, global nn.Weights) mixedReply {
			w := c.Copy(global).AddScaled(0.5, *own)
			c.Fit(w, fl.Linear(c.Zeros(global).AddScaled(0.1, *own)))
			*own = w.Sub(global)
			return newMixedReply(c, w)
		},
		"joined with memory of its own": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w := nn.Join(global.Encoder().Clone(), c.Copy(global.Head()))
			c.Fit(w)
			teacher := trainCopy(c, w)
			c.Fit(w, fl.Proximal(1, teacher))
			return newMixedReply(c, global.Zeros().Add(w).Sub(global), float32(teacher.Cosine(w)))
		},
		"an empty tensor": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w := c.Copy(nn.Join(nn.New("none", nil, 0), global))
			model := w.Without(w.Part("none"))
			c.Fit(model)
			w.Tensor("none")
			return newMixedReply(c, model.Sub(global))
		},
		"exported": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w, task := trainCopy(c, global), nn.Task{Shape: c.Schema().Shape, Outputs: 3}
			file := must(onnx.Encode(c.Net().Forward, w, task, nil))
			if !slices.Equal(file, must(onnx.Encode(c.Net().Forward, w.Clone(), task, nil))) {
				panic("the file has other weights")
			}
			return newMixedReply(c, w.Sub(global))
		},
		"a loop within a loop": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w, other := c.Copy(global), c.Copy(global)
			var losses []float32
			c.WithSteps(2).Loop(func(s *fl.Step) {
				loss := s.Loss(s.Read(w)).Mul(s.Scalar(c.Loss(w, c.Data(data.Test))))
				s.Watch(loss, func([]float32) {
					c.Gradient(other, global, c.Data(data.Test))
					losses = append(losses, float32(other.Norm()))
				})
				s.Minimize(loss, w)
			})
			return newMixedReply(c, w.Sub(global), losses...)
		},
		"storage that is read, and written by the batch": func(c *fl.Client, _ *nn.Weights, global nn.Weights) mixedReply {
			w, labels := c.Copy(global), make([]float32, min(4, c.Size()))
			c.Loop(func(s *fl.Step) {
				s.Minimize(s.Loss(s.Read(w)).Mul(s.Load(labels, len(labels)).Mean()), w)
				s.Store(labels, s.Y)
			})
			return newMixedReply(c, w.Sub(global), labels...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var seen [2][]float32
			for i, device := range []fl.Device{fl.CUDA{}, fl.CPU{}} {
				config := newGPUConfig(scriptedAlgorithm{local: local, seen: &seen[i]})
				config.Device = device
				runToCompletion(t, config)
			}
			assertAllClose(t, seen[0], seen[1])
		})
	}
}

func assertAllClose(t *testing.T, onGPU, onCPU []float32) {
	t.Helper()
	if len(onGPU) != len(onCPU) {
		t.Fatalf("the GPU shows %d numbers, and the CPU %d", len(onGPU), len(onCPU))
	}
	for i := 0; i < len(onCPU) && !t.Failed(); i++ {
		assertClose(t, fmt.Sprint("number ", i), float64(onGPU[i]), float64(onCPU[i]))
	}
}
