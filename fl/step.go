package fl

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// A Step is the body of a training loop, being traced. Its effects happen in program order, and a value keeps what
// it read.
type Step struct {
	X graph.Value // the batch's inputs
	Y graph.Value // its labels: [batch, ...positions] if they have positions, [batch] for classes, otherwise [batch, labels]

	c              *Client
	trace          nn.Trace
	optimizerState *optimizerState[*float32] // by the tensor's storage
	stepOutputs

	externalPenalties *[]external.Penalty // see [Step.recordPenalty]

	// Reused from trace to trace.
	compiled engine.Step
	loop     engine.Loop
	order    []int // a buffer for the rows of a batch
}

// Read returns w for training.
func (s *Step) Read(w nn.Weights) nn.Params { return s.trace.Params(w, true) }

// Frozen returns w as a constant that behaves as in evaluation, such as a teacher.
func (s *Step) Frozen(w nn.Weights) nn.Params { return s.trace.Params(w, false).Detach() }

// Set replaces the tensors of w by those of p with the same names.
func (s *Step) Set(w nn.Weights, p nn.Params) { s.trace.Set(w, p) }

// Load returns the numbers in storage as a value of the given shape. With no shape it is a scalar.
func (s *Step) Load(storage []float32, shape ...int) graph.Value {
	return s.trace.Read(storage, shape...)
}

// Store writes v to storage, where the next step and the caller of the loop find it.
func (s *Step) Store(storage []float32, v graph.Value) {
	if size, _ := s.c.countBatches(s.c.set.Len()); countElements(v.Shape(), size) > len(storage) {
		graph.Failf("Store", "%v does not fit in %d numbers for a batch of %d", v, len(storage), size)
	}
	s.trace.Write(storage, v)
}

// CountClasses makes each step add its batch's examples of each class to counts. Unlike values from [Step.Store], the
// counts are known to the clock before the client trains, so the size of a reply may depend on them.
func (s *Step) CountClasses(counts []float32) {
	s.classCounts = counts
	s.Store(counts, s.Load(counts, len(counts)).Add(s.Y.OneHot(len(counts)).Sum(0)))
}

// Scalar returns x as a value.
func (s *Step) Scalar(x float64) graph.Value { return s.trace.Scalar(x) }

// Forward returns the outputs of the model p on the batch.
func (s *Step) Forward(p nn.Params) graph.Value {
	rt := s.c.task.runtime
	if rt.external != nil {
		return s.X
	}
	return rt.algorithm.forward(s.c.Net(), p, s.X)
}

// Features returns the encoder's output on the batch.
func (s *Step) Features(p nn.Params) graph.Value { return s.c.Net().Encoder(p, s.X) }

// Gradient returns the gradient of [Step.Loss].
func (s *Step) Gradient(p nn.Params) nn.Params { return nn.Grad(s.Loss(p), p) }

// Minimize takes one step of the optimizer on w, down the gradient of loss.
func (s *Step) Minimize(loss graph.Value, w nn.Weights) {
	s.reportLoss(loss)
	s.Descend(w, nn.Grad(loss, s.Read(w)))
}

// Descend takes one step of the optimizer on w with the gradient g: it adds the algorithm's penalties, clips, and
// moves the tensors that g has. Each set of weights has its own optimizer state. It also moves w's batch-norm
// statistics by the latest pass.
func (s *Step) Descend(w nn.Weights, g nn.Params) {
	c, trained := s.c, w.Trainable()
	p := s.Read(trained)
	g = g.Filter(func(t nn.Spec) bool { return trained.Has(t.Name) })
	if len(g.Names()) == 0 {
		graph.Failf("Descend", "the loss does not depend on these weights as they are now; trace it from Read of them, after their last change")
	}
	for _, penalty := range c.penalties {
		g = g.Add(penalty(s, p))
		c.task.hasAppliedPenalty = true
	}
	if c.clip > 0 {
		g = optim.Clip(g, c.clip)
	}
	s.Set(trained, g.Zip(p, func(t nn.Spec, g, w graph.Value) graph.Value {
		return c.optimizer.Step(c.resolveRates(t), w, g, s.optimizerState.bindTensor(&trained.WithResidency(nil).Tensor(t.Name).Data[0]))
	}))
	if s.private != nil { // batch norm is frozen, and so is its count of batches
		w = w.Filter(func(t nn.Spec) bool { return t.Role != nn.Counter })
	}
	s.trace.ApplyBufferUpdates(w)
}

// Log adds the mean of v, weighted by the batch's size, to the round's metric
// logs.name.
func (s *Step) Log(name string, v graph.Value) {
	s.logs = append(s.logs, s.newMeanMetric(name, v.Mean()))
}

// Watch calls callback after each step with the value of v, row-major. The slice is reused. Clients train concurrently, so callback
// must be safe for that, unless there is one worker. On a GPU, it slows the loop.
func (s *Step) Watch(v graph.Value, callback func(values []float32)) {
	if s.private == nil && s.c.task.mode == modeDryRun || s.c.task.meter != nil { // DP-SGD checks the store in the dry run
		return
	}
	size, _ := s.c.countBatches(s.c.set.Len())
	w := stepHook{shape: v.Shape(), callback: callback}
	w.values = s.c.task.worker.Stack.Alloc(countElements(w.shape, max(size, 1)))
	s.Store(w.values, v)
	s.hooks = append(s.hooks, w)
}

func (s *Step) reportLoss(loss graph.Value) {
	if s.loss.buffer == nil {
		s.loss = s.newMeanMetric("", loss)
	}
}

func (s *Step) newMeanMetric(name string, v graph.Value) meanMetric {
	g := meanMetric{name: name, buffer: s.c.task.worker.Stack.Alloc(1)}
	s.Store(g.buffer, v)
	return g
}

// setWeight makes a batch count in the mean by the scalar weight, instead of by its size.
func (s *Step) setWeight(mean *meanMetric, weight graph.Value) {
	mean.weight = s.c.task.worker.Stack.Alloc(1)
	s.Store(mean.weight, weight)
}
