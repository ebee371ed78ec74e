package primitive

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// A tileBlock is some tiles in each of some planes. Its spectra have a row for each, plane after plane.
type tileBlock struct {
	rowCount int // of y
	x, y     []tileClass
}

// A tileClass is tiles of which the same pixels lie inside the image, with the tables of a [kernel.Transform].
type tileClass struct {
	rows, columns    kernel.TileAxis
	pixelAt, pointAt []int32
}

// A tileRange is the extent of a tile along one axis, in x and in y.
type tileRange struct{ x, y tileExtent }

type tileExtent struct {
	kernel.TileAxis
	offset int // of the first pixel inside the image
}

// listTileRanges covers an axis of y with tiles. Under dilation, a tile's pixels are that far apart.
func (p *streamedWinograd) listTileRanges(axis, xStride, yStride int) (ranges []tileRange) {
	side, dilation := 4, int(p.window.Dilation[axis])
	if p.window.Size[axis] == 1 {
		side, dilation = 1, 1
	}
	clip := func(start, count, length, stride int) tileExtent {
		first, end := ceilDiv(max(-start, 0), dilation), min(count, ceilDiv(max(length-start, 0), dilation))
		if first >= end {
			return tileExtent{}
		}
		return tileExtent{kernel.TileAxis{First: first, End: end, Stride: dilation * stride}, (start + first*dilation) * stride}
	}
	for start := range p.y.Dims[axis] {
		if start/dilation%side == 0 {
			ranges = append(ranges, tileRange{
				clip(start-int(p.window.Pad[axis]), side+int(p.window.Size[axis])-1, p.x.Dims[axis], xStride),
				clip(start, side, p.y.Dims[axis], yStride),
			})
		}
	}
	return ranges
}

// partitionTiles distributes the tiles into blocks, and estimates the work.
func (p *streamedWinograd) partitionTiles() {
	x, y := p.x, p.y
	rows, columns := p.listTileRanges(1, x.Dims[2]*x.C, y.Dims[2]*y.C), p.listTileRanges(2, x.C, y.C)
	planeTiles, halo := len(rows)*len(columns), p.window.Extent(0, 1)-1

	lanes, group := kernel.Lanes(), kernel.SpectralRows()
	tiles, planes := p.chooseBlockSize(x.N*planeTiles, halo)
	maxRowCount := ceilDiv(tiles*planes, group) * group
	p.xLayout, p.yLayout = newSpectralLayout(maxRowCount+halo*tiles, x.C), newSpectralLayout(maxRowCount, y.C)
	for plane := range p.planeCount {
		for vector := range ceilDiv(x.C, lanes) {
			p.product.Blocks = append(p.product.Blocks, int32(vector*p.xLayout.vector+plane*int(p.window.Dilation[0])*tiles*lanes))
		}
	}

	const perPoint = 10 // the measured cost of a transform
	p.work = perPoint * p.filterSize
	for firstTile := 0; firstTile < x.N*planeTiles; firstTile += tiles {
		for firstPlane := 0; firstPlane < y.Dims[0]; firstPlane += planes {
			planeCount, tileCount := min(planes, y.Dims[0]-firstPlane), min(tiles, x.N*planeTiles-firstTile)
			b := tileBlock{rowCount: ceilDiv((planeCount-1)*tiles+tileCount, group) * group}
			for i := range b.rowCount + halo*tiles {
				plane, tile := firstPlane+i/tiles, firstTile+i%tiles
				n, row, column := tile/planeTiles, rows[tile%planeTiles/len(columns)], columns[tile%len(columns)]
				if n >= x.N { // the rows that fill up a block are empty tiles
					row = tileRange{}
				}
				if i/tiles >= planeCount {
					row.y = tileExtent{}
				}
				if b.x = addTile(b.x, x, n, plane-int(p.window.Pad[0]), row.x, column.x, i*lanes); i < b.rowCount {
					b.y = addTile(b.y, y, n, plane, row.y, column.y, i*lanes)
				}
			}
			p.blocks = append(p.blocks, b)
			p.work += p.points * (b.rowCount*p.planeCount*x.C*y.C + perPoint*((b.rowCount+halo*tiles)*x.C+b.rowCount*y.C))
		}
	}
}

// chooseBlockSize returns how many of the tileCount tiles of a plane, and how many planes, make a block. A block fills part
// of the L2 cache, unless more rows are needed to amortize reading the filters.
func (p *streamedWinograd) chooseBlockSize(tileCount, halo int) (tiles, planes int) {
	const floatsPerLane, minRows, maxRows, maxPlanes = 6144, 24, 192, 32
	group := kernel.SpectralRows()
	rowCount := min(max(floatsPerLane*kernel.Lanes()/(p.points*(p.x.C+p.y.C)), minRows, min(p.x.C, p.y.C, 96)/2), maxRows)
	if halo == 0 {
		return group * balancedBlockSize(ceilDiv(tileCount, group), ceilDiv(rowCount, group)), 1
	}
	planes = balancedBlockSize(p.y.Dims[0], maxPlanes)
	for tiles = max(rowCount/planes, 1); tiles < tileCount; tiles++ {
		if padding := (group - tiles*planes%group) % group; 8*padding <= tiles*planes {
			break
		}
	}
	return min(tiles, tileCount), planes
}

// addTile adds a tile in a plane of image n to its class. One that lies outside the image has no columns.
func addTile(classes []tileClass, m image, n, plane int, rows, columns tileExtent, pointAt int) []tileClass {
	pixelAt := n*m.imageSize() + m.locate(plane, 0, 0) + rows.offset + columns.offset
	if plane < 0 || plane >= m.Dims[0] || rows.End == 0 || columns.End == 0 {
		pixelAt, rows.TileAxis, columns.TileAxis = 0, kernel.TileAxis{End: 1}, kernel.TileAxis{}
	}
	i := slices.IndexFunc(classes, func(c tileClass) bool { return c.rows == rows.TileAxis && c.columns == columns.TileAxis })
	if i < 0 {
		i, classes = len(classes), append(classes, tileClass{rows: rows.TileAxis, columns: columns.TileAxis})
	}
	classes[i].pixelAt, classes[i].pointAt = append(classes[i].pixelAt, int32(pixelAt)), append(classes[i].pointAt, int32(pointAt))
	return classes
}
