package aggregate

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// AsWeights returns the [nn.Weights] that v holds.
func AsWeights(v reflect.Value) nn.Weights {
	w, _ := reflect.TypeAssert[nn.Weights](v)
	return w
}

// CopyToAddressable returns an addressable shallow copy of v.
func CopyToAddressable(v reflect.Value) reflect.Value {
	p := reflect.New(v.Type()).Elem()
	p.Set(v)
	return p
}

// HaveSameTensors reports whether a and b have the same tensor names and shapes, in the same order.
func HaveSameTensors(a, b nn.Weights) bool {
	return slices.EqualFunc(a.WithResidency(nil).Tensors(), b.WithResidency(nil).Tensors(), func(a, b nn.Tensor) bool {
		return a.Name == b.Name && slices.Equal(a.Shape, b.Shape)
	})
}

// walk calls visit for v and, if it returns true, recursively for the parts of v.
func walk(v reflect.Value, visit func(reflect.Value) bool) {
	if !visit(v) || v.Type() == weightsType || v.Type() == floatsType || v.Type() == integersType || v.Type() == bytesType {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields builds a StructField for each field, on every call
			walk(v.Field(i), visit)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			walk(v.Index(i), visit)
		}
	case reflect.Map:
		for _, key := range codec.SortedKeys(v) {
			walk(v.MapIndex(key), visit)
		}
	}
}

// ListWeights returns all [nn.Weights] in a serializable value.
func ListWeights(value reflect.Value) (all []nn.Weights) {
	walk(value, func(v reflect.Value) bool {
		if v.Type() == weightsType {
			all = append(all, AsWeights(v))
		}
		return true
	})
	return all
}

// SortGathered sorts every gathered slice in an aggregate by client index.
func (types *Types) SortGathered(total reflect.Value) {
	walk(total, func(v reflect.Value) bool {
		if !types.isGathered(v.Type()) {
			return true
		}
		entries := make([]reflect.Value, v.Len())
		unsorted := reflect.AppendSlice(reflect.Zero(v.Type()), v)
		for i := range entries {
			entries[i] = unsorted.Index(i)
		}
		slices.SortStableFunc(entries, func(a, b reflect.Value) int { return cmp.Compare(a.Field(0).Int(), b.Field(0).Int()) })
		for i, entry := range entries {
			v.Index(i).Set(entry)
		}
		return false
	})
}

// Framing is a part of a message that only describes its structure, so [CountBytes] omits it.
type Framing string

// A sized part of a message reports its own payload size.
type sized interface{ CountBytes() int }

var sizedType = reflect.TypeFor[sized]()

// CountBytes returns the payload size of a message, without names or framing.
func CountBytes(message reflect.Value) (byteCount int) {
	walk(message, func(v reflect.Value) bool {
		switch {
		case v.Type() == weightsType:
			byteCount += 4 * AsWeights(v).Len()
		case v.Kind() == reflect.Struct && v.Type().Implements(sizedType):
			part, _ := reflect.TypeAssert[sized](v)
			byteCount += part.CountBytes()
			return false
		case v.Type() == floatsType:
			byteCount += 4 * v.Len()
		case v.Type() == bytesType:
			byteCount += v.Len()
		case v.Type() == integersType:
			byteCount += 8 * v.Len()
		case v.Kind() == reflect.String && v.Type() != reflect.TypeFor[Framing]():
			byteCount += v.Len()
		case codec.IsNumber(v) || v.Kind() == reflect.Bool:
			byteCount += int(v.Type().Size())
		}
		return true
	})
	return byteCount
}

// CountGatheredBytes is [CountBytes] for the gathered slices only.
func (types *Types) CountGatheredBytes(message reflect.Value) (byteCount int) {
	walk(message, func(v reflect.Value) bool {
		if !types.isGathered(v.Type()) {
			return true
		}
		byteCount += CountBytes(v)
		return false
	})
	return byteCount
}

// CountAllocatedBytes returns the size of the weights in value. Tensors that share storage count once.
func CountAllocatedBytes(value reflect.Value) (byteCount int) {
	seen := map[*float32]bool{}
	for _, w := range ListWeights(value) {
		for _, t := range w.WithResidency(nil).Tensors() {
			if len(t.Data) > 0 && !seen[&t.Data[0]] {
				seen[&t.Data[0]], byteCount = true, byteCount+4*len(t.Data)
			}
		}
	}
	return byteCount
}

// An Inspection is the result of one pass over a serializable value.
type Inspection struct {
	NonFinite     string  // the first part that holds NaN or infinity, or ""
	UpdateCount   int     // of updates with a positive weight
	UpdateSquares float64 // the sum of squares of their trainable tensors
	Checksum      float64 // the sum of all squares and numbers, which detects a modification
}

// Inspect scans value. If backend is not nil, weights that are device-resident stay on the device.
func (types *Types) Inspect(value reflect.Value, backend engine.Inspector) (result Inspection) {
	addNumber := func(name string, x float64) {
		result.Checksum += x
		if result.NonFinite == "" && (math.IsNaN(x) || math.IsInf(x, 0)) {
			result.NonFinite = name
		}
	}
	addWeights := func(w nn.Weights, isUpdate bool) {
		var deviceSums []float32
		if backend != nil {
			if deviceSums = backend.SumSquares(w); deviceSums != nil {
				w = w.WithResidency(nil)
			}
		}
		for i, t := range engine.ReadTensors(w) {
			var squares float64
			if deviceSums != nil {
				squares = float64(deviceSums[i])
			} else {
				squares = kernel.SumSquares(t.Data)
			}
			addNumber(t.Name, squares)
			if isUpdate && t.Role == nn.Trained {
				result.UpdateSquares += squares
			}
		}
	}
	walk(value, func(v reflect.Value) bool {
		switch {
		case v.Type() == types.Update:
			addWeights(AsWeights(v.Field(0)), true)
			addNumber("its weight", v.Field(1).Float())
			if v.Field(1).Float() > 0 {
				result.UpdateCount++
			}
			return false
		case v.Type() == weightsType:
			addWeights(AsWeights(v), false)
		case v.Type() == floatsType:
			addNumber("a vector", kernel.SumSquares(v.Interface().([]float32)))
		case v.CanFloat():
			addNumber("a number", v.Float())
		}
		return true
	})
	return result
}
