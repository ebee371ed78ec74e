package ir

import (
	"strconv"
	"strings"
)

// MaxRank is the maximum number of axes of a value.
const MaxRank = 6

// A Shape lists the lengths of a value's axes. A negative length -k stands for k times the batch size.
type Shape struct {
	Rank int32
	Dims [MaxRank]int32
}

// ShapeOf returns the shape with the given lengths, of which there are at most [MaxRank].
func ShapeOf(dims ...int) Shape {
	s := Shape{Rank: int32(len(dims))}
	for i, d := range dims {
		s.Dims[i] = int32(d)
	}
	return s
}

// Ints returns the lengths as a new slice.
func (s Shape) Ints() []int {
	dims := make([]int, s.Rank)
	for i := range dims {
		dims[i] = int(s.Dims[i])
	}
	return dims
}

// At returns the shape for a batch of the given size, with no negative length.
func (s Shape) At(batch int) Shape {
	for i, d := range s.Dims {
		if d < 0 {
			s.Dims[i] = -d * int32(batch)
		}
	}
	return s
}

// Count returns the number of elements as n·batchᵖ.
func (s Shape) Count() (n, p int) {
	n = 1
	for _, d := range s.Dims[:s.Rank] {
		if d < 0 {
			d, p = -d, p+1
		}
		n *= int(d)
	}
	return n, p
}

// Size returns the number of elements for a batch of the given size.
func (s Shape) Size(batch int) int {
	n, p := s.Count()
	for range p {
		n *= batch
	}
	return n
}

// Stride returns the distance between neighbors along an axis. The later axes must have fixed lengths.
func (s Shape) Stride(axis int32) int {
	stride := 1
	for _, length := range s.Dims[axis+1 : s.Rank] {
		stride *= int(length)
	}
	return stride
}

func (s Shape) String() string {
	dims := make([]string, s.Rank)
	for i, d := range s.Ints() {
		switch {
		case d == -1:
			dims[i] = "batch"
		case d < 0:
			dims[i] = strconv.Itoa(-d) + "·batch"
		default:
			dims[i] = strconv.Itoa(d)
		}
	}
	return "[" + strings.Join(dims, ", ") + "]"
}
