// Package codec serializes an algorithm's state and messages.
//
// The serializable values are numbers, booleans, strings, [nn.Weights], and slices, arrays, maps and exported struct
// fields of these. Equal values have equal encodings. Struct fields are stored by name, so an encoding stays readable
// after its type gains a field.
package codec

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/nn"
)

var (
	weightsType = reflect.TypeFor[nn.Weights]()
	floatsType  = reflect.TypeFor[[]float32]()
	bytesType   = reflect.TypeFor[[]byte]()
)

// Check returns an error unless t is serializable.
func Check(t reflect.Type) error { return check(t, nil) }

func check(t reflect.Type, outer []reflect.Type) error {
	if slices.Contains(outer, t) {
		return fmt.Errorf("%v contains itself", t)
	}
	outer = append(outer, t)
	switch zero := reflect.Zero(t); {
	case t == weightsType, t.Kind() == reflect.Bool, t.Kind() == reflect.String, IsNumber(zero):
		return nil
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return check(t.Elem(), outer)
	case t.Kind() == reflect.Map && (t.Key().Kind() == reflect.String || reflect.Zero(t.Key()).CanInt()):
		return check(t.Elem(), outer)
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if !f.IsExported() {
				return fmt.Errorf("field %s of %v is not exported, so it would not be saved", f.Name, t)
			}
			if err := check(f.Type, outer); err != nil {
				return err
			}
		}
		return nil
	}
	return fmt.Errorf("%v is not serializable: use numbers, strings, nn.Weights, and slices, structs and maps (by int or string) of them", t)
}

// IsNumber reports whether v is an integer or a floating-point number.
func IsNumber(v reflect.Value) bool { return v.CanInt() || v.CanUint() || v.CanFloat() }

// Marshal returns the encoding of v, which must be serializable.
func Marshal(v any) []byte { return Append(nil, reflect.ValueOf(v)) }

// Append appends the encoding of v, which must be serializable.
func Append(b []byte, v reflect.Value) []byte {
	switch t := v.Type(); {
	case t == weightsType:
		w, _ := reflect.TypeAssert[nn.Weights](v)
		const specBytes = 128 // enough for most, so that the buffer grows once
		tensors := engine.ReadTensors(w)
		return Append(slices.Grow(b, 4*w.Len()+specBytes*len(tensors)), reflect.ValueOf(tensors))
	case t == floatsType:
		floats, _ := reflect.TypeAssert[[]float32](v)
		return append(appendLen(b, v), AsBytes(floats)...)
	case t == bytesType:
		return append(appendLen(b, v), v.Bytes()...)
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.LittleEndian.AppendUint64(b, math.Float64bits(v.Float()))
	}
	switch v.Kind() {
	case reflect.Bool:
		if v.Bool() {
			return append(b, 1)
		}
		return append(b, 0)
	case reflect.String:
		return appendString(b, v.String())
	case reflect.Struct:
		b = binary.AppendUvarint(b, uint64(v.NumField()))
		for i, name := range getFieldNames(v.Type()) {
			b = Append(appendString(b, name), v.Field(i))
		}
	case reflect.Map:
		b = appendLen(b, v)
		for _, key := range SortedKeys(v) {
			b = Append(Append(b, key), v.MapIndex(key))
		}
	default:
		b = appendLen(b, v)
		for i := range v.Len() {
			b = Append(b, v.Index(i))
		}
	}
	return b
}

// SortedKeys returns the keys of a serializable map, in order.
func SortedKeys(m reflect.Value) []reflect.Value {
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int {
		if a.CanInt() {
			return cmp.Compare(a.Int(), b.Int())
		}
		return cmp.Compare(a.String(), b.String())
	})
	return keys
}

// appendLen writes 0 for nil, and otherwise the length plus one.
func appendLen(b []byte, v reflect.Value) []byte {
	if v.Kind() != reflect.Array && v.IsNil() {
		return append(b, 0)
	}
	return binary.AppendUvarint(b, uint64(v.Len())+1)
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// AsBytes views floats in the machine's byte order, which is little-endian wherever Starling runs.
func AsBytes(floats []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(floats))), 4*len(floats))
}

var fieldNameCache sync.Map // reflect.Type to []string

func getFieldNames(t reflect.Type) []string {
	if known, ok := fieldNameCache.Load(t); ok {
		return known.([]string)
	}
	var all []string
	for f := range t.Fields() {
		all = append(all, f.Name)
	}
	fieldNameCache.Store(t, all)
	return all
}
