package kernel

import "math"

// ColumnSoftmax replaces each column of x by its softmax, and a column of −Inf by zeros.
// cols is a multiple of the vector length.
func ColumnSoftmax(x View, rows, cols int) {
	x.check(rows, cols)
	s := columnSoftmax{x.Data, x.Stride, rows, cols}
	s.run()
}

type columnSoftmax struct {
	data               []float32
	stride, rows, cols int
}

func (s *columnSoftmax) portable() {
	for j := range s.cols {
		column := s.data[j : (s.rows-1)*s.stride+j+1]
		top, sum := float32(-math.MaxFloat32), float32(0)
		for i := 0; i < len(column); i += s.stride {
			top = max(top, column[i])
		}
		for i := 0; i < len(column); i += s.stride {
			column[i] = Exp.apply(column[i]-top, 0, 0)
			sum += column[i]
		}
		for i := 0; i < len(column); i += s.stride {
			column[i] /= max(sum, 1)
		}
	}
}

// ColumnSoftmaxGrad replaces gradient, that of the probabilities from [ColumnSoftmax], by the gradient of its input.
// The two matrices have the same stride.
func ColumnSoftmaxGrad(gradient View, probabilities []float32, rows, cols int) {
	gradient.check(rows, cols)
	_ = probabilities[(rows-1)*gradient.Stride+cols-1]
	s := columnSoftmaxGrad{gradient.Data, probabilities, gradient.Stride, rows, cols}
	s.run()
}

type columnSoftmaxGrad struct {
	data, probabilities []float32
	stride, rows, cols  int
}

func (s *columnSoftmaxGrad) portable() {
	for j := range s.cols {
		sum := float32(0)
		for i := j; i < s.rows*s.stride; i += s.stride {
			sum += s.data[i] * s.probabilities[i]
		}
		for i := j; i < s.rows*s.stride; i += s.stride {
			s.data[i] = (s.data[i] - sum) * s.probabilities[i]
		}
	}
}
