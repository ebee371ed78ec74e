// Package aggregate reduces client results: serializable values that are added field by field, in a fixed tree, so that
// the aggregate is bitwise identical for any number of workers.
package aggregate

import (
	"fmt"
	"reflect"

	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/pool"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// Types identifies the types of package fl that have their own reduction rule.
type Types struct {
	Update, Mean reflect.Type // convertible to [Weighted]; reduced to a weighted mean
	Gathered     reflect.Type // an interface of the slices that are concatenated; an element's first field is a client index
}

var (
	weightsType  = reflect.TypeFor[nn.Weights]()
	floatsType   = reflect.TypeFor[[]float32]()
	integersType = reflect.TypeFor[[]int64]()
	bytesType    = reflect.TypeFor[[]byte]()
)

func (types *Types) isGathered(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Implements(types.Gathered)
}

// CheckReducible returns an error if a serializable value of type t has a part that cannot be reduced.
func (types *Types) CheckReducible(t reflect.Type) error {
	switch {
	case t == weightsType || types.isGathered(t):
	case t.Kind() == reflect.Bool || t.Kind() == reflect.String:
		return fmt.Errorf("a reply holds a %v, which cannot be summed; put it in an fl.Each", t)
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if err := types.CheckReducible(f.Type); err != nil {
				return err
			}
		}
	case !codec.IsNumber(reflect.Zero(t)):
		return types.CheckReducible(t.Elem())
	}
	return nil
}

// A Mean is a weighted mean of scalars. It is reduced by adding both fields, whose names are part of the checkpoint format.
type Mean struct{ Sum, Weight float64 }

// Add adds a weighted sum and its weight.
func (m *Mean) Add(sum, weight float64) { m.Sum, m.Weight = m.Sum+sum, m.Weight+weight }

// Value returns the mean, or 0 if the weight is 0.
func (m Mean) Value() float64 {
	if m.Weight == 0 {
		return 0
	}
	return m.Sum / m.Weight
}

// Means holds named means.
type Means map[string]Mean

// Add adds a value with the given weight to the named mean.
func (means *Means) Add(name string, value, weight float64) {
	if *means == nil {
		*means = Means{}
	}
	m := (*means)[name]
	m.Add(value*weight, weight)
	(*means)[name] = m
}

// Weighted is a weighted mean of tensors, or one term of it.
type Weighted struct {
	Value  nn.Weights
	Weight float64
}

// AsWeighted returns a pointer to v, an addressable value of type [Types.Update] or [Types.Mean].
func AsWeighted(v reflect.Value) *Weighted { return (*Weighted)(v.Addr().UnsafePointer()) }

// A Reducer adds client results to an aggregate, which shares no memory with them.
type Reducer struct {
	*Types
	Worker     *pool.Worker // may be nil
	Alloc      func(n int) []float32
	OwnsInputs bool // the inputs are aggregates too, so their gathered entries need no copy
}

// Add adds v to total, which must be addressable.
func (r Reducer) Add(total, v reflect.Value) {
	switch t := v.Type(); {
	case t == r.Update || t == r.Mean:
		r.AddWeighted(AsWeighted(total), Weighted{AsWeights(v.Field(0)), v.Field(1).Float()})
	case t == weightsType:
		r.addWeights(total.Addr().Interface().(*nn.Weights), AsWeights(v), reduceOp{op: kernel.Add})
	case v.CanInt():
		total.SetInt(total.Int() + v.Int())
	case v.CanUint():
		total.SetUint(total.Uint() + v.Uint())
	case v.CanFloat():
		total.SetFloat(total.Float() + v.Float())
	case t.Kind() == reflect.Struct:
		for i := range v.NumField() {
			r.Add(total.Field(i), v.Field(i))
		}
	case v.Len() == 0:
	case t == integersType: // they can be as many as a model's weights
		sums, terms := total.Addr().Interface().(*[]int64), v.Interface().([]int64)
		*sums = append(*sums, make([]int64, max(len(terms)-len(*sums), 0))...)
		for i, term := range terms {
			(*sums)[i] += term
		}
	case r.isGathered(t):
		if !r.OwnsInputs {
			v = codec.Clone(v)
		}
		total.Set(reflect.AppendSlice(total, v))
	case t.Kind() == reflect.Map:
		if total.IsNil() {
			total.Set(reflect.MakeMap(t))
		}
		for key, element := range v.Seq2() {
			sum := reflect.New(t.Elem()).Elem()
			if previous := total.MapIndex(key); previous.IsValid() {
				sum.Set(previous)
			}
			r.Add(sum, element)
			total.SetMapIndex(key, sum)
		}
	default:
		if missingCount := v.Len() - total.Len(); missingCount > 0 {
			total.Set(reflect.AppendSlice(total, reflect.MakeSlice(t, missingCount, missingCount)))
		}
		for i := range v.Len() {
			r.Add(total.Index(i), v.Index(i))
		}
	}
}

// AddWeighted updates a running mean, m ← m + (x − m)·w/Σw, which cannot overflow however large the weights are.
func (r Reducer) AddWeighted(mean *Weighted, term Weighted) {
	if term.Weight < 0 {
		panic(fmt.Errorf("a reply has the negative weight %g", term.Weight))
	}
	if term.Weight > 0 {
		mean.Weight += term.Weight
		r.addWeights(&mean.Value, term.Value, reduceOp{kernel.Lerp, float32(term.Weight / mean.Weight)})
	}
}

// addWeights applies op to dst and src, or copies src if dst is empty.
func (r Reducer) addWeights(dst *nn.Weights, src nn.Weights, op reduceOp) {
	if src.Empty() {
		return
	}
	if dst.Empty() {
		*dst, op = src.WithStorage(r.Alloc(src.Len())), reduceOp{op: kernel.Copy}
	}
	if !HaveSameTensors(*dst, src) {
		panic(fmt.Errorf("replies hold different tensors: %v and %v", *dst, src))
	}
	terms := engine.ReadTensors(src)
	for i, t := range dst.Tensors() {
		job := spanJob{t.Data, terms[i].Data, op}
		if spanCount := (len(t.Data) + spanLength - 1) / spanLength; spanCount > 1 {
			r.Worker.Split(spanCount, job)
		} else {
			op.apply(job.dst, job.src)
		}
	}
}

// A reduceOp is Copy, Add, or Lerp with a fraction.
type reduceOp struct {
	op       kernel.Op
	fraction float32
}

func (o reduceOp) apply(dst, src []float32) {
	if o.op == kernel.Copy {
		copy(dst, src)
	} else {
		kernel.Map(o.op, dst, dst, src, []float32{o.fraction})
	}
}

const spanLength = 1 << 16

// A spanJob lets idle workers share an operation on two long vectors.
type spanJob struct {
	dst, src []float32
	reduceOp
}

func (j spanJob) Do(_ *pool.Worker, i int) {
	from, to := i*spanLength, min((i+1)*spanLength, len(j.dst))
	j.apply(j.dst[from:to], j.src[from:to])
}
