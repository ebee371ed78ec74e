package kernel

// CompareAndSwap compares two matrices elementwise, and leaves the minimum in low and the maximum in high. Both have
// the same stride, at least one row and column, and no NaN.
func CompareAndSwap(rows, cols, stride int, low, high []float32) {
	_, _ = low[(rows-1)*stride:][cols-1], high[(rows-1)*stride:][cols-1]
	(&ordering{low, high, rows, cols, stride}).run()
}

type ordering struct {
	low, high          []float32
	rows, cols, stride int
}

func (o *ordering) portable() {
	for i := range o.rows {
		low, high := o.low[i*o.stride:][:o.cols], o.high[i*o.stride:][:o.cols]
		for j, a := range low {
			low[j], high[j] = min(a, high[j]), max(a, high[j])
		}
	}
}
