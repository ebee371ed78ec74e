package safetensors

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"unicode/utf8"
)

// Write stores tensors as F32, or rounded to I64 where Integer is set. Its output is deterministic. Like [ReadFile], it
// rejects NaN.
func Write(w io.Writer, tensors []Tensor) error {
	if err := validate(tensors); err != nil {
		return err
	}
	entries, order := assignOffsets(tensors)
	header := []byte{'{'}
	for i, e := range entries {
		member, err := json.Marshal(map[string]entry{e.name: e})
		if err != nil {
			return err
		}
		if i > 0 {
			header = append(header, ',')
		}
		header = append(header, member[1:len(member)-1]...)
	}
	header = append(header, '}')
	for len(header)%8 != 0 {
		header = append(header, ' ')
	}
	if _, err := w.Write(append(littleEndian.AppendUint64(nil, uint64(len(header))), header...)); err != nil {
		return err
	}
	var buf []byte
	for _, t := range order {
		for values := range slices.Chunk(t.Values, 1<<16) {
			buf = appendValues(buf[:0], values, t.Integer)
			if _, err := w.Write(buf); err != nil {
				return err
			}
		}
	}
	return nil
}

func validate(tensors []Tensor) error {
	isUsed := map[string]bool{metadataKey: true}
	for _, t := range tensors {
		switch {
		case isUsed[t.Name]:
			return fmt.Errorf("the name %q is a duplicate or reserved", t.Name)
		case !utf8.ValidString(t.Name):
			return fmt.Errorf("the name %q is not UTF-8", t.Name)
		case !hasElementCount(t.Shape, len(t.Values)):
			return fmt.Errorf("tensor %q has %d values, which do not match shape %v", t.Name, len(t.Values), t.Shape)
		}
		if err := t.checkValues(); err != nil {
			return err
		}
		isUsed[t.Name] = true
	}
	return nil
}

// assignOffsets returns each tensor's entry, and the order of their data: integers first, so that every value is aligned.
func assignOffsets(tensors []Tensor) (entries []entry, order []Tensor) {
	entries = make([]entry, len(tensors))
	end := 0
	for _, name := range []string{"I64", "F32"} {
		dtype := dtypes[name]
		for i, t := range tensors {
			if t.Integer != dtype.integer {
				continue
			}
			begin := end
			end += dtype.size * len(t.Values)
			shape := append([]int{}, t.Shape...) // nil would be written as null
			entries[i] = entry{name: t.Name, Type: name, Shape: shape, Offsets: []int{begin, end}}
			order = append(order, t)
		}
	}
	return entries, order
}

func appendValues(buf []byte, values []float32, integer bool) []byte {
	for _, v := range values {
		if integer {
			buf = littleEndian.AppendUint64(buf, uint64(int64(math.Round(float64(v)))))
		} else {
			buf = littleEndian.AppendUint32(buf, math.Float32bits(v))
		}
	}
	return buf
}
