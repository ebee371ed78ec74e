package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// The sizes of blocks, for caches of at least 32 KB and 512 KB.
const (
	l1Floats    = 6144    // of b in use at a time
	l2Floats    = 3 << 14 // of g
	denseDepth  = 256     // terms
	sparseDepth = 128
	fewRows     = 32 // too few to amortize rearranging the other operand
)

// A multiplication adds a gradient g times rows of b to rows of c, for the columns of each run.
// Toward the input, row i of g starts at a[tableA[i]]. Toward the filters, column k of g does.
type multiplication struct {
	a, b, c            []float32
	tableA, rowB, rowC []int32
	runs               []run
	skippedColumns     int  // columns at the end of each run that are left to other parts
	hasFirst           bool // no other part has rows before these
	toInput, sparse    bool
	kernel.Epilogue    // of the first terms
}

// run splits the multiplication into blocks that fit the caches.
func (m *multiplication) run(s *workspace) {
	depth := denseDepth
	switch {
	case m.toInput && len(m.rowC) <= fewRows: // reading b dominates, and streams best a few rows at a time
		depth = min(16*len(m.rowC), 96)
	case m.sparse && m.runs[0].n > 48:
		depth = sparseDepth
	}
	depth = balancedBlockSize(len(m.rowB), depth)
	for i, rows := 0, balancedBlockSize(len(m.rowC), l2Floats/max(depth, 64)); i < len(m.rowC); i += rows {
		t := kernel.Tile{RowC: m.rowC[i:min(i+rows, len(m.rowC))], Epilogue: m.Epilogue}
		for k := 0; k < len(m.rowB); k += depth {
			t.RowB = m.rowB[k:min(k+depth, len(m.rowB))]
			m.left(&t, s, i, k)
			switch {
			case m.sparse:
				m.runSparse(&t, s, m.hasFirst && i == 0)
			case rows >= 48 && depth >= 32:
				m.runPanels(t, s)
			default:
				for _, r := range m.runs {
					t.B, t.C, t.N = m.columns(r)
					t.Run()
				}
			}
			t.Accumulate = true
		}
	}
}

var paddedRows = newOffsetTable(denseDepth, kernel.MaxLanes)

// left sets the tile's A to the block of g from row i and column k. It transposes the block where that is faster.
func (m *multiplication) left(t *kernel.Tile, s *workspace, i, k int) {
	rows, depth := len(t.RowC), len(t.RowB)
	switch {
	case m.toInput:
		t.A, t.RowA, t.ColA = m.a[k:], m.tableA[i:i+rows], s.count.take(depth, 1)
	case m.sparse || depth > 16:
		const strip = 8 // transposes of fewer columns are not vectorized
		g, table, stride := m.a[i:], m.tableA[k:k+depth], pitch(depth)
		if rows < strip {
			padded := s.d.take(depth * kernel.MaxLanes)
			kernel.Gather(matrix(padded, kernel.MaxLanes), g, table, rows)
			g, table = padded, paddedRows
		}
		t.A, t.RowA, t.ColA = s.a.take(max(rows, strip)*stride), s.rowA.take(rows, stride), s.count.take(depth, 1)
		kernel.TransposeRows(matrix(t.A, stride), g, table[:depth], max(rows, strip))
	default:
		t.A, t.RowA, t.ColA = m.a[i:], s.count.take(rows, 1), m.tableA[k:k+depth]
	}
}

// columns returns the slices of b and c at a run's offsets.
func (m *multiplication) columns(r run) (b, c []float32, n int) {
	if m.toInput {
		return m.b[r.f:], m.c[r.x:], r.n - m.skippedColumns
	}
	return m.b[r.x:], m.c[r.f:], r.n
}

// runPanels first copies each panel of b, whose rows may compete for the same few cache sets.
func (m *multiplication) runPanels(t kernel.Tile, s *workspace) {
	width, rowB := panelWidth(m.runs[0].n), t.RowB
	t.B, t.RowB = s.b.take(len(rowB)*width), s.rowB.take(len(rowB), width)
	for _, r := range m.runs {
		b, c, n := m.columns(r)
		for j := 0; j < n; j += width {
			t.C, t.N = c[j:], min(width, n-j)
			kernel.Gather(matrix(t.B, width), b[j:], rowB, t.N)
			t.Run()
		}
	}
}

func (m *multiplication) runSparse(t *kernel.Tile, s *workspace, keepFirst bool) {
	depth := len(t.RowB)
	width := max(96, l1Floats/depth&^15)
	// Rows of b that are each used often are copied, to keep them from competing for cache sets.
	table, pack := t.RowB, depth > 4 && len(t.RowC) > fewRows && (depth <= 16 || m.runs[0].n > 48)
	if pack {
		table = s.rowB.take(depth, pitch(width))
	}
	s.list.Compress(t.A, t.RowA, table, keepFirst)
	k := kernel.Sparse{A: s.list, RowC: t.RowC, Accumulate: t.Accumulate, Alpha: t.Alpha}
	for _, r := range m.runs {
		b, c, n := m.columns(r)
		pieces := ceilDiv(n, width)
		for i := range pieces {
			var j int
			j, k.N = splitRange(n, 16, pieces, i)
			k.B, k.C = b[j:], c[j:]
			if pack {
				k.B = s.b.take(depth * pitch(width))
				kernel.Gather(matrix(k.B, pitch(width)), b[j:], t.RowB, k.N)
			}
			k.Run()
		}
	}
}
