package ir

import "math"

// A ResamplingMethod specifies which elements of an axis, with which weights, make an element of a [Resample].
type ResamplingMethod int32

// The resampling methods.
const (
	// Interpolation at a source coordinate: index·Value, or (index + ½)·Value − ½ with HalfPixel.

	NearestFloor ResamplingMethod = iota
	NearestHalfDown
	NearestHalfUp
	LinearInterpolation
	CubicInterpolation

	// Padding, with the operand at From.

	ReflectPadding
	ReplicatePadding
	CircularPadding

	// The bins of adaptive pooling.

	BinMean     // the mean of each bin
	BinElements // From elements for each bin; a shorter bin repeats its last

	// HalfPixel is a flag of the interpolations.
	HalfPixel ResamplingMethod = 1 << 8
)

// A ResamplingTable is a sparse matrix. Row i has the entries from i·Width on; those with weight 0 are unused.
type ResamplingTable struct {
	Width   int
	Indices []int
	Weights []float32
}

type tableEntry struct {
	index  int
	weight float64
}

// ResamplingTable returns the matrix by which a [Resample] maps an axis of inputLength to one of outputLength.
func (a *Attr) ResamplingTable(inputLength, outputLength int) ResamplingTable {
	rows := make([][]tableEntry, outputLength)
	for i := range rows {
		switch a.Resampling {
		case ReflectPadding, ReplicatePadding, CircularPadding:
			rows[i] = []tableEntry{{wrapIndex(a.Resampling, i-int(a.From), inputLength), 1}}
		case BinMean:
			first, end := LocateBin(i, inputLength, outputLength)
			for j := first; j < end; j++ {
				rows[i] = append(rows[i], tableEntry{j, 1 / float64(end-first)})
			}
		case BinElements:
			width := int(a.From)
			first, end := LocateBin(i/width, inputLength, outputLength/width)
			rows[i] = []tableEntry{{min(first+i%width, end-1), 1}}
		default:
			rows[i] = a.interpolate(i, inputLength)
		}
	}
	return newResamplingTable(rows)
}

// LocateBin returns the half-open range of an axis that bin i of adaptive pooling covers.
func LocateBin(i, length, binCount int) (first, end int) {
	return i * length / binCount, ((i+1)*length + binCount - 1) / binCount
}

// wrapIndex maps an index of the padding to one inside the axis.
func wrapIndex(method ResamplingMethod, i, length int) int {
	switch method {
	case ReflectPadding:
		i = max(i, -i)
		return min(i, 2*(length-1)-i)
	case CircularPadding:
		return (i%length + length) % length
	}
	return min(max(i, 0), length-1)
}

// interpolate returns row i of an interpolation. Its product is rounded to float32, to choose PyTorch's nearest pixel.
func (a *Attr) interpolate(i, length int) []tableEntry {
	x := float64(float32(float32(i) * a.Value))
	if a.Resampling&HalfPixel != 0 {
		x = float64(float32((float32(i)+0.5)*a.Value)) - 0.5
	}
	newEntry := func(index, weight float64) tableEntry { return tableEntry{min(max(int(index), 0), length-1), weight} }
	switch a.Resampling &^ HalfPixel {
	case NearestFloor:
		return []tableEntry{newEntry(math.Floor(x), 1)}
	case NearestHalfDown:
		return []tableEntry{newEntry(math.Ceil(x-0.5), 1)}
	case NearestHalfUp:
		return []tableEntry{newEntry(math.Floor(x+0.5), 1)}
	case LinearInterpolation:
		left, fraction := math.Modf(max(x, 0))
		return []tableEntry{newEntry(left, 1-fraction), newEntry(left+1, fraction)}
	}
	row := make([]tableEntry, 4)
	for j := range row {
		index := math.Floor(x) + float64(j-1)
		row[j] = newEntry(index, computeCubicWeight(math.Abs(x-index)))
	}
	return row
}

// computeCubicWeight evaluates Keys's cubic convolution kernel, with PyTorch's coefficient, at a distance of at most 2.
func computeCubicWeight(distance float64) float64 {
	const a = -0.75
	if distance <= 1 {
		return ((a+2)*distance-(a+3))*distance*distance + 1
	}
	return a * (distance - 1) * (distance - 2) * (distance - 2)
}

func newResamplingTable(rows [][]tableEntry) ResamplingTable {
	t := ResamplingTable{Width: 1}
	for _, row := range rows {
		t.Width = max(t.Width, len(row))
	}
	t.Indices, t.Weights = make([]int, len(rows)*t.Width), make([]float32, len(rows)*t.Width)
	for i, row := range rows {
		for j, entry := range row {
			t.Indices[i*t.Width+j], t.Weights[i*t.Width+j] = entry.index, float32(entry.weight)
		}
	}
	return t
}

// Transpose returns the transposed matrix, given the number of t's columns.
func (t ResamplingTable) Transpose(columnCount int) ResamplingTable {
	rows := make([][]tableEntry, columnCount)
	for i, weight := range t.Weights {
		if weight != 0 {
			rows[t.Indices[i]] = append(rows[t.Indices[i]], tableEntry{i / t.Width, float64(weight)})
		}
	}
	return newResamplingTable(rows)
}

// MatrixOf returns the matrix that op, a [Resample] or a [ResampleGrad], applies to an operand to give a result.
func (a *Attr) MatrixOf(op Op, operandLength, resultLength int) ResamplingTable {
	if op == ResampleGrad {
		return a.ResamplingTable(resultLength, operandLength).Transpose(resultLength)
	}
	return a.ResamplingTable(operandLength, resultLength)
}
