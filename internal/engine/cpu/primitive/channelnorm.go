package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// Channels is the shape of the activations of a norm: matrices of rows of channels, each with its own coefficients.
type Channels struct{ MatrixCount, RowCount, ChannelCount int }

// Moments plans the mean and the variance of each channel.
func Moments(c Channels) Plan { return newChannelNorm(c, kernel.SumMoments, 1, kernel.Rectifier{}) }

// Rescale plans an affine map of each channel, followed by a rectifier. Out may be the first operand, as it may for
// [RescaleInputGrad].
func Rescale(c Channels, r kernel.Rectifier) Plan { return newChannelNorm(c, kernel.Rescale, 3, r) }

// RescaleCoefficientGrad plans the gradient of [Rescale] with respect to its coefficients.
func RescaleCoefficientGrad(c Channels, r kernel.Rectifier) Plan {
	return newChannelNorm(c, kernel.SumGradients, 3, r)
}

// RescaleInputGrad plans the gradient of [Rescale] with respect to its input. With 6 coefficients for each channel
// rather than 3, it adds the Rescale of the input by the last 3.
func RescaleInputGrad(c Channels, coefficientCount int, r kernel.Rectifier) Plan {
	return newChannelNorm(c, kernel.RescaleInputGrad, coefficientCount, r)
}

// A channelNorm is one pass of a [kernel.Rescaling]. Narrow rows run side by side, with the coefficients repeated to match.
// Each chunk of a matrix has its own sums, so that the result depends only on the shapes.
type channelNorm struct {
	Channels
	mode                  kernel.RescaleMode
	rectifier             kernel.Rectifier
	coefficientCount      int // of each channel
	repeatCount, width    int // of the rows that run side by side
	chunkSize, chunkCount int // in a matrix
}

const (
	maxCoefficientCount = 6
	minNormWidth        = 128
	normChunkRows       = 128
)

func newChannelNorm(c Channels, mode kernel.RescaleMode, coefficientCount int, r kernel.Rectifier) *channelNorm {
	p := &channelNorm{Channels: c, mode: mode, rectifier: r, coefficientCount: coefficientCount, repeatCount: 1}
	isAwkward := func(width int) bool {
		return width < minNormWidth || width < 4*minNormWidth && width%kernel.MaxLanes != 0
	}
	for isAwkward(p.repeatCount*c.ChannelCount) && 8*p.repeatCount < c.RowCount {
		p.repeatCount++
	}
	p.width = p.repeatCount * c.ChannelCount
	p.chunkSize = p.width * balancedBlockSize(ceilDiv(c.RowCount, p.repeatCount), normChunkRows)
	p.chunkCount = ceilDiv(c.RowCount*c.ChannelCount, p.chunkSize)
	return p
}

// getCoefficients returns a matrix's repeated coefficients with the given index, which start the Runner's shared memory.
func (p *channelNorm) getCoefficients(r *Runner, matrix, index int) []float32 {
	return r.shared[(matrix*maxCoefficientCount+index)*p.width:][:p.width]
}

// getSums returns the sums (index 0) or the sums of products (1) of a matrix's chunks, which follow the coefficients.
func (p *channelNorm) getSums(r *Runner, matrix, index int) []float32 {
	size := p.chunkCount * p.width
	return r.shared[p.MatrixCount*maxCoefficientCount*p.width+(2*matrix+index)*size:][:size]
}

func (p *channelNorm) run(r *Runner) {
	a, c := &r.args, p.ChannelCount
	size, coefficientSize := p.MatrixCount*p.RowCount*c, p.MatrixCount*p.coefficientCount*c
	coefficients := a.In[2]
	switch p.mode {
	case kernel.SumMoments:
		a.truncate(2*p.MatrixCount*c, size)
		p.estimateMeans(a)
		coefficients = a.Out
	case kernel.Rescale:
		a.truncate(size, size, coefficientSize)
		coefficients = a.In[1]
	case kernel.SumGradients:
		a.truncate(coefficientSize, size, size, coefficientSize)
	default:
		a.truncate(size, size, size, coefficientSize)
	}
	r.shared.take(p.MatrixCount * p.width * (maxCoefficientCount + 2*p.chunkCount))
	for m := range p.MatrixCount {
		for i := range maxCoefficientCount {
			if repeated := p.getCoefficients(r, m, i); i < p.coefficientCount {
				row := matrix(coefficients[(m*p.coefficientCount+i)*c:], 0)
				kernel.MapRows(kernel.Copy, p.repeatCount, c, matrix(repeated, c), row, none, none)
			} else if p.mode == kernel.RescaleInputGrad {
				clear(repeated)
			}
		}
	}
	r.split(p, p.MatrixCount*p.chunkCount, 8*size)
	if p.mode == kernel.SumMoments || p.mode == kernel.SumGradients {
		for m := range p.MatrixCount {
			p.finishSums(r, m)
		}
	}
}

// estimateMeans writes the mean of a few rows of each matrix to the start of Out. Centered on it, the sums of one pass
// give the variance without cancellation.
func (p *channelNorm) estimateMeans(a *Args) {
	const maxSampleCount = 16
	c, step := p.ChannelCount, p.RowCount/maxSampleCount|1 // an odd step seldom stays in one column of an image
	sampleCount := min(ceilDiv(p.RowCount, step), maxSampleCount)
	means := a.Out[:p.MatrixCount*c]
	clear(means)
	for m := range p.MatrixCount {
		kernel.Reduce(kernel.Add, sampleCount, c, matrix(means[m*c:], 0), matrix(a.In[0][m*p.RowCount*c:], step*c), none)
	}
	kernel.Scale(means, 1/float32(sampleCount), means)
}

func (p *channelNorm) part(r *Runner, _ *workspace, i int) {
	a, m, chunk, size := &r.args, i/p.chunkCount, i%p.chunkCount, p.RowCount*p.ChannelCount
	first := m*size + chunk*p.chunkSize
	end := min(first+p.chunkSize, (m+1)*size)
	k := kernel.Rescaling{Mode: p.mode, X: a.In[0][first:end], Width: p.width, Rectifier: p.rectifier}
	for i, c := range [...]*kernel.Coefficients{&k.Main, &k.Addend} {
		c.Center, c.Scale, c.Shift = p.getCoefficients(r, m, 3*i), p.getCoefficients(r, m, 3*i+1), p.getCoefficients(r, m, 3*i+2)
	}
	if p.mode == kernel.SumGradients || p.mode == kernel.RescaleInputGrad {
		k.G, k.X = k.X, a.In[1][first:end]
	}
	if p.mode == kernel.Rescale || p.mode == kernel.RescaleInputGrad {
		k.Out = a.Out[first:end]
	} else {
		k.Out, k.Products = p.getSums(r, m, 0)[chunk*p.width:][:p.width], p.getSums(r, m, 1)[chunk*p.width:][:p.width]
		clear(k.Out)
		clear(k.Products)
	}
	k.Run()
}

// finishSums adds up the chunks of matrix m, and writes its row of Out.
func (p *channelNorm) finishSums(r *Runner, m int) {
	c, rowSize := p.ChannelCount, len(r.args.Out)/p.MatrixCount
	out := r.args.Out[m*rowSize:][:rowSize]
	sums, products := out[:c], out[c:2*c]
	clear(out)
	for i, total := range [...][]float32{sums, products} {
		kernel.Reduce(kernel.Add, p.chunkCount*p.repeatCount, c, matrix(total, 0), matrix(p.getSums(r, m, i), c), none)
	}
	if p.mode == kernel.SumGradients {
		copy(out[2*c:], sums)
		kernel.Map(kernel.Mul, sums, sums, p.getCoefficients(r, m, 1)[:c], nil)
		kernel.Scale(sums, -1, sums)
		return
	}
	kernel.Scale(out, 1/float32(p.RowCount), out)
	for j, center := range p.getCoefficients(r, m, 0)[:c] {
		offset := sums[j]
		sums[j], products[j] = center+offset, max(products[j]-float32(offset*offset), 0)
	}
}
