package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/lifetime"
	"github.com/starling/starling/nn"
)

var errTruncated = errors.New("the data is truncated")

// Decode reads what [Append] wrote into v, which must be settable and zero. Storage for float32 slices and
// weights comes from alloc, or from the heap if that is nil.
func Decode(b []byte, v reflect.Value, alloc func(n int) []float32) error {
	if alloc == nil {
		alloc = allocateOnHeap
	}
	return (&decoder{rest: b, alloc: alloc}).decodeAll(v)
}

// DecodeScoped is [Decode] for a client task's scratch memory: the weights in v are valid until the scope ends.
func DecodeScoped(b []byte, v reflect.Value, alloc func(n int) []float32, scope *lifetime.Scope) error {
	return (&decoder{rest: b, alloc: alloc, scope: scope}).decodeAll(v)
}

// FilterTensors returns the encoding b of a value of type t, with only the tensors that keep accepts.
func FilterTensors(b []byte, t reflect.Type, keep func(nn.Spec) bool) ([]byte, error) {
	v := reflect.New(t).Elem()
	if err := (&decoder{rest: b, alloc: allocateOnHeap, keep: keep}).decodeAll(v); err != nil {
		return nil, err
	}
	return Append(nil, v), nil
}

// Unmarshal returns the value that b encodes. Like that of [View], its byte slices alias b.
func Unmarshal[T any](b []byte) (v T, err error) {
	err = View(b, reflect.ValueOf(&v).Elem())
	return v, err
}

// View is [Decode] without copying: the byte slices in v alias b.
func View(b []byte, v reflect.Value) error {
	return (&decoder{rest: b, alloc: allocateOnHeap, view: true}).decodeAll(v)
}

func allocateOnHeap(n int) []float32 { return make([]float32, n) }

func (d *decoder) decodeAll(v reflect.Value) error {
	d.decodeValue(v)
	if len(d.rest) > 0 {
		d.fail(fmt.Errorf("found %d trailing bytes", len(d.rest)))
	}
	if d.err != nil {
		return fmt.Errorf("decoding %v: %w", v.Type(), d.err)
	}
	return nil
}

// Clone returns a deep copy of a serializable value.
func Clone(v reflect.Value) reflect.Value {
	clone := reflect.New(v.Type()).Elem()
	if err := Decode(Append(nil, v), clone, nil); err != nil {
		panic(err) // only an invalid tensor fails to decode
	}
	return clone
}

// A decoder reads zeros after its first error.
type decoder struct {
	rest  []byte
	alloc func(int) []float32
	view  bool
	scope *lifetime.Scope
	keep  func(nn.Spec) bool // nil for all tensors
	err   error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.rest = nil
}

func (d *decoder) decodeValue(v reflect.Value) {
	switch {
	case v.Type() == weightsType:
		v.Set(reflect.ValueOf(d.decodeWeights()))
	case v.CanInt():
		u := d.readUvarint()
		v.SetInt(int64(u>>1) ^ -int64(u&1))
	case v.CanUint():
		v.SetUint(d.readUvarint())
	case v.CanFloat():
		var bits [8]byte
		copy(bits[:], d.readBytes(8))
		v.SetFloat(math.Float64frombits(binary.LittleEndian.Uint64(bits[:])))
	case v.Kind() == reflect.Bool:
		v.SetBool(d.readUvarint() != 0)
	case v.Kind() == reflect.String:
		v.SetString(string(d.readBytes(d.readUvarint())))
	case v.Kind() == reflect.Struct:
		d.decodeFields(v)
	default:
		// Every element takes a byte or more, which bounds what a corrupt length can allocate.
		if n := d.readUvarint(); n > uint64(len(d.rest))+1 {
			d.fail(errTruncated)
		} else if n > 0 {
			d.decodeElements(v, int(n-1))
		}
	}
}

func (d *decoder) decodeFields(v reflect.Value) {
	known := getFieldNames(v.Type())
	for n := d.readUvarint(); n > 0 && d.err == nil; n-- {
		name := d.readBytes(d.readUvarint())
		if i := slices.Index(known, string(name)); i >= 0 {
			d.decodeValue(v.Field(i))
		} else {
			d.fail(fmt.Errorf("%v has no field %q", v.Type(), name))
		}
	}
}

func (d *decoder) decodeElements(v reflect.Value, n int) {
	switch t := v.Type(); {
	case t == floatsType:
		raw := d.readBytes(4 * uint64(n))
		floats := d.alloc(len(raw) / 4)
		copy(AsBytes(floats), raw)
		v.Set(reflect.ValueOf(floats))
	case t == bytesType && d.view:
		v.SetBytes(slices.Clip(d.readBytes(uint64(n))))
	case t == bytesType:
		v.SetBytes(append([]byte{}, d.readBytes(uint64(n))...))
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range n {
			key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			d.decodeValue(key)
			d.decodeValue(elem)
			v.SetMapIndex(key, elem)
		}
	case t.Kind() == reflect.Array && n != t.Len():
		d.fail(fmt.Errorf("found %d elements for %v", n, t))
	default:
		if t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, n, n))
		}
		for i := range n {
			d.decodeValue(v.Index(i))
		}
	}
}

func (d *decoder) decodeWeights() nn.Weights {
	var tensors []nn.Tensor
	d.decodeValue(reflect.ValueOf(&tensors).Elem())
	for _, t := range tensors {
		size := 1
		for _, n := range t.Shape {
			size *= n
		}
		if size != len(t.Data) {
			d.fail(fmt.Errorf("tensor %s has %d values for the shape %v", t.Name, len(t.Data), t.Shape))
		}
	}
	if d.keep != nil {
		return nn.Of(tensors...).Filter(d.keep)
	}
	return nn.Of(tensors...).WithScope(d.scope)
}

func (d *decoder) readUvarint() uint64 {
	u, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.fail(errTruncated)
		return 0
	}
	d.rest = d.rest[n:]
	return u
}

func (d *decoder) readBytes(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.fail(errTruncated)
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}
