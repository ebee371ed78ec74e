package privacy_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/privacy"
)

func ExampleEpsilon() {
	fmt.Printf("%.2f\n", privacy.Epsilon(0.01, 1.0, 1000, 1e-5))
	fmt.Printf("%.2f\n", privacy.Epsilon(256.0/60000, 1.1, 14063, 1e-5))
	// Output:
	// 1.83
	// 2.38
}

func ExampleCalibrate() {
	fmt.Printf("%.2f\n", privacy.Calibrate(0.01, 1.83, 1000, 1e-5))
	// Output: 1.00
}

// The bounds are from tools/fixtures/privacy.py.
func TestEpsilonIsATightUpperBound(t *testing.T) {
	var cases []struct {
		Rate, Multiplier, Delta, Low, High float64
		Rounds                             int
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/epsilon.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	for _, c := range cases {
		if actual := privacy.Epsilon(c.Rate, c.Multiplier, c.Rounds, c.Delta); !(actual >= c.Low && actual <= 1.01*c.Low) {
			t.Errorf("%+v: got %v", c, actual)
		}
	}
}

func phi(x float64) float64 { return (1 + math.Erf(x/math.Sqrt2)) / 2 }

// analytic is theorem 8 of Balle and Wang (2018).
func analytic(mu, epsilon float64) float64 {
	return phi(mu/2-epsilon/mu) - math.Exp(epsilon)*phi(-mu/2-epsilon/mu)
}

func TestEveryClientIsTheAnalyticGaussian(t *testing.T) {
	for _, c := range []struct {
		z      float64
		rounds int
	}{{1, 1}, {3.73, 1}, {5, 40}, {50, 3000}} {
		mu := math.Sqrt(float64(c.rounds)) / c.z
		exact := privacy.Epsilon(1, c.z, c.rounds, 1e-5)
		if delta := analytic(mu, exact); math.Abs(delta-1e-5) > 1e-9 {
			t.Errorf("%+v: epsilon %v has delta %v", c, exact, delta)
		}
	}
}

// One round has δ(ε) = q·δ₁(ε′), where exp(ε) − 1 = q·(exp(ε′) − 1).
func TestOneRoundHasAClosedForm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, z := math.Exp(-rapid.Float64Range(0.01, 6).Draw(t, "-log rate")), rapid.Float64Range(0.8, 20).Draw(t, "z")
		exact := math.Log1p(q * math.Expm1(privacy.Epsilon(1, z, 1, 1e-6/q)))
		if actual := privacy.Epsilon(q, z, 1, 1e-6); actual < exact*(1-1e-8) || actual > 1.01*exact {
			t.Fatalf("got %v, expected %v to 1%% more", actual, exact)
		}
	})
}

func TestExtremesStayOrdered(t *testing.T) {
	for _, c := range []struct {
		rate, z, delta float64
		rounds         int
	}{{0.5, 1e-3, 1e-5, 10}, {0.5, 1e6, 1e-5, 10}, {1e-9, 1, 1e-12, 100}, {0.01, 1, 1e-12, 100_000}, {0.3, 2, 0.9, 5}, {0.1, 0.05, 1e-5, 64}} {
		actual, all := privacy.Epsilon(c.rate, c.z, c.rounds, c.delta), privacy.Epsilon(1, c.z, c.rounds, c.delta)
		if more := privacy.Epsilon(c.rate, c.z, 3*c.rounds, c.delta); !(actual >= 0 && actual <= all && actual <= more) {
			t.Errorf("%+v: got %v, with %v for every client and %v for more rounds", c, actual, all, more)
		}
	}
}

func BenchmarkEpsilon(b *testing.B) {
	for b.Loop() {
		privacy.Epsilon(256.0/60000, 1.1, 14063, 1e-5)
	}
}
