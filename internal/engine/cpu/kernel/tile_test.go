package kernel_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
)

// table draws n offsets, in any order and with repeats.
func (t testCase) table(n int) []int32 {
	table := make([]int32, n)
	for i := range table {
		table[i] = t.Int32N(200)
	}
	return table
}

// apart draws the offsets of n rows that do not overlap.
func (t testCase) apart(n, width int) (table []int32) {
	stride := width + t.IntN(3)
	for _, i := range t.Perm(n) {
		table = append(table, int32(i*stride))
	}
	return table
}

// reach returns just enough floats for a width at the sum of an offset from each table.
func (t testCase) reach(width int, tables ...[]int32) []float32 {
	for _, table := range tables {
		width += int(slices.Max(table))
	}
	return t.floats(width)
}

func TestTile(t *testing.T) {
	check(t, func(t testCase) {
		m, k, n := t.upTo(20), t.upTo(20), t.upTo(140)
		p := kernel.Tile{RowA: t.table(m), RowC: t.apart(m, n), ColA: t.table(k), RowB: t.table(k), N: n}
		p.Epilogue = kernel.Epilogue{Accumulate: t.coin(), Alpha: 0.5, ReLU: t.coin()}
		if p.Accumulate {
			p.RowC = t.table(m)
		}
		if t.coin() {
			p.Bias = t.floats(n)
		}
		p.A, p.B, p.C = t.reach(1, p.RowA, p.ColA), t.reach(n, p.RowB), t.reach(n, p.RowC)
		p.B[t.IntN(len(p.B))] = nan
		t.assertMatchesPortable(p.C, 1e-5, p.Run)
	})
}

func TestGEMM(t *testing.T) {
	check(t, func(t testCase) {
		p := kernel.GEMM{M: t.upTo(20), N: t.upTo(140), K: t.upTo(t.upTo(120))}
		p.StrideA, p.StrideC = p.K+t.IntN(3), p.N+t.IntN(3)
		p.Epilogue = kernel.Epilogue{Accumulate: t.coin(), Alpha: 0.5, ReLU: t.coin()}
		if t.coin() {
			p.Bias = t.floats(p.N)
		}
		p.A, p.C = t.floats((p.M-1)*p.StrideA+p.K), t.floats((p.M-1)*p.StrideC+p.N)
		p.Ahead = kernel.Region{Data: p.A, Stride: p.StrideA, Rows: t.IntN(50), Columns: t.upTo(70)} // may reach the guard page
		b := t.floats(p.K * p.N)
		b[t.IntN(len(b))] = nan
		t.assertMatchesPortable(p.C, 3e-5, func() {
			width := kernel.TileWidth()
			p.B = t.floats((p.N + width - 1) / width * width * p.K)
			for i, value := range b {
				k, j := i/p.N, i%p.N
				p.B[(j/width*p.K+k)*width+j%width] = value
			}
			p.Run()
		})
	})
}

func TestDots(t *testing.T) {
	check(t, func(t testCase) {
		m, k, n := t.upTo(12), t.upTo(70), 4*t.upTo(4)
		p := kernel.Dots{RowA: t.table(m), RowC: t.apart(m, n), RowB: t.table(n), K: k}
		p.A, p.B, p.C = t.reach(k, p.RowA), t.reach(k, p.RowB), t.reach(n, p.RowC)
		t.assertMatchesPortable(p.C, 1e-5, p.Run)
	})
}

func TestLSTMCell(t *testing.T) {
	check(t, func(t testCase) {
		p := kernel.LSTMCell{Rows: t.upTo(3), H: t.upTo(150), Backward: t.coin()}
		// The views that the cell writes lie side by side in one matrix, so that one comparison covers them.
		stride := 14*p.H + t.IntN(3)
		written := t.floats(p.Rows * stride)
		for view, unit := range map[*kernel.View]int{&p.Tape: 0, &p.Carry: 5, &p.Out: 6, &p.Passed: 10} {
			*view = kernel.View{Data: written[unit*p.H:], Stride: stride}
		}
		random := func(width int) kernel.View { return kernel.View{Data: t.floats(p.Rows * width), Stride: width} }
		p.Product, p.Input, p.Previous = random(4*p.H), random(4*p.H), random(p.H)
		p.Input.Data[t.IntN(p.H)] = nan
		t.assertMatchesPortable(written, 1e-5, p.Run)
	})
}

func TestSparse(t *testing.T) {
	check(t, func(t testCase) {
		m, k, n := t.upTo(9), t.upTo(t.upTo(40)), t.upTo(560)
		rowA, rowB := t.table(m), t.table(k)
		a := t.reach(k, rowA)
		a[t.IntN(len(a))] = nan
		p := kernel.Sparse{RowC: t.apart(m, n), N: n, Accumulate: t.coin(), Alpha: 0.5}
		p.B, p.C = t.reach(n, rowB), t.reach(n, p.RowC)
		t.assertMatchesPortable(p.C, 1e-5, func() {
			p.A.Compress(a, rowA, rowB, m%2 == 0)
			p.Run()
		})
	})
}

func TestTranspose(t *testing.T) {
	check(t, func(t testCase) {
		rows, cols := t.upTo(80), t.upTo(40)
		from, to := cols+t.IntN(3), rows+t.IntN(3)
		src, dst := t.floats((rows-1)*from+cols), t.floats((cols-1)*to+rows)
		expected := slices.Clone(dst)
		for i := range rows * cols {
			expected[i%cols*to+i/cols] = src[i/cols*from+i%cols]
		}
		kernel.Transpose(kernel.View{Data: dst, Stride: to}, kernel.View{Data: src, Stride: from}, rows, cols)
		kerneltest.AssertClose(t, dst, expected, 0)
	})
}

func TestGather(t *testing.T) {
	check(t, func(t testCase) {
		rows, cols := t.table(t.upTo(5)), t.upTo(70)
		stride := (cols + kernel.Lanes() - 1) / kernel.Lanes() * kernel.Lanes()
		src, dst, expected := t.reach(cols, rows), t.floats(len(rows)*stride), make([]float32, len(rows)*stride)
		for i, row := range rows {
			copy(expected[i*stride:], src[row:][:cols])
		}
		kernel.Gather(kernel.View{Data: dst, Stride: stride}, src, rows, cols)
		kerneltest.AssertClose(t, dst, expected, 0)
	})
}
