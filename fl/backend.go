package fl

import (
	"math/rand/v2"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/ir"
)

// stepOutputs holds the host buffers that a [Step] writes to on each batch.
type stepOutputs struct {
	loss        meanMetric
	logs        []meanMetric
	hooks       []stepHook
	predictions predictionReader
	private     *privateStep // nil without DP-SGD

	evaluationBatchSize int // 0 in a training step

	classCounts     []float32 // from [Step.CountClasses]
	globalPassCount int       // calls of [Step.ForwardGlobal]
}

// trace records body and prepares it to run. The caller closes the step.
func (c *Client) trace(m *optimizerState[*float32], body func(*Step)) *Step {
	w, rt := c.task.worker, c.task.runtime
	var s *Step
	if n := len(w.steps); n > 0 {
		s, w.steps = w.steps[n-1], w.steps[:n-1]
	} else {
		s = new(Step)
	}
	s.trace.Reset()
	s.trace.Constants = c.Constants()
	s.c, s.optimizerState, s.stepOutputs = c, m, stepOutputs{}
	s.X = s.trace.Input(rt.getStepInputShape()...)
	s.Y = s.trace.Input(rt.getLabelShape()...)
	if c.task.private != nil {
		s.enableDPSGD()
	}
	body(s)
	s.compiled.Program, s.compiled.Observer = s.trace.Program(), (*stepObserver)(s)
	if w.Backend.Residency() == nil {
		rt.device.prepareHostProgram(s.compiled.Program)
	}
	if w.Backend.Prepare(&s.compiled); c.task.mode == modeDryRun {
		rt.measureStep(s)
	}
	return s
}

// beginLoop starts a loop of about stepCount batches on the worker's backend.
func (c *Client) beginLoop(steps []*Step, set dataset.Set, batchSize, stepCount int) *engine.Loop {
	w, loop := c.task.worker, &steps[0].loop
	*loop = engine.Loop{
		Steps: loop.Steps[:0], State: loop.State, Set: set, BatchSize: batchSize, StepCount: stepCount,
		Random: c.task, Worker: w.Worker.Worker, OptimizerState: steps[0].optimizerState.slots,
	}
	for _, s := range steps {
		loop.Steps = append(loop.Steps, &s.compiled)
	}
	w.Backend.BeginLoop(loop)
	return loop
}

// stepObserver implements [engine.Observer] without adding exported methods to [Step].
type stepObserver Step

func (s *stepObserver) HasHooks() bool { return len(s.hooks) > 0 }

// close returns the step to its worker.
func (s *Step) close() {
	w := s.c.task.worker
	w.steps = append(w.steps, s)
}

func (s *stepObserver) Observe(examples int) {
	if s.private != nil && s.private.isBatchEmpty {
		return
	}
	s.loss.read(examples)
	for i := range s.logs {
		s.logs[i].read(examples)
	}
	for _, w := range s.hooks {
		w.callback(w.values[:countElements(w.shape, examples)])
	}
	if s.predictions.outputs != nil {
		s.predictions.read(&s.c.task.runtime.evaluator, examples)
	}
}

func (s *stepObserver) ListBuffers() [][]float32 {
	storage := [][]float32{s.loss.buffer, s.loss.weight, s.predictions.outputs, s.predictions.labels}
	for _, g := range s.logs {
		storage = append(storage, g.buffer, g.weight)
	}
	for _, w := range s.hooks {
		storage = append(storage, w.values)
	}
	return slices.DeleteFunc(storage, func(s []float32) bool { return s == nil })
}

// A meanMetric averages a scalar that each step writes to a buffer.
type meanMetric struct {
	name   string
	buffer []float32
	weight []float32 // of the batch; nil for its size
	aggregate.Mean
}

func (g *meanMetric) read(examples int) {
	weight := float64(examples)
	if g.weight != nil {
		weight = float64(g.weight[0])
	}
	if g.buffer != nil {
		g.Add(float64(g.buffer[0])*weight, weight)
	}
}

// A stepHook passes a value to a user's callback after each step.
type stepHook struct {
	shape    []int
	values   []float32
	callback func([]float32)
}

func countElements(shape []int, batch int) int { return ir.ShapeOf(shape...).Size(batch) }

// Uniform implements [engine.Random].
func (v *clientTask) Uniform(dst []float32) { fillUniform(dst, v.stream(drawStream)) }

// fillUniform fills dst with samples from [0, 1). Each draw gives two floats of 24 random bits.
func fillUniform(dst []float32, r *rand.Rand) {
	var bits uint64
	for i := range dst {
		if i%2 == 0 {
			bits = r.Uint64()
		}
		dst[i], bits = float32(bits&(1<<24-1))/(1<<24), bits>>32
	}
}
