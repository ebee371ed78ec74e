package data_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/data"
)

// labels is a set whose examples have these labels, and an input of 0.
type labels []float32

func (l labels) Len() int { return len(l) }

func (l labels) Read(rows []int, _, y []float32) {
	for i, row := range rows {
		y[i] = l[row]
	}
}

func TestCountLabels(t *testing.T) {
	d := &data.Dataset{
		Schema:  data.Schema{Shape: []int{1}, Targets: 1, Classes: 500},
		Clients: data.Clients{{ID: "a", Train: labels{499, 1, 499}, Test: labels{0}}, {ID: "empty"}},
	}
	c, ok := data.CountLabels(d)
	if !ok || len(c.Labels) != 100 || c.Labels[99] != "499" {
		t.Fatalf("the labels are %v, expected the 100 most frequent", c.Labels)
	}
	if a := c.Clients[0].Labels; a[0] != 0 || a[1] != 1 || a[99] != 2 || slices.Max(c.Clients[1].Labels) != 0 {
		t.Errorf("the counts are %v", c.Clients)
	}
	d.Classes = 0
	if _, ok := data.CountLabels(d); ok {
		t.Error("values have been counted as classes")
	}
}
