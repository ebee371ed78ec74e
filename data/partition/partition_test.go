package partition

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat"
	"pgregory.net/rapid"
)

// newPool has examples 0, 1, 2, ... whose class is their remainder.
func newPool(examples, classes, clients int, seed uint64) Pool {
	p := Pool{Classes: make([][]int, classes), Clients: clients, Rand: rand.New(rand.NewPCG(seed, 0)), Class: strconv.Atoi, Note: func(string, ...any) {}}
	for i := range examples {
		p.Classes[i%classes] = append(p.Classes[i%classes], i)
	}
	return p
}

// countByClass counts each client's examples by class.
func countByClass(t *testing.T, s Scheme, p Pool) [][]int {
	t.Helper()
	assigned, err := s.Deal(p)
	if err != nil {
		t.Fatal(err)
	}
	counts := make([][]int, len(assigned))
	for k, examples := range assigned {
		counts[k] = make([]int, len(p.Classes))
		for _, example := range examples {
			counts[k][example%len(p.Classes)]++
		}
	}
	return counts
}

func TestEveryExampleIsAssignedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		clients, classes := rapid.IntRange(3, 30).Draw(t, "clients"), rapid.IntRange(2, 6).Draw(t, "classes")
		n := rapid.IntRange(2*clients, 400).Draw(t, "examples")
		alpha, minSize := math.Pow(10, rapid.Float64Range(-320, 9).Draw(t, "log alpha")), rapid.IntRange(1, n/clients).Draw(t, "min size")
		for scheme, minSize := range map[Scheme]int{
			IID{}: n / clients, Shards{2}: 2, Classes{2}: 0, Quantity{alpha, minSize}: minSize,
			Dirichlet{alpha, minSize, false}: minSize, Dirichlet{alpha, minSize, true}: minSize,
		} {
			assigned, err := scheme.Deal(newPool(n, classes, clients, rapid.Uint64().Draw(t, "seed")))
			all := slices.Sorted(slices.Values(slices.Concat(assigned...)))
			if err != nil || len(assigned) != clients || len(all) != n || len(slices.Compact(all)) != n {
				t.Fatalf("%#v returned %v, %v", scheme, assigned, err)
			}
			if slices.ContainsFunc(assigned, func(examples []int) bool { return len(examples) < minSize }) {
				t.Fatalf("%#v left a client under %d: %v", scheme, minSize, assigned)
			}
		}
	})
}

func TestDirichletSharesHaveTheRightVariance(t *testing.T) {
	const clients, classes, each = 10, 500, 1000
	for _, alpha := range []float64{0.01, 0.5, 5} {
		var shares []float64
		for _, n := range slices.Concat(countByClass(t, Dirichlet{Alpha: alpha}, newPool(classes*each, classes, clients, 1))...) {
			shares = append(shares, float64(n)/each)
		}
		expected := 0.1 * 0.9 / (clients*alpha + 1)
		if got := stat.Variance(shares, nil); math.Abs(got/expected-1) > 0.08 {
			t.Errorf("alpha %v: a share has variance %v, expected %v", alpha, got, expected)
		}
	}
}

func TestBalancedSkipsFullClients(t *testing.T) {
	for _, counts := range countByClass(t, Dirichlet{Alpha: 0.1, MinSize: 1, Balanced: true}, newPool(10000, 10, 20, 1)) {
		assigned := 0
		for _, n := range counts {
			if assigned >= 500 && n > 0 {
				t.Errorf("a client with its share got more: %v", counts)
			}
			assigned += n
		}
	}
}

func TestLabelSkew(t *testing.T) {
	for _, c := range []struct {
		scheme   Scheme
		expected [][]int // the counts that a client may have, sorted and without zeros
	}{
		{Shards{2}, [][]int{{30, 30}, {60}}},
		{Classes{3}, [][]int{{20, 20, 20}}},
	} {
		for _, counts := range countByClass(t, c.scheme, newPool(1200, 10, 20, 1)) {
			slices.Sort(counts)
			counts = slices.DeleteFunc(counts, func(n int) bool { return n == 0 })
			if !slices.ContainsFunc(c.expected, func(expected []int) bool { return slices.Equal(counts, expected) }) {
				t.Errorf("%#v gave a client %v", c.scheme, counts)
			}
		}
	}
}

func TestImpossibleSplits(t *testing.T) {
	values := newPool(20, 1, 4, 1)
	values.Class = nil
	for expected, c := range map[string]struct {
		scheme Scheme
		pool   Pool
	}{
		"min_size: is 6, but 20 examples give 4 clients only 5 each": {Dirichlet{Alpha: 1, MinSize: 6}, newPool(20, 2, 4, 1)},
		"shards: is 6":               {Shards{6}, newPool(20, 2, 4, 1)},
		"classes: is 3":              {Classes{3}, newPool(20, 2, 4, 1)},
		"the labels are not classes": {Dirichlet{Alpha: 1}, values},
	} {
		if _, err := c.scheme.Deal(c.pool); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
