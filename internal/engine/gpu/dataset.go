package gpu

import (
	"math"

	"github.com/starling/starling/data"
	"github.com/starling/starling/internal/engine/gpu/xla"
)

// A Dataset is a concatenation of sets. It is uploaded when a loop first needs it, and stays on the device.
type Dataset struct {
	starts []int // of each set, and then the end
	set    func(i int) data.Set
	inputs [2]xla.Buffer
}

// NewDataset returns a dataset of n sets, or nil if it exceeds the memory budget.
func (d *Device) NewDataset(n int, size func(i int) int, set func(i int) data.Set) *Dataset {
	t := &Dataset{starts: make([]int, n+1), set: set}
	for i := range n {
		t.starts[i+1] = t.starts[i] + size(i)
	}
	if width := d.Widths[0] + d.Widths[1]; d.countDatasetBytes()+4*t.len()*width > d.Memory/4 || t.len()*width > math.MaxInt32 {
		return nil
	}
	d.datasets = append(d.datasets, t)
	return t
}

func (d *Device) countDatasetBytes() (byteCount int) {
	for _, t := range d.datasets {
		byteCount += 4 * t.len() * (d.Widths[0] + d.Widths[1])
	}
	return byteCount
}

func (t *Dataset) len() int { return t.starts[len(t.starts)-1] }

// Bind returns set, which is the dataset's i-th, wrapped so that a loop reads its examples on the device. A nil dataset
// returns set unchanged.
func (t *Dataset) Bind(i int, set data.Set) data.Set {
	if t == nil {
		return set
	}
	return boundSet{set, t, t.starts[i]}
}

// Slice is [data.Slice], and keeps the binding of [Dataset.Bind].
func Slice(set data.Set, from, to int) data.Set {
	if p, ok := set.(boundSet); ok {
		return boundSet{data.Slice(p.Set, from, to), p.dataset, p.first + from}
	}
	return data.Slice(set, from, to)
}

type boundSet struct {
	data.Set
	dataset *Dataset
	first   int
}

// upload returns one of the dataset's inputs on the device.
func (d *Device) upload(t *Dataset, input int) xla.Buffer {
	if t.inputs[input] != nil {
		return t.inputs[input]
	}
	t.free()
	x, y := make([]float32, t.len()*d.Widths[0]), make([]float32, t.len()*d.Widths[1])
	d.ParallelFor(len(t.starts)-1, func(i int) {
		from, to := t.starts[i], t.starts[i+1]
		rows := make([]int, to-from)
		for j := range rows {
			rows[j] = j
		}
		if from < to {
			t.set(i).Read(rows, x[from*d.Widths[0]:to*d.Widths[0]], y[from*d.Widths[1]:to*d.Widths[1]])
		}
	})
	for i, values := range [][]float32{x, y} {
		t.inputs[i] = must(d.client.Floats(values, t.len(), d.Widths[i]))
	}
	return t.inputs[input]
}

func (t *Dataset) free() {
	for i, b := range t.inputs {
		if t.inputs[i] = nil; b != nil {
			b.Free()
		}
	}
}
