package starling

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
	"github.com/starling/starling/pretrained"
)

// checkNamedModels rejects a pretrained model beside others, since its tokenizer and preprocessing define the data.
func (e *Experiment) checkNamedModels() error {
	for _, section := range append(e.ListModelsInUse(), e.Model) {
		if _, isPretrained := section.Net.(pretrained.Model); isPretrained && len(e.Models) > 0 {
			return option.Errorf("models", "a pretrained model defines how the data is encoded, so it must be the only one; give it as the model section")
		}
	}
	return nil
}

// preloadModels returns a copy of e whose models read their files at most once.
func (e *Experiment) preloadModels() *Experiment {
	preload := func(net nn.Model) nn.Model {
		if file, ok := net.(nn.FileModel); ok {
			return file.Preload()
		}
		return net
	}
	e = new(*e)
	e.Model.Net, e.Models = preload(e.Model.Net), maps.Clone(e.Models)
	for name, m := range e.Models {
		m.Net = preload(m.Net)
		e.Models[name] = m
	}
	return e
}

// describeModelInputs completes req with what the models declare about their inputs. The first to declare a property
// decides it, and building the others checks that they fit.
func (e *Experiment) describeModelInputs(req *data.Request) {
	for _, section := range slices.Backward(e.ListModelsInUse()) {
		input := nn.DescribeInput(section.Net)
		req.Tokens = req.Tokens || nn.ReadsTokens(section.Net)
		req.Input.ChannelAxis, req.Input.Vocab = cmp.Or(input.ChannelAxis, req.Input.ChannelAxis), cmp.Or(input.Vocab, req.Input.Vocab)
		if input.Shape != nil {
			req.Input.Shape = input.Shape
		}
		if names := nn.ListInputs(section.Net); names != nil {
			req.InputNames = names
		}
	}
}

// hashNamedModels identifies the files that the entries of models read. It is empty if they read none.
func (e *Experiment) hashNamedModels(sim *fl.Sim) (string, error) {
	var hashes strings.Builder
	for _, m := range sim.ListModels() {
		if m.Name == "" {
			continue
		}
		hashes.WriteString(m.Net.SourceHash)
		if m.Section.Init != "" {
			hash, err := e.hashInitialWeights(m.Section.Init)
			if err != nil {
				return "", err
			}
			hashes.WriteString(hash)
		}
	}
	return hashes.String(), nil
}

func (e *Experiment) hashInitialWeights(path string) (string, error) {
	paths, err := e.listFiles(path)
	if err != nil {
		return "", err
	}
	return hashFiles(paths...)
}

// DescribeModels names a simulation's models for the user, such as "cnn" or "large/small".
func DescribeModels(sim *fl.Sim) string {
	var names []string
	for _, m := range sim.ListModels() {
		kind, _ := nn.Models.NameOf(m.Section.Net)
		names = append(names, cmp.Or(m.Name, kind))
	}
	return strings.Join(names, "/")
}

// A ModelOverview describes an entry of an experiment's models.
type ModelOverview struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Weights int    `json:"weights"`
	Clients int    `json:"clients"`
}

func listModelOverviews(sim *fl.Sim) (overviews []ModelOverview) {
	for _, m := range sim.ListModels() {
		if kind, _ := nn.Models.NameOf(m.Section.Net); m.Name != "" {
			overviews = append(overviews, ModelOverview{m.Name, kind, m.Initial.Len() + m.Constants.Len(), m.ClientCount})
		}
	}
	return overviews
}

// pickModel describes a model that has been loaded from the run's simulation.
func (r *run) pickModel(pick Pick) fl.ModelInfo {
	if m, err := r.sim.FindModel(pick.Client); err == nil {
		return m
	}
	return fl.ModelInfo{Net: r.sim.Network()}
}
