package bridge

import (
	"errors"
	"fmt"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/internal/traced"
	"github.com/starling/starling/nn"
)

// settings are those of Client.with_settings in Python. A zero field changes nothing.
type settings struct {
	Epochs      int                `json:"epochs"`
	Steps       int                `json:"steps"`
	LR          *float64           `json:"lr"`
	WeightDecay map[string]float64 `json:"weight_decay"` // by layer
	Split       string             `json:"split"`
	Batch       *int               `json:"batch"` // an index into the scope's batches

	// Handles:
	Trained        int     `json:"trained"`
	GradientOffset int     `json:"gradient_offset"`
	Anchor         int     `json:"anchor"`
	Mu             float64 `json:"mu"`
}

func (t *settings) listHandles() []int { return []int{t.Trained, t.GradientOffset, t.Anchor} }

// configureClient returns the client with the settings of op.
func (s *scope) configureClient(op *operation) *fl.Client {
	c, t := s.client, &op.Client
	if t.Batch != nil {
		c = c.WithBatch(s.selectExamples(op))
	} else if t.Split != "" && t.Split != "train" {
		c = c.WithData(s.selectExamples(op))
	}
	if t.Epochs > 0 {
		c = c.WithEpochs(t.Epochs)
	}
	if t.Steps > 0 {
		c = c.WithSteps(t.Steps)
	}
	if t.LR != nil {
		c = c.WithLR(*t.LR)
	}
	for _, layer := range sortKeys(t.WeightDecay) { // a layer precedes its sublayers, which override it
		layers := c.Net().StateDict.ResolveLayers(layer)
		if c.Initial().Part(layers...).Empty() {
			panic(fmt.Errorf("weight_decay: there is no layer %q; the tensors are %v", layer, c.Initial()))
		}
		c = c.WithDecay(t.WeightDecay[layer], layers...)
	}
	return c
}

// selectExamples returns the examples that the settings of op select.
func (s *scope) selectExamples(op *operation) data.Set {
	if op.Client.Batch != nil {
		return s.batches[*op.Client.Batch]
	}
	return s.client.Data(map[string]data.Split{"validation": data.Validation, "test": data.Test}[op.Client.Split])
}

// bindLoss returns a function that traces the loss of op, which is the configured one unless Python has given its own.
func (s *scope) bindLoss(op *operation) func(*fl.Step, nn.Params) graph.Value {
	if op.Loss == nil {
		return (*fl.Step).Loss
	}
	program, _ := s.session.losses.Load(*op.Loss)
	var tensors [][]float32
	for _, blob := range op.Blobs {
		tensors = append(tensors, viewAs[float32](s.input[blob]))
	}
	return func(step *fl.Step, p nn.Params) graph.Value {
		var frozen []nn.Params
		for _, input := range op.Inputs[1:] {
			frozen = append(frozen, step.Frozen(s.getWeights(input)))
		}
		return program.(*traced.Program).Loss(p, step.X, step.Y, frozen, tensors)
	}
}

// newTorchRequest is [scope.bindLoss] for the torch backend, on which the only blob of op is the pickled loss.
func (s *scope) newTorchRequest(op *operation, kind external.Kind, w nn.Weights) external.Request {
	request := external.Request{Kind: kind, Weights: w}
	if op.Loss != nil {
		request.Loss = s.input[op.Blobs[0]]
	}
	for _, input := range op.Inputs[1:] {
		request.LossArguments = append(request.LossArguments, s.getWeights(input))
	}
	return request
}

func (s *scope) fit(op *operation) handle {
	c := s.configureClient(op)
	result, t := s.takeFirstInput(op), &op.Client
	w := result
	if t.Trained != 0 {
		w = nn.Join(w, w.Without(s.getWeights(t.Trained)).Freeze())
	}
	var penalties []fl.Penalty
	if t.GradientOffset != 0 {
		penalties = append(penalties, fl.Linear(s.getWeights(t.GradientOffset).Trainable()))
	}
	if t.Anchor != 0 && t.Mu != 0 {
		penalties = append(penalties, fl.Proximal(t.Mu, s.getWeights(t.Anchor)))
	}
	switch {
	case op.Loss == nil:
		s.lastStats = c.Fit(w, penalties...)
	case s.session.torch != nil:
		s.lastStats = c.WithPenalties(penalties...).RunExternal(s.newTorchRequest(op, external.Fit, w))
	default:
		traceLoss := s.bindLoss(op)
		s.lastStats = c.WithPenalties(penalties...).Loop(func(step *fl.Step) { step.Minimize(traceLoss(step, step.Read(w)), w) })
	}
	return handle{result, true}
}

// computeGradient returns the gradient of the mean loss on the selected examples. It is zero for buffers.
func (s *scope) computeGradient(op *operation) handle {
	c, set := s.configureClient(op), s.selectExamples(op)
	w := s.getWeights(op.Inputs[0])
	gradient := s.createZeros(w)
	if s.session.torch != nil {
		request := s.newTorchRequest(op, external.Gradient, w)
		request.Gradient = gradient
		c.Uncounted().WithBatch(set).RunExternal(request)
		return handle{gradient, true}
	}
	traceLoss := s.bindLoss(op)
	c.Uncounted().WithBatch(set).Loop(func(step *fl.Step) {
		p := step.Read(w)
		step.Set(gradient, nn.Grad(traceLoss(step, p), p))
	})
	return handle{gradient, true}
}

func (s *scope) computeLoss(op *operation) any {
	c, set := s.configureClient(op), s.selectExamples(op)
	return number(c.Loss(s.getWeights(op.Inputs[0]), set))
}

// listBatches draws the batches of a training loop, and returns the index of the first and the size of each.
func (s *scope) listBatches(op *operation) any {
	c := s.configureClient(op)
	first, sizes := len(s.batches), []int{}
	for _, batch := range c.Batches() {
		s.batches, sizes = append(s.batches, readAll(batch, c.Schema())), append(sizes, batch.Len()) // fixes its augmentation
	}
	return []any{first, sizes}
}

// readExamples returns the selected examples, or at most Number of them if that is positive.
func (s *scope) readExamples(op *operation) any {
	set := s.selectExamples(op)
	if op.Number > 0 {
		set = data.Slice(set, 0, min(set.Len(), int(op.Number)))
	}
	return s.encodeSet(set)
}

// readSample returns Number examples to verify a recorded loss on. They influence no result, so privacy allows it.
func (s *scope) readSample(op *operation) any {
	return s.encodeSet(sampleExamples(s.session.loaded, int(op.Number)))
}

func (s *scope) encodeSet(set data.Set) any {
	kind := data.RealLabels
	if s.session.experiment.Train.Loss.Target() == nn.Classes {
		kind = data.ClassLabels
	}
	return encodeExamples(set, s.client.Schema(), kind, &s.output)
}

// computeOutputs returns the outputs or the features of the selected examples, in evaluation mode.
func (s *scope) computeOutputs(op *operation) any {
	c, set := s.configureClient(op), s.selectExamples(op)
	w, forward, kind := s.getWeights(op.Inputs[0]), (*fl.Step).Forward, external.Outputs
	if op.Name == "compute_features" {
		forward, kind = (*fl.Step).Features, external.Features
	}
	if set.Len() == 0 {
		panic(errors.New("the client has no examples in this split"))
	}
	var values []float32
	var shape []int
	for from := 0; from < set.Len(); from += eval.BatchSize {
		to := min(from+eval.BatchSize, set.Len())
		batch := c.Uncounted().WithBatch(data.Slice(set, from, to))
		if s.session.torch != nil {
			consume := func(results dataset.Dense, resultShape []int) {
				values, shape = append(values, results.X...), resultShape
			}
			batch.RunExternal(external.Request{Kind: kind, Weights: w, Consume: consume})
			continue
		}
		batch.Loop(func(step *fl.Step) {
			output := forward(step, step.Frozen(w))
			shape = output.Shape()[1:]
			width := dataset.CountElements(shape)
			if values == nil {
				values = make([]float32, set.Len()*width)
			}
			step.Store(values[from*width:to*width], output)
		})
	}
	return tensorSpec{Shape: slices.Insert(slices.Clone(shape), 0, set.Len()), Blob: s.output.add(viewAsBytes(values))}
}
