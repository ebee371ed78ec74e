package bridge

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/nn"
)

// weightsOperations are the operations whose result is a handle.
var weightsOperations = map[string]func(*scope, *operation) handle{
	"add": newBinaryOperation(func(a, b nn.Weights, k float64) { a.AddScaled(k, b) }),
	"multiply": newBinaryOperation(func(a, b nn.Weights, _ float64) {
		combineValues(a, b, func(x, y float32) float32 { return x * y })
	}),
	"divide": newBinaryOperation(func(a, b nn.Weights, _ float64) {
		combineValues(a, b, func(x, y float32) float32 { return x / y })
	}),
	"scale": func(s *scope, op *operation) handle {
		return handle{s.takeFirstInput(op).Scale(float64(op.Number)), true}
	},
	"shift": newUnaryOperation(func(x, k float64) float64 { return x + k }),
	"power": newUnaryOperation(math.Pow),
	"zeros": func(s *scope, op *operation) handle { return handle{s.createZeros(s.getWeights(op.Inputs[0])), true} },

	"trainable": newViewOperation(nn.Weights.Trainable),
	"buffers":   newViewOperation(func(w nn.Weights) nn.Weights { return w.Without(w.Trainable()) }),
	"encoder":   newViewOperation(nn.Weights.Encoder),
	"head":      newViewOperation(nn.Weights.Head),
	"select": func(s *scope, op *operation) handle {
		w := s.shareWeights(op.Inputs[0])
		return handle{Weights: w.Without(w.Without(s.findPart(op)))}
	},
	"without": func(s *scope, op *operation) handle {
		return handle{Weights: s.shareWeights(op.Inputs[0]).Without(s.findPart(op))}
	},
	"join": func(s *scope, op *operation) handle {
		return handle{Weights: nn.Join(s.shareWeights(op.Inputs[0]), s.shareWeights(op.Inputs[1]))}
	},

	"upload": func(s *scope, op *operation) handle {
		p := s.getParticipant()
		w := must(decodeStateDict(op.Tensors, s.input, p.Net(), p.Initial()))
		return handle{Weights: w.Without(p.Constants())}
	},
	"initial_model":    func(s *scope, _ *operation) handle { return handle{Weights: s.getParticipant().Initial()} },
	"global_model":     (*scope).getGlobalModel,
	"fit":              (*scope).fit,
	"compute_gradient": (*scope).computeGradient,
}

// queries are the operations that return a value to Python, or only have an effect.
var queries = map[string]func(*scope, *operation) any{
	"dot": func(s *scope, op *operation) any {
		a, b := s.getWeights(op.Inputs[0]).Trainable(), s.getWeights(op.Inputs[1]).Trainable()
		checkSameNames(a, b)
		return number(a.Dot(b))
	},
	"describe": func(s *scope, op *operation) any { return describeTensors(s.getWeights(op.Inputs[0])) },
	"download": func(s *scope, op *operation) any {
		w := s.getWeights(op.Inputs[0])
		return encodeTensors(w.Filter(func(t nn.Spec) bool { return op.Names == nil || slices.Contains(op.Names, t.Name) }), &s.output)
	},
	"state_dict": func(s *scope, op *operation) any {
		w, p := s.getWeights(op.Inputs[0]), s.getParticipant()
		if p.Initial().Without(w).Empty() {
			w = p.Net().StateDict.Expand(nn.Join(w, p.Constants()))
		}
		return encodeTensors(w, &s.output)
	},
	"describe_model": func(s *scope, _ *operation) any {
		return describeTensors(nn.Join(s.getParticipant().Initial(), s.getParticipant().Constants()))
	},
	"class_count": func(s *scope, _ *operation) any { return s.getParticipant().Schema().Classes },
	"log": func(s *scope, op *operation) any { //nolint:unparam // the table fixes the signature
		s.checkMutable("log")
		s.getParticipant().Log(op.Names[0], float64(op.Number))
		return nil
	},

	"set_global_model": (*scope).setGlobalModel,
	"apply_update":     (*scope).applyUpdate,
	"list_clients": func(s *scope, _ *operation) any {
		roster := s.server.Clients()
		counts := make([]int, roster.Len())
		for i := range counts {
			counts[i] = roster.Size(fl.ID(i))
		}
		return []any{listClientIDs(roster), counts}
	},
	"list_cohort": func(s *scope, _ *operation) any {
		ids := []string{}
		for _, id := range s.server.Cohort() {
			ids = append(ids, s.server.Clients().Name(id))
		}
		return ids
	},

	"register_loss": func(s *scope, op *operation) any { //nolint:unparam // the table fixes the signature
		s.session.losses.Store(*op.Loss, verifyProgram(s.input[op.Blobs[0]], s.input[op.Blobs[1]]))
		return nil
	},
	"last_fit": func(s *scope, _ *operation) any {
		return []any{s.lastStats.Steps, s.lastStats.Examples, number(s.lastStats.Loss)}
	},
	"label_counts":     func(s *scope, _ *operation) any { return s.client.LabelCounts() },
	"list_batches":     (*scope).listBatches,
	"read_examples":    (*scope).readExamples,
	"read_sample":      (*scope).readSample,
	"compute_loss":     (*scope).computeLoss,
	"compute_outputs":  (*scope).computeOutputs,
	"compute_features": (*scope).computeOutputs,
}

func newBinaryOperation(modify func(a, b nn.Weights, k float64)) func(*scope, *operation) handle {
	return func(s *scope, op *operation) handle {
		a, b := s.takeFirstInput(op), s.getWeights(op.Inputs[1])
		checkSameNames(a, b)
		modify(a, b, float64(op.Number))
		return handle{a, true}
	}
}

func newUnaryOperation(apply func(x, k float64) float64) func(*scope, *operation) handle {
	return func(s *scope, op *operation) handle {
		w := s.takeFirstInput(op)
		combineValues(w, w, func(x, _ float32) float32 { return float32(apply(float64(x), float64(op.Number))) })
		return handle{w, true}
	}
}

func newViewOperation(view func(nn.Weights) nn.Weights) func(*scope, *operation) handle {
	return func(s *scope, op *operation) handle { return handle{Weights: view(s.shareWeights(op.Inputs[0]))} }
}

// combineValues replaces each value of a by combine of it and the corresponding value of b.
func combineValues(a, b nn.Weights, combine func(x, y float32) float32) {
	for _, t := range a.Tensors() {
		other := b.Tensor(t.Name)
		if !slices.Equal(t.Shape, other.Shape) {
			panic(fmt.Errorf("tensor %s has shape %v on one side and %v on the other", t.Name, t.Shape, other.Shape))
		}
		for i, y := range other.Data {
			t.Data[i] = combine(t.Data[i], y)
		}
	}
}

// checkSameNames rejects operands of which one has a tensor that the other lacks.
func checkSameNames(a, b nn.Weights) {
	if aggregate.HaveSameTensors(a, b) {
		return
	}
	if onlyA, onlyB := a.Without(b), b.Without(a); !onlyA.Empty() || !onlyB.Empty() {
		panic(fmt.Errorf("the weights have different tensors: only the first has %v, and only the second has %v; use select or | to match them", onlyA, onlyB))
	}
}

// findPart returns weights with the names that op gives: those of its later inputs, and those within its layers.
func (s *scope) findPart(op *operation) (part nn.Weights) {
	w, p := s.getWeights(op.Inputs[0]), s.getParticipant()
	for _, input := range op.Inputs[1:] {
		part = nn.Join(part, s.getWeights(input))
	}
	for _, layer := range op.Names {
		layers := p.Net().StateDict.ResolveLayers(layer)
		if w.Part(layers...).Empty() && p.Initial().Part(layers...).Empty() && p.Constants().Part(layers...).Empty() {
			panic(fmt.Errorf("there is no layer %q; the tensors are %v", layer, w))
		}
		part = nn.Join(part, w.Part(layers...))
	}
	return part
}

func describeTensors(w nn.Weights) []tensorSpec {
	specs := []tensorSpec{}
	for _, t := range w.WithResidency(nil).Tensors() {
		specs = append(specs, tensorSpec{Name: t.Name, Shape: t.Shape})
	}
	return specs
}

func (s *scope) checkMutable(action string) {
	if s.method == "create_message" {
		panic(fmt.Errorf("create_message cannot call %s, since it runs concurrently and during evaluation", action))
	}
}

// getGlobalModel copies the model wherever the handle could outlive a change to it.
func (s *scope) getGlobalModel(*operation) handle {
	if s.method == "create_message" {
		return handle{Weights: s.server.Model}
	}
	return handle{s.server.Model.Clone(), true}
}

func (s *scope) setGlobalModel(op *operation) any {
	switch w := s.getWeights(op.Inputs[0]); s.method {
	case "init_server":
		s.server.Model = w.Clone()
	case "update_server":
		checkSameNames(s.server.Model, w)
		s.server.Model.Set(w)
	default:
		panic(fmt.Errorf("%s cannot set server.model; only init_server and update_server can", s.method))
	}
	return nil
}

func (s *scope) applyUpdate(op *operation) any {
	delta := s.getWeights(op.Inputs[0])
	if s.method != "update_server" {
		panic(errors.New("only update_server can call apply_update"))
	}
	if unknown := delta.Without(s.server.Model); !unknown.Empty() {
		panic(fmt.Errorf("the update has the tensors %v, which server.model lacks; select the shared ones", unknown))
	}
	s.server.Apply(delta)
	return nil
}
