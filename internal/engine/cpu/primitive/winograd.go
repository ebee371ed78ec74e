package primitive

import (
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// A role is one of the three tensors of a convolution, in the order of [kernel.Basis].
type role int

const (
	input role = iota
	result
	filters
)

// A winograd convolution computes 4×4 pixels of the result with (r+3)² products for each pair of channels, not 16r²
// (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016). The method is symmetric: to get any
// one tensor, or its gradient, transform the other two, multiply point by point, and transform back.
//
// For each block of tiles the first operand is transformed once. Each part then computes a panel of the target's
// channels from it and from the same panel of the second operand.
type winograd struct {
	target, first, second role
	basis                 kernel.Basis // of the input
	points                int          // in a tile
	channels, sizes       [3]int       // filters count those that the target has
	panel                 int
	blocks                [][]tiling
	filters               [1]tiling
	panelFilters          []int32 // the offset of each filter of a panel
	work                  int     // the time it takes, in multiplications of a direct convolution
}

// A tiling is tiles of which the same pixels lie inside the image, with the tables of a [kernel.Transform] by role.
type tiling struct {
	at            [3][]int32
	rows, columns [3]kernel.TileAxis
}

// newWinograd plans the given tensor of a convolution, or returns nil if the method does not apply.
func newWinograd(g Geometry, target role) *winograd {
	x, y, w, out := g.x, g.y, g.window, g.y.C
	r, one := int(w.Size[1]), [...]int32{1, 1, 1}
	if r != 3 && r != 5 || w.Size != [...]int32{1, w.Size[1], w.Size[1]} || w.Stride != one || w.Dilation != one || w.Groups != 1 ||
		x.Dims[0] != 1 || y.Dims[0] != 1 || int(max(w.Pad[1], w.Pad[2])) >= r || max(w.Overhang(1, x.Dims[1], y.Dims[1]), w.Overhang(2, x.Dims[2], y.Dims[2])) >= r ||
		min(x.C, out) < 8 || x.N == 0 || min(x.Dims[1], x.Dims[2], y.Dims[1], y.Dims[2]) < 3 {
		return nil
	}
	p := &winograd{target: target, first: result, second: filters, points: (r + 3) * (r + 3)}
	p.channels, p.sizes = [3]int{x.C, out, x.C}, [3]int{x.size(), y.size(), out * r * r * x.C}
	p.panel = panelWidth(p.channels[target])
	if r == 5 {
		p.basis = kernel.Input5
	}
	p.filters[0].add(filters, image{out, [...]int{1, r, r}, x.C}, r, []int{0}, []int{0})
	switch target {
	case filters:
		p.second = input
	case result: // each panel of filters is first transposed, to [tap][channel][filter]
		p.first, p.channels[filters], p.panelFilters = input, out, newOffsetTable(p.panel, r*r*x.C)
		t := &p.filters[0]
		t.at[filters], t.rows[filters].Stride, t.columns[filters].Stride = newOffsetTable(x.C, p.panel), r*x.C*p.panel, x.C*p.panel
	}
	tiles := x.N * ceilDiv(y.Dims[1], 4) * ceilDiv(y.Dims[2], 4)
	const blockTiles, perPoint = 128, 16 // the second is the measured cost of a transform
	p.partitionTiles(x, y, w, balancedBlockSize(tiles, blockTiles))
	p.work = p.points * (tiles*x.C*out + perPoint*(tiles*(x.C+out)+len(p.blocks)*x.C*out))
	return p
}

// partitionTiles distributes the tiles into blocks of the given size.
func (p *winograd) partitionTiles(x, y image, w ir.Window, size int) {
	side, remaining := int(w.Size[1])+3, 0
	starts := func(s positionRange, pad int32) (list []int) {
		for i := s.first; i <= s.last; i++ {
			list = append(list, 4*i-int(pad))
		}
		return list
	}
	for _, rows := range listValidRanges(ceilDiv(y.Dims[1], 4), side, 4, 1, int(w.Pad[1]), x.Dims[1]) {
		for _, columns := range listValidRanges(ceilDiv(y.Dims[2], 4), side, 4, 1, int(w.Pad[2]), x.Dims[2]) {
			var all tiling
			all.add(input, x, side, starts(rows, w.Pad[1]), starts(columns, w.Pad[2]))
			all.add(result, y, 4, starts(rows, 0), starts(columns, 0))
			for len(all.at[input]) > 0 {
				if remaining == 0 {
					p.blocks, remaining = append(p.blocks, nil), size
				}
				some, n := all, min(remaining, len(all.at[input]))
				for tensor := range filters {
					some.at[tensor], all.at[tensor] = all.at[tensor][:n], all.at[tensor][n:]
				}
				p.blocks[len(p.blocks)-1], remaining = append(p.blocks[len(p.blocks)-1], some), remaining-n
			}
		}
	}
}

// add lists one tensor's tiles of the given side, whose corners may lie outside the image.
func (t *tiling) add(tensor role, m image, side int, tops, lefts []int) {
	top, left := max(-tops[0], 0), max(-lefts[0], 0)
	for n := range m.N {
		for _, i := range tops {
			for _, j := range lefts {
				t.at[tensor] = append(t.at[tensor], int32(n*m.imageSize()+((i+top)*m.Dims[2]+j+left)*m.C))
			}
		}
	}
	t.rows[tensor] = kernel.TileAxis{First: top, End: min(side, m.Dims[1]-tops[0]), Stride: m.Dims[2] * m.C}
	t.columns[tensor] = kernel.TileAxis{First: left, End: min(side, m.Dims[2]-lefts[0]), Stride: m.C}
}

func (p *winograd) run(r *Runner) {
	a := &r.args
	a.truncate(p.sizes[p.target], p.sizes[p.first], p.sizes[p.second])
	r.first = a.begin(p.target != input) // tiles of the input overlap
	for r.block = range p.blocks {
		r.shared.take(p.points * p.layout(r, p.first, p.channels[p.first]).point)
		r.split((*winogradFirst)(p), r.divide(p.channels[p.first]/kernel.MaxLanes, p.work), p.work)
		r.split(p, ceilDiv(p.channels[p.target], p.panel), p.work)
		r.first.Accumulate = r.first.Accumulate || p.target == filters
	}
}

// A spectrum is a transformed tensor: for each point, a matrix with a row for each tile.
type spectrum struct {
	data              []float32
	tiles, row, point int // the last two are strides
}

func (p *winograd) tilings(r *Runner, tensor role) []tiling {
	if tensor == filters {
		return p.filters[:]
	}
	return p.blocks[r.block]
}

func (p *winograd) layout(r *Runner, tensor role, channels int) (s spectrum) {
	for _, t := range p.tilings(r, tensor) {
		s.tiles += len(t.at[tensor])
	}
	s.row = ceilDiv(channels, kernel.MaxLanes) * kernel.MaxLanes
	s.point = pitch(s.tiles * s.row)
	return s
}

// transform runs t, whose pixels and direction are set, on all of a tensor's tiles in the block.
func (p *winograd) transform(r *Runner, s *workspace, tensor role, t *kernel.Transform, to spectrum, rows []int32) {
	t.Basis, t.Points, t.Stride = p.basis+kernel.Basis(tensor), to.data, to.point
	t.Scratch, t.VectorStride, t.Lookahead = s.d.take(kernel.TransformScratch), kernel.Lanes(), lineFloats
	for i, list := 0, p.tilings(r, tensor); i < len(list); i++ {
		t.PixelAt, t.Rows, t.Columns, t.PointAt = list[i].at[tensor], list[i].rows[tensor], list[i].columns[tensor], rows
		t.Run()
		rows = rows[len(t.PixelAt):]
	}
}

// winogradFirst transforms the first operand.
type winogradFirst winograd

func (q *winogradFirst) part(r *Runner, s *workspace, i int) {
	p := (*winograd)(q)
	j, n := splitRange(p.channels[p.first], kernel.MaxLanes, r.pieces, i)
	all := p.layout(r, p.first, p.channels[p.first])
	all.data = r.shared[j:]
	p.transform(r, s, p.first, &kernel.Transform{Pixels: r.args.In[0][j:], N: n}, all, s.rowA.take(all.tiles, all.row))
}

func (p *winograd) part(r *Runner, s *workspace, i int) {
	a, j := &r.args, i*p.panel
	n := min(p.panel, p.channels[p.target]-j)
	left, right, sums := p.layout(r, p.first, p.channels[p.first]), p.layout(r, p.second, p.panel), p.layout(r, p.target, p.panel)
	right.data, sums.data = s.b.take(p.points*right.point), s.c.take(p.points*sums.point)
	rows := s.rowB.take(max(right.tiles, sums.tiles), p.panel)

	pixels := a.In[1][j:]
	if p.target == result {
		size := p.sizes[filters] / p.channels[result]
		pixels = s.a.take(size * p.panel)
		kernel.TransposeRows(matrix(pixels, p.panel), a.In[1][j*size:], p.panelFilters[:n], size)
	}
	p.transform(r, s, p.second, &kernel.Transform{Pixels: pixels, N: n}, right, rows)

	t := kernel.Tile{RowA: s.rowA.take(left.tiles, left.row), ColA: s.count.take(p.channels[p.first], 1), RowB: rows, RowC: rows, N: ceilDiv(n, kernel.Lanes()) * kernel.Lanes()}
	if p.target == filters {
		t.RowA, t.ColA = t.ColA, t.RowA
	}
	for point := range p.points {
		t.A, t.B, t.C = r.shared[point*left.point:], right.data[point*right.point:], sums.data[point*sums.point:]
		t.Run()
	}

	e := r.first
	if p.target == result {
		e = a.epilogue(j)
	}
	p.transform(r, s, p.target, &kernel.Transform{Back: true, Pixels: a.Out[j:], N: n, Epilogue: e}, sums, rows)
}
