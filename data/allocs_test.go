//go:build !race

package data

import "testing"

// The race detector makes sync.Pool drop items, so this holds only without it.
func TestReadAllocatesNothing(t *testing.T) {
	for name, d := range createEachKindOfSet(t) {
		set, rows, x, y := d.Clients.Client(0).Train, listIndices(10), make([]float32, 10*d.Width()), make([]float32, 10)
		assertEqual(t, name, testing.AllocsPerRun(20, func() { set.Read(rows, x, y) }), 0)
	}
}
