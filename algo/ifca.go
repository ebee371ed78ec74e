package algo

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("ifca", IFCA{}) }

// IFCA is iterative federated clustering. The server keeps several models; a client trains the one with the lowest
// training loss, and each model averages the clients that chose it.
type IFCA struct {
	Clusters  int          `default:"2" range:"[1,1000]" doc:"Number of models. In model.init, all but the first are under cluster1, cluster2, ..."`
	Weighting fl.Weighting `default:"examples" oneof:"examples uniform sqrt" doc:"A client's weight in a mean."`
}

// About describes the algorithm.
func (IFCA) About() fl.About {
	return fl.About{
		Summary:     "Each client trains the cluster model with the lowest loss on its data.",
		Paper:       "Ghosh et al., NeurIPS 2020",
		Differences: "This is the paper's option with model averaging. An imported network starts its other models from shuffles of its own weights.",
	}
}

// Init draws the models independently.
func (a IFCA) Init(s *fl.Server) []nn.Weights {
	s.ReserveMemory(a.Clusters)
	models, random := []nn.Weights{s.Model}, s.Rand()
	for j := 1; j < a.Clusters; j++ {
		name := "cluster" + strconv.Itoa(j)
		drawn := s.Declare(func(p nn.Params, x, _ graph.Value) { s.Net().Forward(p.In(name), x) })
		model := s.Model.Clone()
		model.Trainable().Set(drawn.Rename(name+".", ""))
		shuffleIfEqual(model, s.Model, random)
		models = append(models, model)
	}
	s.Model = nn.Weights{}
	return models
}

// shuffleIfEqual shuffles each trained tensor of model if it equals first, as the copies of an imported network do.
// Equal models would stay equal.
func shuffleIfEqual(model, first nn.Weights, random *rand.Rand) {
	if model.Distance(first) == 0 {
		for _, t := range model.Trainable().Tensors() {
			random.Shuffle(len(t.Data), func(i, j int) { t.Data[i], t.Data[j] = t.Data[j], t.Data[i] })
		}
	}
}

// Send sends all models.
func (IFCA) Send(_ *fl.Server, models *[]nn.Weights, _ fl.ID) []nn.Weights { return *models }

// Local trains the best model, and leaves the others' updates absent.
func (a IFCA) Local(c *fl.Client, _ *fl.None, models []nn.Weights) []fl.Delta {
	j, updates := selectBestModel(c, models), make([]fl.Delta, len(models))
	w := c.Copy(models[j])
	c.Fit(w)
	updates[j] = fl.Delta{Value: w.Sub(models[j]), Weight: a.Weighting.Of(c.Size())}
	return updates
}

// Merge adds to each model the mean update of its clients.
func (IFCA) Merge(_ *fl.Server, models *[]nn.Weights, updates []fl.Delta) {
	for j, update := range updates {
		(*models)[j].Add(update.Value)
	}
}

// Personal returns the model that fits the client best now.
func (IFCA) Personal(c *fl.Client, _ *fl.None, models []nn.Weights) nn.Weights {
	return models[selectBestModel(c, models)]
}

func selectBestModel(c *fl.Client, models []nn.Weights) int {
	losses := make([]float64, len(models))
	for j, model := range models {
		losses[j] = c.Loss(model, c.Data(data.Train))
	}
	return slices.Index(losses, slices.Min(losses))
}
