package fl

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A Predictor is a trained model, apart from its simulation and its data.
type Predictor struct {
	Task    nn.Task
	Network nn.Network
	Weights nn.Weights

	spec *modelSpec
}

// NewPredictor returns the model that config describes, for examples of the given schema. It keeps w, which is a
// result of [Sim.Shared] or [Sim.Personal], or has been loaded from one.
func NewPredictor(config Config, schema dataset.Schema, w nn.Weights) (*Predictor, error) {
	config.Data = &dataset.Dataset{Schema: schema}
	if err := option.Complete(&config); err != nil {
		return nil, err
	}
	s := &modelSpec{config: config}
	if err := runInOrder(s.resolveAlgorithm, s.resolveTask, s.buildNetwork); err != nil {
		return nil, err
	}
	p := &Predictor{Task: s.task, Network: s.net, spec: s}
	err := executor.RecoverAsError(func() {
		// A file does not say which tensors are the head's, or in which order, so declare them again.
		own := nn.Declare(nn.Weights{}, s.task.Shape, func(nn.Tensor, nn.Init) {}, func(p nn.Params, x graph.Value) {
			panicOnError(s.resolveLayout(s.net.Forward(p, x).Shape()))
		})
		own = own.Filter(func(t nn.Spec) bool { return w.Has(t.Name) })
		for i, t := range own.Tensors() {
			given := w.Tensor(t.Name)
			if !slices.Equal(given.Shape, t.Shape) {
				panic(fmt.Errorf("tensor %s has shape %v, but the model needs %v", t.Name, given.Shape, t.Shape))
			}
			own.Tensors()[i].Data = given.Data
		}
		p.Weights = nn.Join(own, nn.Of(w.Without(own).Tensors()...))
		p.trace(nil)
	})
	if err != nil {
		return nil, fmt.Errorf("the weights do not fit the model: %w", err)
	}
	return p, nil
}

// Forward traces the outputs as the algorithm computes them: standardized, if the targets were.
func (p *Predictor) Forward(params nn.Params, x graph.Value) graph.Value {
	return p.spec.algorithm.forward(p.Network, params, x)
}

// trace returns a step that leaves a batch's outputs in storage, if that is not nil.
func (p *Predictor) trace(storage []float32) *nn.Trace {
	t := new(nn.Trace)
	out := p.Forward(t.Params(p.Weights, false), t.Input(p.Task.Shape...))
	if p.spec.evaluator.Kind == metric.Classes {
		out = p.spec.layout.arrangeRows(out)
	}
	if storage != nil {
		t.Write(storage, out)
	}
	return t
}

// Predict yields the outputs on some examples, a batch at a time, until ctx is canceled. Each batch reuses the
// memory of the one before. Regression values are in their original units. A class at each position gives a row for each
// position; any other label gives one for each example.
func (p *Predictor) Predict(ctx context.Context, on dataset.Set) iter.Seq[metric.Predictions] {
	return func(yield func(metric.Predictions) bool) {
		e := p.spec.evaluator
		width, targets := e.CountOutputs(), p.spec.schema.Targets
		if e.Kind != metric.Classes && e.PositionCount > 1 {
			if e.OutputCount = width; e.Kind == metric.Binary {
				e.Kind = metric.Tags
			}
		}
		outputs, labels := make([]float32, e.BatchSize*width), make([]float32, e.BatchSize*targets)
		step := cpu.NewExecutor(cpu.NewPlanCache()).Prepare(p.trace(outputs).Program())
		batchSize := max(1, min(e.BatchSize, on.Len()))
		for batchSize > 1 && memlimit.Check("a batch", step.ComputeWorkingBytes(batchSize)+4*float64(batchSize*p.spec.schema.Width())) != nil {
			batchSize /= 2
		}
		x := make([]float32, batchSize*p.spec.schema.Width())
		var order []int
		for at := 0; at < on.Len() && ctx.Err() == nil; at += batchSize {
			rows := fillRange(&order, at, min(at+batchSize, on.Len()))
			batch := batchFeed{x[:len(rows)*p.spec.schema.Width()], p.spec.schema.Width()}
			on.Read(rows, batch.x, labels[:len(rows)*targets])
			step.Run(nil, len(rows), batch)
			predictions := e.NewPredictions(outputs[:len(rows)*width], labels[:len(rows)*targets])
			p.spec.schema.TargetScaling.Restore(predictions.Outputs)
			p.spec.schema.TargetScaling.Restore(predictions.Labels)
			if !yield(predictions) {
				return
			}
		}
	}
}

// batchFeed feeds a step with inputs that are in memory.
type batchFeed struct {
	x     []float32
	width int
}

func (h batchFeed) Rows(from, to int, inputs [][]float32) {
	copy(inputs[0], h.x[from*h.width:to*h.width])
}

func (batchFeed) Uniform([]float32) { panic("fl: a model draws random numbers while it predicts") }
