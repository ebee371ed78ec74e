package reader

import "math"

// Values is an immutable list of numbers, stored in the narrowest type that holds them exactly.
type Values struct {
	int8s  []int8
	int16s []int16
	floats []float32
}

// NewValues returns the compact form of numbers, which it may retain.
func NewValues(numbers []float32) *Values {
	var magnitude float32
	for _, v := range numbers {
		if magnitude = max(magnitude, v, -v); magnitude > math.MaxInt16 || math.Float32bits(v) != math.Float32bits(float32(int16(v))) {
			return &Values{floats: numbers}
		}
	}
	if magnitude <= math.MaxInt8 {
		return &Values{int8s: convertInto(make([]int8, len(numbers)), numbers)}
	}
	return &Values{int16s: convertInto(make([]int16, len(numbers)), numbers)}
}

// Read fills dst with the row at index, where each row has len(dst) numbers.
func (v *Values) Read(dst []float32, index int) {
	switch offset := index * len(dst); {
	case v.int8s != nil:
		convertInto(dst, v.int8s[offset:])
	case v.int16s != nil:
		convertInto(dst, v.int16s[offset:])
	default:
		copy(dst, v.floats[offset:])
	}
}

func convertInto[To, From int8 | int16 | float32](dst []To, src []From) []To {
	for i, v := range src[:len(dst)] {
		dst[i] = To(v)
	}
	return dst
}
