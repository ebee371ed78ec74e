package fl

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// resolveTask derives the model's input and output from the dataset and the loss.
func (s *modelSpec) resolveTask() error {
	s.schema = s.config.Data.Schema
	s.schema.Targets = max(s.schema.Targets, 1)
	schema, classes := &s.schema, s.config.Model.Classes
	s.task = nn.Task{Shape: schema.Shape, Vocab: schema.Vocab, Outputs: schema.Targets, Target: s.config.Train.Loss.Target(), LabelShape: schema.LabelShape}
	for _, input := range schema.Inputs {
		s.task.Inputs = append(s.task.Inputs, nn.NamedInput(input))
	}
	s.evaluator = eval.Evaluator{Kind: metric.Values, Schema: schema, Metrics: s.config.Eval.Metrics}
	switch {
	case s.task.Target == nn.Classes && (schema.Classes == 0 || schema.Targets > 1 && schema.LabelShape == nil):
		return option.Errorf("train.loss", "needs one class for each example, but the labels are not that; use mse or bce")
	case s.task.Target == nn.Classes && classes > 0 && classes < schema.Classes:
		return option.Errorf("model.classes", "found %d, but the data has %d classes", classes, schema.Classes)
	case s.task.Target == nn.Classes:
		schema.Classes = cmp.Or(classes, schema.Classes)
		s.task.Outputs, s.evaluator.Kind = schema.Classes, metric.Classes
	case classes > 0:
		return option.Errorf("model.classes", "has no effect with this loss; remove it")
	case s.task.Target == nn.Survival && schema.Targets != 2:
		return option.Errorf("train.loss", "needs two labels for each example, a time and an event indicator, but there are %d%s", schema.Targets, s.formatOrigin())
	case s.task.Target == nn.Survival && s.config.Train.BatchSize == 1:
		return option.Errorf("train.batch_size", "found 1, but the loss compares the examples of a batch; give a larger size, or 0")
	case s.task.Target == nn.Survival:
		s.task.Outputs, s.evaluator.Kind = 1, metric.Survival
	case s.task.Target == nn.Binary && schema.Targets > 1:
		s.evaluator.Kind = metric.Tags
	case s.task.Target == nn.Binary && schema.Classes > 2:
		return option.Errorf("train.loss", "is for two classes, but the data has %d; use cross-entropy", schema.Classes)
	case s.task.Target == nn.Binary:
		s.evaluator.Kind = metric.Binary
	}
	return s.checkInputs()
}

// checkInputs compares the names of the data's inputs with the model's. The first input is matched by its index.
func (s *modelSpec) checkInputs() error {
	declared := nn.ListInputs(s.config.Model.Net)
	if len(declared) == 0 {
		declared = []string{"x"}
	}
	found := []string{"x"}
	for i, input := range s.task.Inputs {
		if i > 0 {
			found = append(found, input.Name)
		}
	}
	for _, name := range declared[1:] {
		if !slices.Contains(found[1:], name) {
			return option.Errorf("data", "the model has the inputs %v, but the array %q is missing%s; the input arrays are %v, and x feeds %s",
				declared, name, s.formatOrigin(), found, declared[0])
		}
	}
	for _, name := range found[1:] {
		if !slices.Contains(declared[1:], name) {
			return option.Errorf("data", "the array %q%s feeds no input; the model has the inputs %v, and x feeds %s", name, s.formatOrigin(), declared, declared[0])
		}
	}
	return nil
}

func (s *modelSpec) buildNetwork() (err error) {
	if s.net, err = s.config.Model.Net.Build(s.task); err != nil {
		return option.Under("model", err)
	}
	if s.net.Encoder == nil || s.net.Head == nil {
		return option.Errorf("model", "a network needs an Encoder and a Head")
	}
	if s.net.Objective != nil && s.schema.TargetScaling.Std != nil {
		return option.Errorf("data.scale", "standardizes the targets, which the network's own loss does not expect; set it to none")
	}
	s.net, s.warnings = s.net.CountPasses(), append(s.warnings, s.net.Warnings...)
	return nil
}

// buildModel makes the network's initial weights.
func (s *spec) buildModel() (err error) {
	if s.net.TrainingError != nil && !s.config.ReadOnly { // the network can only be evaluated
		return option.Under("model", s.net.TrainingError)
	}
	m := &s.config.Model
	s.initializer = weightInitializer{key: s.key, provided: m.Start, part: m.InitPart, parent: s.parent, used: map[string]bool{}}
	if m.Init != "" {
		if s.initializer.provided, err = s.config.Platform.ReadWeights(m.Init); err != nil {
			return option.Under("model.init", err)
		}
		if s.initializer.provided.Empty() {
			return option.Errorf("model.init", "%s holds no tensors; give a file that does, or remove this key", m.Init)
		}
	}
	if s.initializer.provided, s.initializer.part, err = s.net.StateDict.Reduce(s.initializer.provided, m.InitPart); err != nil {
		return option.Under("model.init", err)
	}
	err = executor.RecoverAsError(func() {
		s.initial = nn.Declare(nn.Weights{}, s.schema.Shape, s.initializer.initialize, func(p nn.Params, x graph.Value) {
			panicOnError(s.resolveLayout(s.net.Forward(p, x).Shape()))
		})
	})
	if _, exhausted := errors.AsType[*memlimit.Error](err); exhausted {
		return option.Errorf("model", "%w; %s", err, modelAdvice)
	}
	if _, traced := err.(*graph.Error); traced { //nolint:errorlint // a panic's own value
		return option.Errorf("model", "does not fit examples of shape %v: %w", s.schema.Shape, err)
	} else if err != nil {
		return err
	}
	return s.freeze()
}

// A weightInitializer gives tensors their initial values.
type weightInitializer struct {
	key      rng.Key
	provided nn.Weights // by the user
	part     []string   // the layers to take from provided; nil for all
	parent   nn.Weights // the model that a sub-model is cropped from
	used     map[string]bool
}

func (s *weightInitializer) covers(t nn.Spec) bool {
	return !s.provided.Empty() && (s.part == nil || t.Within(s.part...))
}

func (s *weightInitializer) initialize(t nn.Tensor, init nn.Init) {
	if s.parent.Has(t.Name) && t.FitsIn(s.parent.Tensor(t.Name).Spec) {
		t.Crop(s.parent.Tensor(t.Name))
		return
	}
	if !s.covers(t.Spec) {
		init.Draw(t, s.key.Stream("start "+t.Name))
		return
	}
	if !s.provided.Has(t.Name) {
		panic(option.Errorf("model.init", "has no tensor %s %v; to start only some layers from it, list them in init_part", t.Name, t.Shape))
	}
	given := s.provided.Tensor(t.Name)
	if !slices.Equal(given.Shape, t.Shape) {
		panic(option.Errorf("model.init", "tensor %s has shape %v, but the model needs %v", t.Name, given.Shape, t.Shape))
	}
	if t.Role != nn.Frozen && slices.ContainsFunc(given.Data, func(x float32) bool { return math.IsInf(float64(x), 0) }) {
		panic(option.Errorf("model.init", "tensor %s holds an infinity; only a buffer may", t.Name))
	}
	copy(t.Data, given.Data)
	s.used[t.Name] = true
}

// finish checks, once every tensor has been declared, that every provided tensor was used.
func (s *weightInitializer) finish() error {
	if s.provided.Empty() && s.part != nil {
		return option.Errorf("model.init_part", "has no effect without model.init")
	}
	for _, layer := range s.part {
		if s.provided.Part(layer).Empty() {
			return option.Errorf("model.init_part", "model.init has no layer %q; its tensors are %v", layer, s.provided)
		}
	}
	for _, t := range s.provided.Tensors() {
		if s.covers(t.Spec) && !s.used[t.Name] {
			return option.Errorf("model.init", "has a tensor %s that the model lacks; to take only some layers, list them in init_part", t.Name)
		}
	}
	s.provided = nn.Weights{}
	return nil
}

// constants are the tensors of a model that never change: its frozen layers and its buffers. One copy serves all
// workers. Traces find them by name, so no message, update, state or checkpoint holds them.
type constants struct {
	nn.Weights
	declared nn.Weights    // the whole model, for the order of its tensors
	getHash  func() []byte // of their names, shapes and values; nil if there are none
}

func hashTensors(w nn.Weights) []byte {
	if w.Empty() {
		return nil
	}
	h := sha256.New()
	for _, t := range w.Tensors() {
		fmt.Fprintf(h, "%q%v", t.Name, t.Shape)
		h.Write(codec.AsBytes(t.Data))
	}
	return h.Sum(nil)
}

// joinCopy returns a copy of w with the constants, in the order of declaration. Empty weights stay empty.
func (c *constants) joinCopy(w nn.Weights) nn.Weights {
	if w.Empty() || c.Empty() {
		return w.Clone()
	}
	return nn.Join(c.declared.Filter(func(t nn.Spec) bool { return t.Role == nn.Frozen || w.Has(t.Name) }), w).Clone()
}

// findChanged returns the name of a constant that has other values in w, or "".
func (c *constants) findChanged(w nn.Weights) string {
	for _, t := range w.Tensors() {
		if c.Has(t.Name) && !slices.Equal(t.Data, c.Tensor(t.Name).Data) {
			return t.Name
		}
	}
	return ""
}

// Constants returns the model's frozen tensors and buffers, which must not be modified. They are in no other weights:
// a traced step finds them by name.
func (c *Client) Constants() nn.Weights { return c.model.constants.Weights }

// Constants returns what [Client.Constants] does.
func (s *Server) Constants() nn.Weights { return s.runtime.constants.Weights }
