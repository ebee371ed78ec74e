package bridge

import (
	"context"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/option"
)

// An indexSource is a dataset whose inputs are the indices of the shared rows. Package data partitions and splits it,
// so the examples themselves are never copied.
type indexSource struct{ dataset *data.Dataset }

func (s indexSource) Open(context.Context, data.Request) (*data.Dataset, error) {
	return s.dataset, nil
}

// partition sets the clients and the central set of result, by the partition and split options of c.
func (d *sharedData) partition(ctx context.Context, c data.Config, req data.Request, result *data.Dataset) error {
	const maxRowCount = 1 << 24 // the limit of exact integers in float32
	if d.RowCount > maxRowCount {
		return option.Errorf("data", "has %d examples, but at most %d can be partitioned or split; pass a dict of clients", d.RowCount, maxRowCount)
	}
	indices := dataset.Dense{X: make([]float32, d.RowCount), Y: d.rows.Y, Count: d.RowCount, Width: 1, Targets: 1}
	schema := data.Schema{Shape: []int{1}, Targets: 1, Classes: result.Classes}
	for row := range indices.X {
		indices.X[row] = float32(row)
	}
	if d.rows.Targets > 1 { // no scheme can use such labels, so distinct placeholders replace them
		indices.Y, indices.Targets = slices.Concat(indices.X[:d.RowCount], indices.X), 2
		schema.Targets, schema.Classes, req.Labels, req.Classes = 2, 0, data.RealLabels, 0
	}
	source := &data.Dataset{Schema: schema}
	source.Clients, source.Central = d.listClients(indices)
	c.Source, req.Tokens, req.Input, req.InputNames, req.Saved = indexSource{source}, false, data.ModelInput{}, nil, nil
	loaded, err := data.Load(ctx, c, req)
	if err != nil {
		return err
	}

	pickRows := func(set data.Set) data.Set {
		rows := make([]int, set.Len())
		for i, index := range readAll(set, loaded.Schema).X {
			rows[i] = int(index)
		}
		return data.Pick(sharedSet{d.rows}, rows)
	}
	clients := make(data.Clients, loaded.Clients.Len())
	for i := range clients {
		c := loaded.Clients.Client(i)
		clients[i] = data.Client{
			ID: c.ID, Train: pickRows(c.Split(data.Train)), Validation: pickRows(c.Split(data.Validation)), Test: pickRows(c.Split(data.Test)),
		}
	}
	if result.Clients = clients; loaded.Central != nil {
		result.Central = pickRows(loaded.Central)
	}
	return nil
}
