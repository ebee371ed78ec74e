package data

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"
)

// createTargetTable returns a table whose feature equals its target, the given numbers in random order.
func createTargetTable(count int, getTarget func(i int) float64) string {
	table := []byte("x,target\n")
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(count) {
		table = fmt.Appendf(table, "%v,%[1]v\n", getTarget(i))
	}
	return string(table)
}

func readFeature(d *Dataset, client int, s Split) []float32 {
	return readAll(d.Clients.Client(client).Split(s), d.Schema).X
}

func TestShardsOfRealTargets(t *testing.T) {
	dir := files{
		"train.csv": createTargetTable(400, func(i int) float64 { return float64(i) + 0.25 }),
		"test.csv":  createTargetTable(40, func(i int) float64 { return 10*float64(i) + 0.5 }),
	}.write(t)
	d := load(t, dir, "path: ., scale: none, partition: {scheme: shards, shards: 1, clients: 4}", values)
	for k := range 4 {
		train, test := readFeature(d, k, Train), readFeature(d, k, Test)
		first := slices.Min(train)
		assertEqual(t, "size and range of a shard", []any{len(train), slices.Max(train) - first}, []any{100, float32(99)})
		assertEqual(t, "size and range of its test data", []any{len(test), slices.Min(test) - first, slices.Max(test) - first}, []any{10, float32(0.25), float32(90.25)})
	}
}

func TestLabelSchemesOfRealTargets(t *testing.T) {
	dir := files{"t.csv": createTargetTable(1000, func(i int) float64 { return float64(i) + 0.5 })}.write(t)
	const section = "path: ., scale: none, test_fraction: 0, partition: "
	d := load(t, dir, section+"{scheme: classes, classes: 1, clients: 10}", values)
	for k := range 10 {
		x := readFeature(d, k, Train)
		assertEqual(t, "size and range of a decile", []any{len(x), slices.Max(x) - slices.Min(x)}, []any{100, float32(99)})
	}

	d = load(t, dir, section+"{scheme: dirichlet, alpha: 0.05, clients: 10}", values)
	var means []float64
	for k := range 10 {
		x, sum := readFeature(d, k, Train), 0.0
		for _, value := range x {
			sum += float64(value)
		}
		means = append(means, slices.Repeat([]float64{sum / float64(len(x))}, len(x))...)
	}
	if share := stat.Variance(means, nil) / (1e6 / 12); share < 0.1 {
		t.Errorf("%.2f of the variance lies between clients, expected over 0.1", share)
	}

	dir = files{"t.csv": createTargetTable(30, func(i int) float64 { return float64(i%3) + 0.5 })}.write(t)
	d = load(t, dir, section+"{scheme: labels, labels: [[0.5, 2.5], [1.5]]}", values)
	assertEqual(t, "the second client's targets", readFeature(d, 1, Train), slices.Repeat([]float32{1.5}, 10))
	_, err := tryLoad(t, dir, section+"{scheme: labels, labels: [[7]]}", values)
	assertErrorContains(t, err, `no example has the target "7"`)
}

func TestPrivateSplitsDoNotDependOnOtherClients(t *testing.T) {
	for _, section := range []string{"group: patient, test_fraction: 0.2, validation_fraction: 0.2", "features: [x]"} {
		createTable := func(from, to int) string {
			table := []byte("patient,x,label\n")
			for i := from; i < to; i++ {
				table = fmt.Appendf(table, "p%d,%d,%d\n", i*7%23, i, i*i%5%2)
			}
			return string(table)
		}
		loadClients := func(f files) *Dataset {
			f["train/b.csv"], f["train/c.csv"], f["test.csv"] = createTable(40, 80), createTable(80, 120), createTable(200, 300)
			return load(t, f.write(t), "path: ., scale: none, missing: zero, classes: [0, 1], "+section, Request{NoFit: true})
		}
		with, without := loadClients(files{"train/a.csv": createTable(0, 40)}), loadClients(files{})
		for k := range 2 {
			for _, s := range splits {
				assertEqual(t, fmt.Sprintf("%s: the %v split", section, s), readFeature(with, k+1, s), readFeature(without, k, s))
			}
			assertEqual(t, section+": a client has test data", len(readFeature(without, k, Test)) > 0, true)
		}
	}
}

func TestPrivateClientsDecideTheirOwnDefaultSplit(t *testing.T) {
	dir := files{"train/a.csv": createNumberedTable(0, 40, 2), "train/b.csv": createNumberedTable(40, 80, 2), "test/a.csv": createNumberedTable(80, 85, 2)}.write(t)
	const section = "path: ., scale: none, missing: zero, classes: [0, 1]"
	d := load(t, dir, section, Request{NoFit: true})
	assertEqual(t, "sizes with and without own test data", []any{clientSizes(d, 0), clientSizes(d, 1)}, []any{Sizes{Train: 40, Test: 5}, Sizes{Train: 32, Test: 8}})

	_, err := tryLoad(t, dir, section+", partition: {clients: 3}", Request{NoFit: true})
	assertErrorContains(t, err, "data.partition")
}
