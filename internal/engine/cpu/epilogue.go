package cpu

import (
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/cpu/primitive"
	"github.com/starling/starling/internal/pool"
)

// newEpilogue returns a loop over the rows and columns of a matmul's result, which runs block by block.
// Its parts are the strips of [primitive.BlockRows] rows, so its sums do not depend on the bounds of the blocks.
func newEpilogue(p *plan.Loop) *loop {
	l := newLoop(p)
	rows := &l.axes[l.rowAxis]
	for primitive.BlockRows%rows.step != 0 {
		rows.step--
	}
	for i := range l.code {
		l.code[i].flat = false // a block may hold only some of the columns
	}
	l.parts = (rows.len + primitive.BlockRows - 1) / primitive.BlockRows
	return l
}

// runWithEpilogue runs a matmul and the loop l on its result.
func (m *Executor) runWithEpilogue(p primitive.Plan, args primitive.Args, l *loop) {
	r := l.begin(m)
	for part := range l.parts {
		r.resetSums(part)
	}
	args.Consumer = r
	m.runner.Run(m.worker, p, args)
	r.addSums(m)
}

// ConsumeBlock implements [primitive.BlockConsumer].
func (r *loopRunner) ConsumeBlock(w *pool.Worker, block primitive.Block) {
	b := &r.workspaces[w.Index()]
	b.setUp(r.loop)
	rowStep, columnStep := r.axes[r.rowAxis].step, r.cols().step
	rowEnd, columnEnd := block.Row+block.RowCount, block.Column+block.ColumnCount
	for row := block.Row; row < rowEnd; row += rowStep {
		for column := block.Column; column < columnEnd; column += columnStep {
			r.runTile(b, row/primitive.BlockRows, []int{0, row, column}, min(rowStep, rowEnd-row), min(columnStep, columnEnd-column))
		}
	}
}
