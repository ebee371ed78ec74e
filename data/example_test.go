package data_test

import (
	"context"
	"fmt"
	"log"

	"github.com/starling/starling/data"
)

func ExampleLoad() {
	config := data.Config{
		Path:         "testdata/table.parquet",
		Columns:      data.Columns{Client: "site", Features: []string{"age", "sex"}},
		TestFraction: new(0.5),
	}
	d, err := data.Load(context.Background(), config, data.Request{Seed: 1})
	if err != nil {
		log.Fatal(err)
	}
	for i := range d.Clients.Len() {
		fmt.Println("site", d.Clients.ID(i), "trains on", d.Clients.Size(i, data.Train), "and tests on", d.Clients.Size(i, data.Test))
	}
	fmt.Println(d.Labels)
	// Output:
	// site 7 trains on 1 and tests on 1
	// site 8 trains on 1 and tests on 1
	// [false true]
}

func ExampleFromSlices() {
	schema := data.Schema{Shape: []int{2}, Targets: 1, Classes: 2}
	all, err := data.FromSlices(schema, [][]float64{{0, 0}, {0, 1}, {1, 0}, {1, 1}}, []int{0, 1, 1, 0})
	if err != nil {
		log.Fatal(err)
	}
	d := data.Dataset{Schema: schema, Clients: data.Clients{
		{ID: "a", Train: data.Slice(all, 0, 3), Test: data.Slice(all, 3, 4)},
	}}

	x, y := make([]float32, 2*2), make([]float32, 2)
	d.Clients.Client(0).Train.Read([]int{2, 0}, x, y)
	fmt.Println(x, y)
	// Output: [1 0 0 0] [1 0]
}
