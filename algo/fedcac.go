package algo

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedcac", FedCAC{}) }

// FedCAC marks as critical the fraction τ of each tensor with the largest sensitivity |Δw·w|. A client takes the global
// mean in its other weights, and in its critical ones the mean of the clients whose masks M overlap enough with its own:
//
//	Oᵢⱼ = 1 − ‖Mᵢ − Mⱼ‖₁/2‖Mᵢ‖₁ ≥ mean O + (round/β)·(max O − mean O)
type FedCAC struct {
	Tau       *float64     `default:"0.5" range:"[0,1]" doc:"Fraction of each tensor that is critical."`
	Beta      int          `default:"100" range:"[1,inf)" doc:"Last round in which clients share critical weights."`
	Weighting fl.Weighting `default:"examples" oneof:"examples uniform sqrt" doc:"A client's weight in the global mean."`
}

// A cacModel is a client's weights, with a bit for each trained one that is set if it is critical.
type cacModel struct {
	Weights nn.Weights
	Mask    []byte // padded to whole 64-bit words
}

// About describes the algorithm.
func (FedCAC) About() fl.About {
	return fl.About{
		Summary: "Each client shares its most sensitive weights only with similar clients, and the rest with all.",
		Paper:   "Wu et al., ICCV 2023",
		Differences: "As in the authors' code, the global mean is weighted by examples, and batch-norm statistics are personalized; weighting: " +
			"uniform is the paper. The server applies the mask, and so sends one model instead of two. PFLlib resets the critical weights " +
			"after round 1, and its defaults, tau 1 and beta 0, do not run.",
	}
}

// Init starts with no customized models.
func (FedCAC) Init(s *fl.Server) map[fl.ID]cacModel {
	s.ReserveMemory(s.Clients().Len())
	return map[fl.ID]cacModel{}
}

// Send sends the client's customized model where it is critical, and the global model elsewhere.
func (FedCAC) Send(s *fl.Server, customized *map[fl.ID]cacModel, to fl.ID) nn.Weights {
	custom, ok := (*customized)[to]
	if !ok {
		return s.Model
	}
	model, index := custom.Weights.Clone(), 0
	for _, t := range model.Trainable().Tensors() {
		for i, global := range s.Model.Tensor(t.Name).Data {
			t.Data[i] = [2]float32{global, t.Data[i]}[custom.Mask[index>>3]>>(index&7)&1] // a branch would be mispredicted
			index++
		}
	}
	return model
}

// Local trains, and reports the weights with their mask.
func (a FedCAC) Local(c *fl.Client, _ *fl.None, received nn.Weights) fl.Each[cacModel] {
	w := c.Copy(received)
	c.Fit(w)
	mask, index := make([]byte, (w.Trainable().Len()+63)/64*8), 0
	for _, t := range c.Copy(w.Trainable()).Tensors() {
		sensitivities := t.Data
		for i, before := range received.Tensor(t.Name).Data {
			sensitivities[i] *= sensitivities[i] - before
		}
		threshold := findCriticalThreshold(sensitivities, int(*a.Tau*float64(len(sensitivities))))
		for _, sensitivity := range sensitivities {
			mask[index>>3] |= byte((threshold-1-encodeMagnitude(sensitivity))>>31) << (index & 7) // 1 if magnitude ≥ threshold
			index++
		}
	}
	return fl.Mine(c, cacModel{w, mask})
}

// encodeMagnitude returns the bits of |x|, which have the same order as the magnitudes.
func encodeMagnitude(x float32) uint32 { return math.Float32bits(x) &^ (1 << 31) }

// findCriticalThreshold returns the count-th largest encoded magnitude, by radix selection. As in the authors' code, one
// that is near 0 is replaced by a threshold that selects the weights that moved.
func findCriticalThreshold(values []float32, count int) uint32 {
	if count == 0 {
		return 1 << 31
	}
	const digitBits = 11
	var prefix uint32
	for shift := 2 * digitBits; shift >= 0; shift -= digitBits {
		var histogram [1 << digitBits]int
		for _, x := range values {
			if digit := encodeMagnitude(x)>>shift ^ prefix<<digitBits; digit < 1<<digitBits {
				histogram[digit]++
			}
		}
		digit := len(histogram) - 1
		for ; histogram[digit] < count; digit-- {
			count -= histogram[digit]
		}
		prefix = prefix<<digitBits | uint32(digit)
	}
	if prefix <= encodeMagnitude(1e-10) {
		return encodeMagnitude(1e-20)
	}
	return prefix
}

// Merge averages the reports, and customizes a model for each client of the cohort.
func (a FedCAC) Merge(s *fl.Server, customized *map[fl.ID]cacModel, reports fl.Each[cacModel]) {
	models, terms := reports.Values(), make([]fl.Delta, len(reports))
	for i, r := range reports {
		terms[i] = fl.Delta{Value: r.Value.Weights, Weight: a.Weighting.Of(s.Clients().Size(r.ID))}
	}
	s.Apply(fl.Average(terms...).Value.Sub(s.Model))

	collaborators := a.findCollaborators(s, models)
	s.Parallel(len(models), func(i int) {
		if len(collaborators[i]) == 0 {
			return
		}
		models[i].Weights = models[i].Weights.Clone()
		sum := models[i].Weights.Trainable()
		for _, j := range collaborators[i] {
			sum.Add(reports[j].Value.Weights)
		}
		sum.Scale(1 / float64(1+len(collaborators[i])))
	})
	for i, r := range reports {
		(*customized)[r.ID] = models[i]
	}
}

// findCollaborators returns, for each model, the indices of the others whose overlap with it reaches the threshold.
func (a FedCAC) findCollaborators(s *fl.Server, models []cacModel) [][]int {
	n := len(models)
	collaborators := make([][]int, n)
	if n < 2 || s.Round() > a.Beta {
		return collaborators
	}
	overlaps := computePairwise(s, n, func(i, j int) float64 { return float64(countDifferentBits(models[i].Mask, models[j].Mask)) })
	meanOverlap, maxOverlap, emptyMask := 0.0, math.Inf(-1), make([]byte, len(models[0].Mask))
	for i, row := range overlaps {
		criticalCount := max(countDifferentBits(models[i].Mask, emptyMask), 1)
		for j := range row {
			if j != i {
				row[j] = 1 - row[j]/float64(2*criticalCount)
				meanOverlap += row[j] / float64(n*(n-1))
			}
		}
		row[i] = math.Inf(-1)
		maxOverlap = max(maxOverlap, slices.Max(row))
	}
	threshold := maxOverlap - float64((1-float64(s.Round())/float64(a.Beta))*max(maxOverlap-meanOverlap, 0))
	for i, row := range overlaps {
		for j, overlap := range row {
			if overlap >= threshold {
				collaborators[i] = append(collaborators[i], j)
			}
		}
	}
	return collaborators
}

func countDifferentBits(a, b []byte) (count int) {
	for i := 0; i < len(a); i += 8 {
		count += bits.OnesCount64(binary.LittleEndian.Uint64(a[i:]) ^ binary.LittleEndian.Uint64(b[i:]))
	}
	return count
}

// Personal returns the model that the client would start from now.
func (FedCAC) Personal(_ *fl.Client, _ *fl.None, received nn.Weights) nn.Weights { return received }
