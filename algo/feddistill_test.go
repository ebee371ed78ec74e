package algo_test

import (
	"math"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
)

// checkedDistill compares each teacher with a float64 mean over the other clients' reports.
type checkedDistill struct{ algo.FedDistill }

// Merge keeps only the reports, as the checkpoints of the first release do.
func (checkedDistill) Merge(_ *fl.Server, state *fl.Each[[]fl.Mean], total fl.Each[[]fl.Mean]) {
	*state = total
}

func (a checkedDistill) Send(s *fl.Server, reports *fl.Each[[]fl.Mean], to fl.ID) []float32 {
	teacher, classCount := a.FedDistill.Send(s, reports, to), s.Schema().Classes
	for i, actual := range teacher {
		var sum, count float64
		for _, report := range *reports {
			if mean := report.Value[i/classCount]; report.ID != to && mean.Weight > 0 {
				sum, count = sum+float64(mean.Value.Tensor("row").Data[i%classCount]), count+1
			}
		}
		if expected := sum / max(count, 1); !(math.Abs(float64(actual)-expected) < 1e-6) {
			s.Refuse("algorithm", "element %d of client %d's teacher is %v, expected %v", i, to, actual, expected)
		}
	}
	return teacher
}

func TestFedDistillTeacherIsMeanOfOtherClients(t *testing.T) {
	for _, cohortSize := range []int{1, 2, 5} {
		var norms []float64
		for _, method := range []fl.Method{checkedDistill{}, algo.FedDistill{}} {
			config := fltest.Config(method)
			config.Sampling.Clients, config.Train.Epochs, config.Train.Steps = cohortSize, 0, 1 // one batch lacks some classes
			sim, _ := runToCompletion(t, config)
			model, err := sim.Personal(t.Context(), "c0")
			if err != nil {
				t.Fatal(err)
			}
			norms = append(norms, model.Norm())
		}
		if norms[0] != norms[1] {
			t.Errorf("with %d clients a round, the norms of the models are %v; expected the stored mean to change nothing", cohortSize, norms)
		}
	}
}
