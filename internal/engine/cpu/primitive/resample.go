package primitive

import (
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// Resample plans the product of a table with each of matrixCount matrices of rowCount rows and the given width.
func Resample(matrixCount, rowCount, width int, table ir.ResamplingTable) Plan {
	p := &resampling{matrixCount: matrixCount, width: width, inputSize: rowCount * width}
	p.outputRows = newOffsetTable(len(table.Weights)/table.Width, width)
	for i, weight := range table.Weights {
		if weight != 0 {
			p.entries.Values = append(p.entries.Values, weight)
			p.entries.Offsets = append(p.entries.Offsets, int32(table.Indices[i]*width))
		}
		if (i+1)%table.Width == 0 {
			p.entries.Ends = append(p.entries.Ends, int32(len(p.entries.Values)))
		}
	}
	return p
}

type resampling struct {
	entries                       kernel.List
	outputRows                    []int32
	matrixCount, width, inputSize int
}

func (p *resampling) run(r *Runner) {
	outputSize := p.matrixCount * len(p.outputRows) * p.width
	r.args.truncate(outputSize, p.matrixCount*p.inputSize)
	r.split(p, r.divide(p.matrixCount, 8*outputSize), 8*outputSize)
}

func (p *resampling) part(r *Runner, _ *workspace, i int) {
	first, count := splitRange(p.matrixCount, 1, r.pieces, i)
	k := kernel.Sparse{A: p.entries, RowC: p.outputRows, N: p.width}
	for m := first; m < first+count; m++ {
		k.B, k.C = r.args.In[0][m*p.inputSize:], r.args.Out[m*len(p.outputRows)*p.width:]
		k.Run()
	}
}
