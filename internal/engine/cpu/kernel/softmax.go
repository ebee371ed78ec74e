package kernel

import "math"

// LogSoftmax sets each row of dst to the log-softmax of that row of x. dst may be x.
func LogSoftmax(dst, x []float32, cols int) {
	var s softmax
	for first, end := 0, len(dst)/cols; first < end; first += s.rows {
		s.take(x[first*cols:], end-first, cols)
		s.logs(dst[first*cols:], x[first*cols:])
	}
}

// CrossEntropy sets loss[i] to minus the log-softmax of row i of logits at labels[i], and row i of residual to
// softmax − one-hot, which is the gradient of that. Both are NaN if there is no such class. Either may be empty.
func CrossEntropy(loss, residual, logits, labels []float32, classes int) {
	var s softmax
	for first := 0; first < len(labels); first += s.rows {
		x := logits[first*classes:]
		s.take(x, len(labels)-first, classes)
		if len(residual) > 0 {
			s.probabilities(residual[first*classes:], x)
		}
		for r, label := range labels[first:][:s.rows] {
			valid, row := label >= 0 && label < float32(classes), (first+r)*classes
			switch {
			case len(loss) == 0:
			case valid:
				loss[first+r] = s.logSum[r] - (logits[row+int(label)] - s.top[r])
			default:
				loss[first+r] = float32(math.NaN())
			}
			switch {
			case len(residual) == 0:
			case valid:
				residual[row+int(label)]--
			default:
				Fill(residual[row:][:classes], float32(math.NaN()))
			}
		}
	}
}

const (
	softmaxRows     = 48 // maximum number of rows in a block
	softmaxWorkSize = 512
	maxNarrowCols   = softmaxWorkSize / MaxLanes // rows up to this long are transposed, so that each has a lane
)

// A softmax holds, for a block of rows, each one's largest element and log Σ exp(x − top).
type softmax struct {
	rows, cols  int
	stride      int // of work
	top, logSum [softmaxRows]float32
	work        [softmaxWorkSize]float32 // of narrow rows, the transposed probabilities
}

// take processes as many of the rows of x as fit.
func (s *softmax) take(x []float32, rows, cols int) {
	s.cols = cols
	if cols > maxNarrowCols {
		s.rows = min(rows, softmaxRows)
		s.takeWide(x)
		return
	}
	s.rows = min(rows, softmaxRows, softmaxWorkSize/cols&^(MaxLanes-1))
	s.stride = roundUpToVectors(s.rows)
	Transpose(View{Data: s.work[:], Stride: s.stride}, View{Data: x, Stride: cols}, s.rows, cols)
	s.run()
}

// portable turns the narrow rows in work into probabilities.
func (s *softmax) portable() {
	for r := range s.rows {
		row, top, sum := s.work[r:s.cols*s.stride], s.work[r], float32(0)
		for j := 0; j < len(row); j += s.stride {
			top = max(top, row[j])
		}
		for j := 0; j < len(row); j += s.stride {
			row[j] = Exp.apply(row[j]-top, 0, 0)
			sum += row[j]
		}
		for j := 0; j < len(row); j += s.stride {
			row[j] /= sum
		}
		s.top[r], s.logSum[r] = top, Log.apply(sum, 0, 0)
	}
}

func (s *softmax) takeWide(x []float32) {
	for r := range s.rows {
		row, sum := x[r*s.cols:][:s.cols], 0.0
		s.top[r] = ReduceMax(row)
		for ; len(row) > 0; row = skip(row, softmaxWorkSize) {
			e := s.work[:min(len(row), softmaxWorkSize)]
			Map(Sub, e, row, s.top[r:r+1], nil)
			Map(Exp, e, e, nil, nil)
			sum += Sum(e)
		}
		s.logSum[r] = float32(sum)
	}
	Map(Log, s.logSum[:s.rows], s.logSum[:], nil, nil)
}

// logs sets dst to the log-softmax of x, the current block.
func (s *softmax) logs(dst, x []float32) {
	out, column := View{Data: dst, Stride: s.cols}, View{Data: s.top[:], Stride: 1, Splat: true}
	MapRows(Sub, s.rows, s.cols, out, View{Data: x, Stride: s.cols}, column, View{})
	column.Data = s.logSum[:]
	MapRows(Sub, s.rows, s.cols, out, out, column, View{})
}

// probabilities sets dst to the softmax of x, the current block.
func (s *softmax) probabilities(dst, x []float32) {
	if s.cols <= maxNarrowCols {
		Transpose(View{Data: dst, Stride: s.cols}, View{Data: s.work[:], Stride: s.stride}, s.cols, s.rows)
		return
	}
	s.logs(dst, x)
	Map(Exp, dst[:s.rows*s.cols], dst, nil, nil)
}

func skip(x []float32, n int) []float32 { return x[min(n, len(x)):] }
