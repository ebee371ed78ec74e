package kernel_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
)

func TestChannelTile(t *testing.T) {
	check(t, func(t testCase) {
		m, k, n := t.upTo(14), t.upTo(10), t.upTo(140)
		p := kernel.ChannelTile{RowA: t.table(m), RowC: t.apart(m, n), ColA: t.table(k), RowB: t.table(k), N: n}
		p.A, p.B, p.C = t.reach(n, p.RowA, p.ColA), t.reach(n, p.RowB), t.reach(n, p.RowC)
		p.Epilogue = kernel.Epilogue{Bias: t.floats(n), Accumulate: t.coin(), Alpha: 0.5, ReLU: t.coin()}
		t.assertMatchesPortable(p.C, 1e-5, p.Run)
	})
}

func TestMaxPooling(t *testing.T) {
	check(t, func(t testCase) {
		m, k, n := t.upTo(4), t.upTo(5), t.upTo(100)
		p := kernel.MaxPooling{PixelX: t.table(m), PixelY: t.apart(m, n), TapX: t.table(k), N: n}
		p.X, p.Y = t.reach(n, p.PixelX, p.TapX), t.reach(n, p.PixelY)
		p.DX, p.DY = t.floats(len(p.X)), t.floats(len(p.Y))
		p.X[t.IntN(len(p.X))] = nan
		t.assertMatchesPortable(p.Y, 0, p.Run)
		p.IsGradient = true
		t.assertMatchesPortable(p.DX, 1e-5, p.Run)
	})
}

func TestRescaling(t *testing.T) {
	check(t, func(t testCase) {
		width, size := t.upTo(70), t.upTo(300)
		drawCoefficients := func() kernel.Coefficients {
			return kernel.Coefficients{Center: t.floats(width), Scale: t.floats(width), Shift: t.floats(width)}
		}
		p := kernel.Rescaling{X: t.floats(size), G: t.floats(size), Main: drawCoefficients(), Addend: drawCoefficients(), Width: width}
		p.Rectifier = kernel.Rectifier{IsEnabled: t.coin(), Slope: 0.25, Ceiling: 0.75}
		sums := t.floats(2 * width)
		p.Out, p.Products = sums[:width], sums[width:]
		for _, p.Mode = range []kernel.RescaleMode{kernel.SumMoments, kernel.SumGradients} {
			t.assertMatchesPortable(sums, 1e-4, p.Run)
		}
		p.Out, p.X[t.IntN(size)] = t.floats(size), nan
		for _, p.Mode = range []kernel.RescaleMode{kernel.Rescale, kernel.RescaleInputGrad} {
			t.assertMatchesPortable(p.Out, 1e-5, p.Run)
		}
	})
}

func TestTransform(t *testing.T) {
	check(t, func(t testCase) {
		p := kernel.Transform{Basis: kernel.Basis(t.IntN(6)), Back: t.coin(), IsLine: t.coin(), N: kernel.Lanes() * t.upTo(3)}
		points, side := p.Basis.Size()
		p.PixelAt, p.Scratch = t.table(t.upTo(3)), t.floats(kernel.TransformScratch)
		p.PointAt = t.apart(len(p.PixelAt), p.N)
		p.Stride = int(slices.Max(p.PointAt)) + p.N
		p.Points = t.floats(points * points * p.Stride)
		drawAxis := func(stride int) kernel.TileAxis {
			if first := t.IntN(side); t.coin() {
				return kernel.TileAxis{First: first, End: first + t.upTo(side-first), Stride: stride}
			}
			return kernel.TileAxis{End: side, Stride: stride}
		}
		p.Rows, p.Columns = drawAxis(side*(200+p.N)), drawAxis(200+p.N)
		out := &p.Points
		if p.Back {
			p.N -= t.IntN(kernel.Lanes())
			out, p.Epilogue = &p.Pixels, kernel.Epilogue{Bias: t.floats(p.N), Accumulate: true, Alpha: 0.5, ReLU: t.coin()}
		}
		lastPixel := (p.Rows.End-p.Rows.First-1)*p.Rows.Stride + (p.Columns.End-p.Columns.First-1)*p.Columns.Stride
		p.Pixels = t.reach(lastPixel+p.N, p.PixelAt)
		t.assertMatchesPortable(*out, 1e-3, func() { // weights of up to 64 magnify rounding
			p.VectorStride = kernel.Lanes() // of the set that runs
			p.Run()
		})
	})
}

func TestSpectralProduct(t *testing.T) {
	check(t, func(t testCase) {
		lanes := kernel.Lanes()
		p := kernel.SpectralProduct{Blocks: t.table(t.upTo(3)), RowCount: kernel.SpectralRows() * t.upTo(3), VectorCount: t.upTo(5), BlockWidth: lanes / t.upTo(2)}
		p.StrideY, p.StrideF = p.RowCount*lanes+t.IntN(3), len(p.Blocks)*p.BlockWidth*lanes+t.IntN(3)
		p.X, p.Y, p.F = t.reach(p.RowCount*lanes, p.Blocks), t.floats(p.VectorCount*p.StrideY), t.floats(p.VectorCount*p.StrideF)
		x, y, f := slices.Clone(p.X), slices.Clone(p.Y), slices.Clone(p.F)
		expectedY, expectedF := slices.Clone(y), slices.Clone(f)
		for v := range p.VectorCount { // the layout depends on the set, so the portable set cannot give the expected values
			clear(expectedY[v*p.StrideY:][:p.RowCount*lanes])
			for i := range p.RowCount * lanes {
				for n := range len(p.Blocks) * p.BlockWidth {
					factor, weight := x[int(p.Blocks[n/p.BlockWidth])+i/lanes*lanes+n%p.BlockWidth], v*p.StrideF+n*lanes+i%lanes
					expectedY[v*p.StrideY+i] += factor * f[weight]
					expectedF[weight] += factor * y[v*p.StrideY+i]
				}
			}
		}
		for _, p.IsFilterGrad = range []bool{false, true} {
			copy(p.Y, y)
			p.Run()
			if !p.IsFilterGrad {
				kerneltest.AssertClose(t, p.Y, expectedY, 1e-4)
			}
		}
		kerneltest.AssertClose(t, p.F, expectedF, 1e-4)
	})
}
