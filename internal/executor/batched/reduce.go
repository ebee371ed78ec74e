package batched

import (
	"context"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/gpu"
	"github.com/starling/starling/nn"
)

// A deviceSum is the sum or weighted mean of the device-resident weights in one field of the clients' results.
type deviceSum struct {
	aggregate.Weighted
	fieldIndex []int
	isMean     bool
}

// listDeviceSums returns an empty sum for each field of t, at any depth of structs, that holds weights.
func listDeviceSums(types *aggregate.Types, t reflect.Type, fieldIndex ...int) (sums []*deviceSum) {
	switch isMean := t == types.Update || t == types.Mean; {
	case isMean || t == reflect.TypeFor[nn.Weights]():
		return []*deviceSum{{fieldIndex: fieldIndex, isMean: isMean}}
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			sums = append(sums, listDeviceSums(types, t.Field(i).Type, append(slices.Clip(fieldIndex), i)...)...)
		}
	}
	return sums
}

// readTerm returns the sum's field of a result.
func (s *deviceSum) readTerm(result reflect.Value) aggregate.Weighted {
	field := result.FieldByIndex(s.fieldIndex)
	if s.isMean {
		return *aggregate.AsWeighted(field)
	}
	return aggregate.Weighted{Value: aggregate.AsWeights(field), Weight: 1}
}

// takeTerms removes from results the terms that the device holds, if they have the same tensors, and returns them.
func (s *deviceSum) takeTerms(results []reflect.Value) (terms []aggregate.Weighted) {
	like := s.Value
	for _, result := range results {
		term := s.readTerm(result)
		if term.Weight > 0 && gpu.HoldsWeights(term.Value) && (like.Empty() || aggregate.HaveSameTensors(like, term.Value)) {
			terms, like = append(terms, term), term.Value
			result.FieldByIndex(s.fieldIndex).SetZero()
		}
	}
	return terms
}

// addBatch moves the device-resident terms of a client batch's results to the sum, which stays on the device.
func (e *batchExecutor) addBatch(sum *deviceSum, results []reflect.Value) {
	terms := sum.takeTerms(results)
	if terms == nil {
		return
	}
	divisor := 1.0
	if sum.isMean {
		divisor = 0
		for _, t := range terms {
			divisor += t.Weight
		}
	}
	loops := make([]*gpu.Loop, len(terms))
	e.local.MustRun(context.Background(), len(terms), func(i int) {
		loops[i] = gpu.Scale(terms[i].Weight/divisor, terms[i].Value.Residency(), engine.ListStorage(terms[i].Value))
	})
	batchSum := terms[0].Value.Zeros().WithResidency(e.workload.Server.Table())
	e.device.Sum(engine.ListStorage(batchSum), loops)
	switch sum.Weight += divisor; {
	case sum.Value.Empty():
		sum.Value = batchSum
	case sum.isMean:
		sum.Value.Lerp(batchSum, divisor/sum.Weight)
	default:
		sum.Value.Add(batchSum)
	}
	e.device.Materialize(engine.ListStorage(sum.Value))
}

// addTo adds the sum to total, the aggregate of the other terms. That needs a download, unless there were none.
func (s *deviceSum) addTo(total reflect.Value, reducer aggregate.Reducer) {
	field, sum := total.FieldByIndex(s.fieldIndex), reflect.ValueOf(s.Value)
	if s.isMean {
		sum = reflect.ValueOf(s.Weighted).Convert(field.Type())
	}
	switch {
	case s.Value.Empty():
	case field.IsZero():
		field.Set(sum)
	default:
		reducer.Add(field, sum)
	}
}
