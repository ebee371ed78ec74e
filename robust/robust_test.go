package robust_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/robust"
)

// serverCapture is an algorithm that exposes its server to a test.
type serverCapture struct {
	fl.Averaging
	server **fl.Server
}

func (l serverCapture) Init(s *fl.Server) fl.None                         { *l.server = s; return fl.None{} }
func (serverCapture) Local(*fl.Client, *fl.None, nn.Weights) (d fl.Delta) { return d }

func newServer(tb testing.TB, workers int) (s *fl.Server) {
	set, err := data.Load(tb.Context(), data.Config{Source: data.Synthetic{Clients: 2}}, data.Request{})
	if err != nil {
		tb.Fatal(err)
	}
	sim, err := fl.New(fl.Config{Data: set, Algorithm: serverCapture{server: &s}, Workers: workers})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = sim.Close() })
	return s
}

// newUpdates makes an update of two tensors from each row.
func newUpdates(rows [][]float32, weights ...float64) (updates []fl.Delta) {
	for k, row := range rows {
		cut := len(row) / 3
		d := fl.Delta{Value: nn.Join(nn.New("a", row[:cut], cut), nn.New("b", row[cut:], len(row)-cut)), Weight: 1}
		if weights != nil {
			d.Weight = weights[k]
		}
		updates = append(updates, d)
	}
	return updates
}

func flatten(w nn.Weights) []float32 { return slices.Concat(w.Tensor("a").Data, w.Tensor("b").Data) }

func isClose(actual, expected []float32) bool {
	return slices.EqualFunc(actual, expected, func(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-5*max(1, math.Abs(float64(b))) })
}

func newRandomRows(seed uint64, n, size int, draw func(*rand.Rand) float32) [][]float32 {
	r, rows := rand.New(rand.NewPCG(seed, 0)), make([][]float32, n)
	for k := range rows {
		rows[k] = make([]float32, size)
		for i := range size {
			rows[k][i] = draw(r)
		}
	}
	return rows
}

func uniform(r *rand.Rand) float32 { return r.Float32() - 0.5 }

func TestKnownValues(t *testing.T) {
	five := [][]float32{{0, 9}, {1, 8}, {3, 8}, {4, 5}, {100, -50}}
	for _, c := range []struct {
		rule     fl.Rule
		rows     [][]float32
		weights  []float64
		expected []float32
	}{
		{robust.Median{}, five, []float64{1, 1, 1, 1, 99}, []float32{3, 8}},
		{robust.Median{}, five[:4], nil, []float32{2, 8}},
		{robust.TrimmedMean{Trim: new(0.39)}, five, nil, []float32{8. / 3, 7}},
		{robust.Krum{Byzantine: new(1)}, five, nil, []float32{1, 8}},         // scores 12, 6, 14, 35, ...
		{robust.Krum{Byzantine: new(9)}, five, nil, []float32{0, 9}},         // the closest pair ties
		{robust.Krum{Byzantine: new(1)}, five[4:], nil, []float32{100, -50}}, // alone
		{robust.MultiKrum{Byzantine: new(1), Keep: 2}, five, []float64{3, 1, 1, 1, 1}, []float32{0.25, 8.75}},
		{robust.MultiKrum{Byzantine: new(1)}, five, nil, []float32{2, 7.5}},
		{robust.Bulyan{Byzantine: new(1)}, five, nil, []float32{21.6, -4}}, // too few for f = 1
		{robust.NormClip{MaxNorm: 5}, [][]float32{{6, 8}, {0, 1}}, []float64{1, 3}, []float32{0.75, 1.75}},
		{robust.GeometricMedian{Iterations: 1, Nu: 1e-6}, [][]float32{{0}, {1}, {5}}, nil, []float32{16. / 11}},
		{robust.GeometricMedian{Iterations: 99, Nu: 1e-6}, [][]float32{{-1, 0}, {1, 0}, {0, 7}}, nil, []float32{0, 0.57735}}, // Fermat's point
	} {
		if actual := flatten(c.rule.Combine(newServer(t, 2), newUpdates(c.rows, c.weights...))); !isClose(actual, c.expected) {
			t.Errorf("%#v of %v = %v, expected %v", c.rule, c.rows, actual, c.expected)
		}
	}
}

func reduceByCoordinate(rows [][]float32, f func([]float32) float32) (out []float32) {
	for i := range rows[0] {
		var column []float32
		for _, row := range rows {
			column = append(column, row[i])
		}
		out = append(out, f(column))
	}
	return out
}

func trim(column []float32, cut int) (mean float32) {
	for _, x := range slices.Sorted(slices.Values(column))[cut : len(column)-cut] {
		mean += x
	}
	return mean / float32(len(column)-2*cut)
}

func krum(rows [][]float32, among []int, f int) int {
	score := func(i int) (sum float64) {
		squares := make([]float64, len(among))
		for at, j := range among {
			for c, x := range rows[i] {
				squares[at] += float64(x-rows[j][c]) * float64(x-rows[j][c])
			}
		}
		slices.Sort(squares)
		for _, square := range squares[:min(max(1, len(among)-f-2)+1, len(among))] {
			sum += square
		}
		return sum
	}
	return slices.MinFunc(among, func(a, b int) int { return cmp.Compare(score(a), score(b)) })
}

func listIndices(n int) (all []int) {
	for k := range n {
		all = append(all, k)
	}
	return all
}

func TestSelectionAgreesWithSorting(t *testing.T) {
	s := newServer(t, 3)
	for n := 1; n <= 140; n++ {
		rows := newRandomRows(uint64(n), n, 200, uniform)
		for rule, cut := range map[fl.Rule]int{robust.Median{}: (n - 1) / 2, robust.TrimmedMean{Trim: new(0.25)}: n / 4} {
			if !isClose(flatten(rule.Combine(s, newUpdates(rows))), reduceByCoordinate(rows, func(c []float32) float32 { return trim(c, cut) })) {
				t.Errorf("%#v of %d updates differs from sorting", rule, n)
			}
		}
	}
}

func TestKrumAgreesWithItsDefinition(t *testing.T) {
	s := newServer(t, 3)
	for _, c := range []struct {
		n, size int
		offset  float32
	}{{2, 5, 0}, {13, 5000, 0}, {13, 5000, 1000}, {131, 40, 0}, {250, 7, 0}} {
		rows := newRandomRows(1, c.n, c.size, func(r *rand.Rand) float32 { return c.offset + uniform(r) })
		if !slices.Equal(flatten(robust.Krum{Byzantine: new(3)}.Combine(s, newUpdates(rows))), rows[krum(rows, listIndices(c.n), 3)]) {
			t.Errorf("%+v: another update was selected", c)
		}
	}
}

// Small integers make many ties.
func TestBulyanAgreesWithItsDefinition(t *testing.T) {
	s := newServer(t, 3)
	rapid.Check(t, func(t *rapid.T) {
		f := rapid.IntRange(0, 2).Draw(t, "f")
		n, size := rapid.IntRange(4*f+3, 14).Draw(t, "n"), rapid.IntRange(1, 120).Draw(t, "size")
		rows := newRandomRows(rapid.Uint64().Draw(t, "seed"), n, size, func(r *rand.Rand) float32 { return float32(r.IntN(7)) })
		left := listIndices(n)
		for len(left) > 2*f {
			at := slices.Index(left, krum(rows, left, f))
			left = slices.Delete(left, at, at+1)
		}
		var picks [][]float32
		for k, row := range rows {
			if !slices.Contains(left, k) {
				picks = append(picks, row)
			}
		}
		expected := reduceByCoordinate(picks, func(column []float32) float32 {
			median := trim(column, (len(column)-1)/2)
			slices.SortStableFunc(column, func(a, b float32) int { return cmp.Compare(max(a-median, median-a), max(b-median, median-b)) })
			return trim(column[:n-4*f], 0)
		})
		if actual := flatten(robust.Bulyan{Byzantine: &f}.Combine(s, newUpdates(rows))); !isClose(actual, expected) {
			t.Fatalf("got %v, expected %v", actual, expected)
		}
	})
}

func TestHugeUpdatesAndWorkers(t *testing.T) {
	rows := newRandomRows(1, 11, 9000, uniform)
	for i := range rows[0] {
		rows[0][i], rows[5][i] = math.MaxFloat32, -math.MaxFloat32
	}
	for _, rule := range []fl.Rule{
		robust.Median{}, robust.TrimmedMean{Trim: new(0.2)}, robust.Krum{Byzantine: new(2)}, robust.MultiKrum{Byzantine: new(2)},
		robust.Bulyan{Byzantine: new(2)}, robust.GeometricMedian{Iterations: 3, Nu: 1e-6}, robust.NormClip{MaxNorm: 1},
	} {
		actual := flatten(rule.Combine(newServer(t, 1), newUpdates(rows)))
		if !(slices.Min(actual) >= -0.5 && slices.Max(actual) <= 0.5) {
			t.Errorf("%T leaves the honest range: %v to %v", rule, slices.Min(actual), slices.Max(actual))
		}
		if !slices.Equal(actual, flatten(rule.Combine(newServer(t, 5), newUpdates(rows)))) {
			t.Errorf("%T depends on the workers", rule)
		}
	}
}

// BenchmarkRules combines 100 updates of a million weights. tools/bench/aggregators.py does the same in NumPy.
func BenchmarkRules(b *testing.B) {
	updates := newUpdates(newRandomRows(1, 100, 1_000_000, uniform))
	for _, name := range fl.Rules.Names() {
		b.Run(name, func(b *testing.B) {
			s := newServer(b, 0)
			rule, _ := fl.Rules.Lookup(name)
			for b.Loop() {
				rule.Combine(s, updates)
			}
		})
	}
}
