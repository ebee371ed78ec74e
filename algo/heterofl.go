package algo

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("heterofl", HeteroFL{}) }

// HeteroFL trains sub-models of the global model: each of a client's tensors is the leading block of the global one.
// A global weight becomes its mean over the clients that hold it. In training, a layer that keeps the fraction r of
// its outputs divides them by r, as dropout does.
type HeteroFL struct {
	Scaler    *bool        `default:"true" doc:"Whether a narrowed layer's outputs are divided by the fraction of them that it keeps."`
	Weighting fl.Weighting `default:"uniform" oneof:"examples uniform sqrt" doc:"A client's weight in the mean: its training examples, 1, or their square root."`
}

// subModels are the models that clients have, by name.
type subModels map[string]subModel

// A subModel is a model's current weights, with the factor of each layer that the scaler applies to.
type subModel struct {
	Model  nn.Weights
	Scales map[string]float64
}

// selectScaled returns a view of the tensors of w that the scaler applies to.
func (m subModel) selectScaled(w nn.Weights) nn.Weights {
	return w.Filter(func(t nn.Spec) bool { return m.Scales[t.Layer()] > 0 })
}

// About describes the algorithm.
func (HeteroFL) About() fl.About {
	return fl.About{
		Summary: "Clients train sub-models of different widths, and each weight is averaged over those that hold it.",
		Paper:   "Diao, Ding and Tarokh, ICLR 2021",
		Differences: "Batch-norm statistics are averaged among the clients of each width, and the global model takes those of the full width; " +
			"the authors compute them in a pass over all the data. Their masking of a client's absent classes is left out, and widths are fixed for the run.",
		Models:  fl.UnequalModelsWithGlobal,
		Derived: true,
	}
}

// stackedTensorPattern matches the tensors that stack gates or projections, whose leading block is no sub-model.
var stackedTensorPattern = regexp.MustCompile(`weight_hh|in_proj|qkv`)

// Init checks that every model is nested in the global one, and crops that.
func (a HeteroFL) Init(s *fl.Server) subModels {
	models, global := subModels{}, nn.Join(s.Model, s.Constants())
	for _, m := range s.ListModels() {
		checkNestedTensors(s, m, global)
		model := subModel{Model: cropModel(m.Initial.Zeros(), global)}
		if own := nn.Join(m.Initial, m.Constants); own.Len() < global.Len() {
			model.Scales = a.compareLayers(s, m.Name, m.Net.DescribeLinearMaps(own, s.Schema().Shape), s.Net().DescribeLinearMaps(global, s.Schema().Shape))
		}
		models[m.Name] = model
	}
	if s.Model.Trainable().Len() < s.Model.Len() && !s.Clients().IsSample() {
		checkStatisticsAreTrained(s)
	}
	return models
}

// checkNestedTensors rejects m unless its tensors can be the leading blocks of global's.
func checkNestedTensors(s *fl.Server, m fl.ModelInfo, global nn.Weights) {
	key, own := "models."+m.Name, nn.Join(m.Initial, m.Constants)
	if len(own.Tensors()) != len(global.Tensors()) || !own.Without(global).Empty() {
		s.Refuse(key, "heterofl needs the layers of the model section, %v, but this model has %v; give only a width", global, own)
	}
	for _, t := range own.Tensors() {
		outer := global.Tensor(t.Name)
		switch {
		case !t.FitsIn(outer.Spec):
			s.Refuse(key, "heterofl needs a sub-model of the model section, but %s has the shape %v here, and %v there", t.Name, t.Shape, outer.Shape)
		case len(t.Data) < len(outer.Data) && stackedTensorPattern.MatchString(t.Name):
			s.Refuse(key, "heterofl cannot narrow %s, which stacks several gates or projections; give that layer its full width", t.Name)
		case t.Role != outer.Role || t.Role == nn.Frozen && cropModel(nn.Of(t).Zeros(), global).Distance(nn.Of(t)) > 0:
			s.Refuse(key, "heterofl needs the frozen tensors of the model section, but %s differs", t.Name)
		}
	}
	if m.Name != "" && m.Section.Init != "" {
		s.Refuse(key+".init", "has no effect, since heterofl crops the global model; set model.init")
	}
}

// compareLayers rejects a model whose layers read other features than the global model's, and returns its scales.
func (a HeteroFL) compareLayers(s *fl.Server, modelName string, own, global map[string]nn.LinearMap) map[string]float64 {
	scales := map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		inner, outer := own[name], global[name]
		// The layouts differ in length if an axis of length 1 makes a flattening unnecessary.
		if len(inner.InputLayout) == len(outer.InputLayout) && !slices.Equal(inner.InputLayout, outer.InputLayout) {
			s.Refuse("models."+modelName, "heterofl cannot crop %s: it reads concatenated or flattened features, which are not the leading ones of the global model; "+
				"keep the full width in the layers that produce them, or pool before flattening", name)
		}
		if !*a.Scaler || inner.OutputWidth >= outer.OutputWidth {
			continue
		}
		if !strings.HasSuffix(name, ".weight") {
			s.Refuse("algorithm.scaler", "applies to a layer's weight and bias, but the narrowed tensor %s is not named LAYER.weight; put it in a module, or set scaler: false", name)
		}
		scales[strings.TrimSuffix(name, ".weight")] = float64(outer.OutputWidth) / float64(inner.OutputWidth)
	}
	return scales
}

// checkStatisticsAreTrained rejects a run that would evaluate a model with its initial batch-norm statistics.
func checkStatisticsAreTrained(s *fl.Server) {
	isTrained, hasFullWidth := map[string]bool{}, false
	for id := range fl.ID(s.Clients().Len()) {
		if s.Clients().Size(id) > 0 {
			isTrained[s.ModelName(id)] = true
		}
	}
	for _, m := range s.ListModels() {
		if !isTrained[m.Name] {
			s.Refuse("models."+m.Name, "under heterofl, a model's batch-norm statistics come from its clients, but these are held out or have no training examples; "+
				"give it a client that trains, or use group norm")
		}
		hasFullWidth = hasFullWidth || m.Initial.Len() == s.Model.Len()
	}
	if !hasFullWidth {
		s.Refuse("models", "under heterofl, the global model's batch-norm statistics come from clients of the full width, and there are none; add some, or use group norm")
	}
}

// cropModel sets each tensor of model to the leading block of global's, and returns model.
func cropModel(model, global nn.Weights) nn.Weights {
	for _, t := range model.Tensors() {
		t.Crop(global.Tensor(t.Name))
	}
	return model
}

// Send sends the client's sub-model.
func (HeteroFL) Send(s *fl.Server, models *subModels, to fl.ID) subModel {
	return (*models)[s.ModelName(to)]
}

// Local trains the sub-model, and sends it under its model's name.
func (a HeteroFL) Local(c *fl.Client, _ *fl.None, in subModel) map[string]fl.Mean {
	w := c.Copy(in.Model)
	if len(in.Scales) == 0 {
		c.Fit(w)
	} else {
		c.Loop(func(s *fl.Step) {
			p := s.Read(nn.Join(w, in.selectScaled(c.Constants())))
			s.Minimize(s.Loss(p.Zip(p, func(t nn.Spec, v, _ graph.Value) graph.Value {
				if scale, isNarrowed := in.Scales[t.Layer()]; isNarrowed {
					return v.Scale(scale)
				}
				return v
			})), w)
		})
	}
	return map[string]fl.Mean{c.ModelName(): {Value: w, Weight: a.Weighting.Of(c.Size())}}
}

// Merge averages each weight over the models that hold it, and crops the result. Statistics stay with their model.
func (HeteroFL) Merge(s *fl.Server, models *subModels, total map[string]fl.Mean) {
	names, trained := slices.Sorted(maps.Keys(total)), s.Model.Trainable().Tensors()
	s.Parallel(len(trained), func(i int) {
		global := trained[i]
		weightSums := make([]float32, len(global.Data))
		for _, name := range names {
			weight := float32(total[name].Weight)
			total[name].Value.Tensor(global.Name).PairRows(global.Spec, func(row []float32, offset int) {
				means, sums := global.Data[offset:][:len(row)], weightSums[offset:][:len(row)]
				for j, value := range row {
					sums[j] += weight
					means[j] += weight / sums[j] * (value - means[j])
				}
			})
		}
	})
	for _, name := range names {
		statistics := total[name].Value.Without(s.Model.Trainable())
		for _, t := range statistics.Tensors() {
			if t.Role == nn.Counter {
				t.Data[0] = float32(int64(t.Data[0] + 0.5))
			}
		}
		if (*models)[name].Model.Set(statistics).Len() == s.Model.Len() {
			s.Model.Set(statistics)
		}
	}
	for _, m := range *models {
		cropModel(m.Model.Trainable(), s.Model)
	}
}

// Personal returns the client's sub-model, with the scaler folded into its weights.
func (HeteroFL) Personal(c *fl.Client, _ *fl.None, in subModel) nn.Weights {
	w := c.Copy(nn.Join(in.Model, in.selectScaled(c.Constants())))
	for layer, scale := range in.Scales {
		w.Filter(func(t nn.Spec) bool { return t.Layer() == layer }).Scale(scale)
	}
	return w
}
