package algo

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
)

func TestCompleteLinkageMatchesGreedyMerging(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for n := 2; n < 20; n++ {
		similarities, expected := make([][]float64, n), make([]int, n)
		for i := range n {
			similarities[i], expected[i] = make([]float64, n), i
			for j := range i {
				similarities[i][j] = 2*r.Float64() - 1
				similarities[j][i] = similarities[i][j]
			}
		}
		for range n - 2 {
			linkages := map[[2]int]float64{}
			for i, a := range expected {
				for j, b := range expected {
					if old, ok := linkages[[2]int{a, b}]; a < b && (!ok || similarities[i][j] < old) {
						linkages[[2]int{a, b}] = similarities[i][j]
					}
				}
			}
			nearest, maxLinkage := [2]int{}, math.Inf(-1)
			for pair, linkage := range linkages {
				if linkage > maxLinkage {
					nearest, maxLinkage = pair, linkage
				}
			}
			for i, label := range expected {
				if label == nearest[1] {
					expected[i] = nearest[0]
				}
			}
		}
		if actual := clusterCompleteLinkage(similarities); !slices.Equal(actual, expected) {
			t.Errorf("got the labels %v, expected %v", actual, expected)
		}
	}
	ties := [][]float64{make([]float64, 4), make([]float64, 4), make([]float64, 4), make([]float64, 4)}
	if labels := clusterCompleteLinkage(ties); len(slices.Compact(slices.Sorted(slices.Values(labels)))) != 2 {
		t.Errorf("equal similarities give the labels %v, expected two clusters", labels)
	}
}

// At the minimum of a convex function on the simplex, every coordinate with weight has the smallest gradient.
func TestHeadCombinationIsOptimal(t *testing.T) {
	const clientCount, momentCount = 60, 8
	r := rand.New(rand.NewPCG(3, 4))
	moments, variances, distances := make([][]float64, clientCount), make([]float64, clientCount), make([][]float64, clientCount)
	for i := range moments {
		for range momentCount {
			moments[i] = append(moments[i], float64(i%3)+0.1*r.NormFloat64())
		}
		variances[i] = 0.01 + 0.1*r.Float64()
	}
	for i, a := range moments {
		for _, b := range moments {
			distances[i] = append(distances[i], math.Pow(floats.Distance(a, b, 2), 2))
		}
	}
	for client := range clientCount {
		alpha, residual := solveCombination(client, variances, distances), slices.Clone(moments[client])
		for j, weight := range alpha {
			floats.AddScaled(residual, -weight, moments[j])
		}
		gradient := make([]float64, clientCount)
		for j, weight := range alpha {
			gradient[j] = variances[j]*weight - floats.Dot(residual, moments[j])
		}
		if gap := floats.Dot(alpha, gradient) - slices.Min(gradient); gap > 1e-7 || slices.Min(alpha) < 0 || math.Abs(floats.Sum(alpha)-1) > 1e-9 {
			t.Errorf("client %d has the duality gap %g at the weights %v", client, gap, alpha)
		}
	}
}

func TestCriticalThresholdMatchesSorting(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	values, magnitudes := make([]float32, 300), make([]float32, 300)
	for i := range 200 { // the rest are 0, and many share their leading bits
		magnitudes[i] = float32(math.Ldexp(1+float64(r.IntN(5000))/(1<<23), -r.IntN(4)))
		values[i] = magnitudes[i] * float32(1-2*r.IntN(2))
	}
	slices.Sort(magnitudes)
	for count := 1; count <= len(values); count++ {
		if actual, expected := math.Float32frombits(findCriticalThreshold(values, count)), max(magnitudes[len(values)-count], 1e-20); actual != expected {
			t.Fatalf("count %d: got the threshold %v, expected %v", count, actual, expected)
		}
	}
}
