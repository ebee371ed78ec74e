package resident

import (
	"reflect"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// A snapshot is an immutable copy of a serializable value, some of whose tensors are on a device.
type snapshot struct {
	value reflect.Value // in which the Data of those tensors has the right length, but is not to be read
	// sources has an entry for each tensor, in the order of [CopyValue]. It is nil if all are on the host.
	sources []residency.Source
	unpin   func()

	isWrittenBack bool
}

// takeSnapshot returns nil if the device retains no tensor of value.
func takeSnapshot(value reflect.Value, device engine.Retainer) *snapshot {
	var storage [][]float32
	for _, w := range aggregate.ListWeights(value) {
		storage = append(storage, engine.ListStorage(w)...)
	}
	s := new(snapshot)
	if s.sources, s.unpin = device.Retain(storage); s.unpin == nil {
		return nil
	}
	remaining := s.sources
	s.value = CopyValue(value, func(w nn.Weights) nn.Weights {
		tensors := slices.Clone(w.WithResidency(nil).Tensors())
		for i, t := range tensors {
			if remaining[i].Buffer == nil {
				w.Residency().PrepareRead(t.Data)
				tensors[i].Data = slices.Clone(t.Data)
			}
		}
		remaining = remaining[len(tensors):]
		return nn.Of(tensors...)
	})
	return s
}

func (s *snapshot) release() {
	if s != nil {
		s.unpin()
	}
}

// convert returns a copy of the value, with each set of weights made from the source of each of its tensors.
func (s *snapshot) convert(build func(like nn.Weights, sources []residency.Source) nn.Weights) reflect.Value {
	next := 0
	return CopyValue(s.value, func(w nn.Weights) nn.Weights {
		var sources []residency.Source
		for _, t := range w.Tensors() {
			source := residency.Source{Host: t.Data}
			if s.sources != nil && s.sources[next].Buffer != nil {
				source = s.sources[next]
			}
			sources, next = append(sources, source), next+1
		}
		return build(w, sources)
	})
}

// restore returns a copy of the value, without transferring any weights.
func (s *snapshot) restore(allocate func(like nn.Weights) nn.Weights) reflect.Value {
	return s.convert(func(like nn.Weights, sources []residency.Source) nn.Weights {
		w := allocate(like)
		for i, storage := range engine.ListStorage(w) {
			w.Residency().Track(storage, sources[i])
		}
		return w
	})
}

// encode downloads the value, and appends its encoding to buf.
func (s *snapshot) encode(buf []byte) []byte {
	return codec.Append(buf, s.convert(func(like nn.Weights, sources []residency.Source) nn.Weights {
		tensors := slices.Clone(like.Tensors())
		for i := range tensors {
			tensors[i].Data = sources[i].HostValues()[:len(tensors[i].Data)]
		}
		return nn.Of(tensors...)
	}))
}

// CopyValue returns a deep copy of a serializable value, with its weights replaced in the order of [aggregate.ListWeights].
func CopyValue(v reflect.Value, replace func(nn.Weights) nn.Weights) reflect.Value {
	t := v.Type()
	result := aggregate.CopyToAddressable(v)
	switch {
	case t == reflect.TypeFor[nn.Weights]():
		result.Set(reflect.ValueOf(replace(aggregate.AsWeights(v))))
	case t == reflect.TypeFor[[]float32](), t == reflect.TypeFor[[]byte]():
		result.Set(codec.Clone(v))
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			result.Field(i).Set(CopyValue(v.Field(i), replace))
		}
	case t.Kind() == reflect.Map && !v.IsNil():
		result.Set(reflect.MakeMapWithSize(t, v.Len()))
		for _, key := range codec.SortedKeys(v) {
			result.SetMapIndex(key, CopyValue(v.MapIndex(key), replace))
		}
	case t.Kind() == reflect.Slice && !v.IsNil():
		result.Set(reflect.MakeSlice(t, v.Len(), v.Len()))
		fallthrough
	case t.Kind() == reflect.Array:
		for i := range v.Len() {
			result.Index(i).Set(CopyValue(v.Index(i), replace))
		}
	}
	return result
}
