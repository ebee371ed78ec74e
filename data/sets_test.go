package data

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat"
	"pgregory.net/rapid"
)

// counting is a user's own Set: example i has input i and label i%2.
type counting int

func (c counting) Len() int { return int(c) }

func (c counting) Read(rows []int, x, y []float32) {
	for i, row := range rows {
		x[i], y[i] = float32(row), float32(row%2)
	}
}

var countingSchema = Schema{Shape: []int{1}, Targets: 1, Classes: 2}

func TestSliceAndConcatActLikeSlices(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set = counting(0)
		expected := []float32{}
		for range rapid.IntRange(1, 6).Draw(t, "steps") {
			var more Set = counting(rapid.IntRange(0, 9).Draw(t, "more"))
			copied := readAll(more, countingSchema)
			if rapid.Bool().Draw(t, "dense") {
				more = Slice(copied, 0, copied.Count)
			}
			set, expected = Concat(set, nil, more), append(expected, copied.X...)
			from := rapid.IntRange(0, len(expected)).Draw(t, "from")
			to := rapid.IntRange(from, len(expected)).Draw(t, "to")
			set, expected = Slice(set, from, to), expected[from:to]
		}
		if got := readAll(set, countingSchema).X; !slices.Equal(got, expected) {
			t.Fatalf("got %v, expected %v", got, expected)
		}
	})
}

func TestFromSlicesChecks(t *testing.T) {
	pair := Schema{Shape: []int{2}, Targets: 1, Classes: 2}
	for expected, c := range map[string]struct {
		schema Schema
		x      [][]float64
		y      []int
	}{
		"2 examples need 2 values in y, not 1":         {pair, [][]float64{{1, 2}, {3, 4}}, []int{0}},
		"x[1] has 1 values, but the shape is [2]":      {pair, [][]float64{{1, 2}, {3}}, []int{0, 0}},
		"x[0][1] is NaN":                               {pair, [][]float64{{1, math.NaN()}}, []int{0}},
		"y[0] is 2; it must be an integer from 0 to 1": {pair, [][]float64{{1, 2}}, []int{2}},
		"it needs a shape":                             {},
	} {
		_, err := FromSlices(c.schema, c.x, c.y)
		assertErrorContains(t, err, expected)
	}
	pair.Vocab = 5
	set, err := FromSlices(pair, [][]int{{4}, {1, 2}}, []int{1, 0})
	requireNoError(t, err)
	assertEqual(t, "padded", formatSet(set, pair), "4 -1>1, 1 2>0")
}

type countingSource struct {
	Size int `default:"10"`
}

func (s countingSource) Open(context.Context, Request) (*Dataset, error) {
	return &Dataset{Schema: countingSchema, Clients: Clients{{ID: "only", Train: counting(s.Size)}}}, nil
}

func init() { Register("counting", countingSource{}) }

func TestRegisteredSource(t *testing.T) {
	d := load(t, ".", "name: counting, size: 3", Request{})
	assertEqual(t, "as it is", formatDataset(d), "only train: 0>0, 1>1, 2>0")
	assertEqual(t, "fingerprint is unchanged by size", Fingerprint(d) == Fingerprint(load(t, ".", "name: counting", Request{})), false)
	d = load(t, ".", "name: counting, partition: {scheme: labels, labels: [[1], [0]]}", Request{})
	assertEqual(t, "partitioned", countLabels(d.Clients.Client(0).Train, d.Schema), []int{0, 4})
}

func TestSyntheticIsTheSameCachedOrNot(t *testing.T) {
	small, large := load(t, ".", "name: synthetic, clients: 5", Request{}), load(t, ".", "name: synthetic, clients: 5000", Request{})
	for _, s := range splits {
		expected := readAll(small.Clients.Client(3).Split(s), small.Schema)
		assertEqual(t, "size", large.Clients.Size(3, s), expected.Count)
		for _, row := range rand.Perm(expected.Count) {
			got := readAll(Slice(large.Clients.Client(3).Split(s), row, row+1), large.Schema)
			assertEqual(t, "example", [2][]float32{got.X, got.Y}, [2][]float32{expected.X[60*row:][:60], expected.Y[row:][:1]})
		}
	}
	assertEqual(t, "fingerprints match", Fingerprint(small) == Fingerprint(large), false)
}

func TestSyntheticFollowsThePaper(t *testing.T) {
	assertClose := func(what string, got, expected, within float64) {
		t.Helper()
		if math.Abs(got-expected) > within {
			t.Errorf("%s is %v, expected %v ± %v", what, got, expected, within)
		}
	}
	d := load(t, ".", unsplit+"name: synthetic, clients: 4000, beta: 2", Request{})
	p := d.Clients.(*syntheticClients)
	var means []float64
	for i := range p.Len() {
		means = append(means, float64(p.generate(i).(generated).v[0]))
	}
	assertClose("the median size", float64(slices.Sorted(slices.Values(p.clientSizes()))[2000]), 50+math.Exp(4), 7)
	assertClose("the variance of a mean", stat.Variance(means, nil), 2*2+1, 0.4)

	g := generated{p.generate(0).(generated).generator, 0, 10000}
	all := readAll(g, d.Schema)
	column := func(j int) (x []float64) {
		for i := range all.Count {
			x = append(x, float64(all.X[60*i+j]))
		}
		return x
	}
	for _, j := range []int{0, 9, 59} {
		x := column(j)
		assertClose("a scaled variance", stat.Variance(x, nil)*math.Pow(float64(j+1), 1.2), 1, 0.05)
		assertClose("a correlation between rows", stat.Correlation(x[1:], x[:len(x)-1], nil), 0, 0.04)
	}
	for i := range 100 {
		z := slices.Clone(g.b[:])
		for j, x := range all.X[60*i:][:60] {
			for c := range z {
				z[c] += x * g.w[j][c]
			}
		}
		assertEqual(t, "label", int(all.Y[i]), slices.Index(z, slices.Max(z)))
	}
}

// createEachKindOfSet returns one set of each kind.
func createEachKindOfSet(t testing.TB) map[string]*Dataset {
	t.Helper()
	images := files{
		"images-idx3": "\x00\x00\x08\x03\x00\x00\x00\x20\x00\x00\x00\x1c\x00\x00\x00\x1c" + string(make([]byte, 32*784)),
		"labels-idx1": "\x00\x00\x08\x01\x00\x00\x00\x20" + string(make([]byte, 32)),
	}.write(t)
	sets := map[string]*Dataset{
		"cached":    load(t, ".", "name: synthetic, clients: 2", Request{}),
		"generated": load(t, ".", "name: synthetic, clients: 10000", Request{}),
		"floats":    load(t, ".", oneClient+"name: synthetic, clients: 2", Request{}),
		"table":     load(t, files{"t.csv": clinic + strings.Repeat("A,1,f,no\n", 20)}.write(t), clinicSection, Request{}),
		"pixels":    load(t, images, oneClient+"path: .", Request{}),
		"augmented": load(t, images, oneClient+"path: ., crop: [24, 24], flip: true", Request{}),
	}
	c := &sets["augmented"].Clients.(Clients)[0]
	c.Train = sets["augmented"].Augment(c.Train, rand.New(rand.NewPCG(1, 2)))
	sets["views"] = &Dataset{Schema: countingSchema, Clients: Clients{{Train: Slice(Concat(counting(9), counting(9)), 1, 17)}}}
	return sets
}

func BenchmarkRead(b *testing.B) {
	for name, d := range createEachKindOfSet(b) {
		b.Run(name, func(b *testing.B) {
			set, rows, x, y := d.Clients.Client(0).Train, rand.Perm(10), make([]float32, 10*d.Width()), make([]float32, 10)
			b.ReportAllocs()
			for b.Loop() {
				set.Read(rows, x, y)
			}
		})
	}
}
