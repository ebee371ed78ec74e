package attack

import (
	"math"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

// SignFlip sends −Scale times the update.
type SignFlip struct {
	Scale float64 `default:"1" range:"(0,inf)" doc:"Factor on the negated update."`
}

// Prepare implements [Method].
func (a SignFlip) Prepare(*fl.Setup) (fl.Attack, error) {
	return fl.Attack{Corrupt: func(u *fl.Upload) { u.Value.Scale(-a.Scale) }}, nil
}

// Gaussian sends noise instead of the update (Blanchard et al. 2017).
type Gaussian struct {
	Scale float64 `default:"1" range:"(0,inf)" doc:"Standard deviation of each value."`
}

// Prepare implements [Method].
func (a Gaussian) Prepare(*fl.Setup) (fl.Attack, error) {
	return fl.Attack{Corrupt: func(u *fl.Upload) {
		r := u.Rand()
		for _, t := range u.Value.Tensors() {
			for i := range t.Data {
				t.Data[i] = float32(a.Scale * r.NormFloat64())
			}
		}
	}}, nil
}

// InnerProduct has all attackers send −Scale times the unweighted mean of the round's honest updates (Xie, Koyejo and
// Gupta 2019).
type InnerProduct struct {
	Scale float64 `default:"1" range:"(0,inf)" doc:"Factor on the negated honest mean; the paper's epsilon."`
}

// Prepare implements [Method].
func (a InnerProduct) Prepare(*fl.Setup) (fl.Attack, error) {
	return fl.Attack{Collude: func(s *fl.Server, honest []nn.Weights) nn.Weights {
		return mapMoments(s, honest, func(mean, _ float64) float64 { return -a.Scale * mean })
	}}, nil
}

// LittleIsEnough has all attackers send μ − zσ, from each coordinate's mean and standard deviation over the round's
// honest updates (Baruch, Baruch and Goldberg 2019). It uses the population standard deviation.
type LittleIsEnough struct {
	Z float64 `range:"(0,inf)" doc:"Number of standard deviations from the honest mean; by default the paper's value for the round's numbers of clients and attackers."`
}

// Prepare implements [Method].
func (a LittleIsEnough) Prepare(*fl.Setup) (fl.Attack, error) {
	return fl.Attack{Collude: func(s *fl.Server, honest []nn.Weights) nn.Weights {
		z := a.Z
		if z == 0 {
			z = computeDefaultZ(len(s.Cohort()), len(honest))
		}
		return mapMoments(s, honest, func(mean, deviation float64) float64 { return mean - z*deviation })
	}}, nil
}

// computeDefaultZ returns the largest z at which enough of a round's honest clients lie further out than the attackers
// to make a majority with them.
func computeDefaultZ(clients, honest int) float64 {
	supporters := max(clients/2+1-(clients-honest), 1)
	return max(distuv.UnitNormal.Quantile(float64(max(honest-supporters, 0))/float64(honest)), 0)
}

// warnIfHarmless warns if the paper's z is 0 in a typical round, with the given fraction of attackers.
func (a LittleIsEnough) warnIfHarmless(run *fl.Setup, fraction float64) {
	honest := max(int(math.Round(run.Cohort*(1-fraction))), 1)
	if a.Z == 0 && computeDefaultZ(int(math.Round(run.Cohort)), honest) == 0 {
		run.Note("with so few attackers in a round the paper's z is 0, and they send the honest mean; set attack.z, such as 1.5")
	}
}

// mapMoments returns weights that are a function of each coordinate's mean and standard deviation over some updates.
func mapMoments(s *fl.Server, updates []nn.Weights, f func(mean, deviation float64) float64) nn.Weights {
	const width = 1024
	forged, n := updates[0].Zeros(), float64(len(updates))
	for i, t := range forged.Tensors() {
		s.Parallel((len(t.Data)+width-1)/width, func(part int) {
			out := t.Data[part*width : min((part+1)*width, len(t.Data))]
			var sums, squares [width]float64
			for _, w := range updates {
				for j, x := range w.Tensors()[i].Data[part*width:][:len(out)] {
					sums[j] += float64(x)
					squares[j] += float64(x) * float64(x)
				}
			}
			for j := range out {
				mean := sums[j] / n
				out[j] = float32(f(mean, math.Sqrt(max(squares[j]/n-mean*mean, 0))))
			}
		})
	}
	return forged
}
