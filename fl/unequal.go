package fl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A NamedModel is an entry of [Config.Models]: a model, and the clients that have it.
type NamedModel struct {
	Net      nn.Model `yaml:"name,inline" doc:"The kind of network; by default, that of the model section, with its initial weights."`
	Width    float64  `range:"(0,inf)" doc:"Fraction of each hidden layer's units or channels that it keeps, up to 1. Beside name: resnet18, it is that model's option."`
	Init     string   `path:"" doc:"Initial weights, as model.init."`
	InitPart []string `doc:"As model.init_part."`
	Frozen   []string `doc:"As model.frozen."`
	Trained  []string `doc:"As model.trained."`

	Clients []string `doc:"The ids of the clients that have this model."`
	Share   float64  `range:"(0,1]" doc:"Fraction of the clients that no model lists, drawn from the seed. The shares add up to 1."`
}

// Validate checks that the options are compatible.
func (m *NamedModel) Validate() error {
	if resnet, ok := m.Net.(nn.ResNet18); ok && float64(resnet.Width) == m.Width { // the two options share their key
		m.Width = 0
	} else if ok && m.Width > 0 {
		return option.Errorf("width", "resnet18 has an option of that name; give it as the model section, and only the width here")
	}
	if m.Width > 1 {
		return option.Errorf("width", "found %v, expected a fraction of at most 1", m.Width)
	}
	return nil
}

// ModelSupport says whether an algorithm's clients can have different models, which [Config.Models] gives them. An
// algorithm that supports them has a method Personal.
type ModelSupport int

// The kinds of support.
const (
	EqualModels             ModelSupport = iota // every client has the model section's network
	UnequalModels                               // each has its own, and there is no global model
	UnequalModelsWithGlobal                     // each has its own, and the model section is the global model
)

// ListModelsInUse returns the model sections that a run of c builds, with Models in the order of their names. An
// entry that derives from the model section is represented by that.
func (c *Config) ListModelsInUse() []Model {
	var sections []Model
	if c.usesModelSection() {
		sections = append(sections, c.Model)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Models)) {
		if m := c.Models[name]; m.Net != nil || m.Init != "" {
			sections = append(sections, c.resolveSection(m))
		}
	}
	return sections
}

func (c *Config) usesModelSection() bool {
	for _, m := range c.Models {
		if m.Net == nil {
			return true
		}
	}
	info, _ := Describe(c.Algorithm)
	return len(c.Models) == 0 || info.Models == UnequalModelsWithGlobal
}

// resolveSection returns the model section that m stands for, at its full width.
func (c *Config) resolveSection(m NamedModel) Model {
	section := Model{Net: m.Net, Classes: c.Model.Classes, Init: m.Init, InitPart: m.InitPart, Frozen: m.Frozen, Trained: m.Trained}
	if m.Net == nil {
		section.Net = c.Model.Net
		if m.Frozen == nil && m.Trained == nil {
			section.Frozen, section.Trained = c.Model.Frozen, c.Model.Trained
		}
	}
	return section
}

// A namedModel is an entry of [Config.Models] that has been built. Its spec holds only what describes a model.
type namedModel struct {
	*spec
	name        string
	clientCount int
	passCost    float64 // the operations of a pass, relative to the run's own network
}

var modelNamePattern = regexp.MustCompile(`^[\w-]+$`)

// resolveModels builds the run's models, and assigns them to the clients. If the model section is not in use, the
// model with the most weights stands in for it.
func (s *spec) resolveModels() error {
	c := &s.config
	if len(c.Models) > 0 && (s.algorithm.Models == EqualModels || !s.algorithm.Personal) {
		return option.Errorf("models", "%s needs every client to have the same model; give one model section, or use %s",
			s.algorithmName(), strings.Join(listUnequalAlgorithms(), ", "))
	}
	if c.usesModelSection() {
		if err := s.buildSection(); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Models)) {
		if !modelNamePattern.MatchString(name) {
			return option.Errorf("models", "found the name %q; use only letters, digits, _ and -", name)
		}
		m := &namedModel{name: name}
		if err := m.build(s); err != nil {
			return m.locateError(err)
		}
		s.models, s.warnings = append(s.models, m), append(s.warnings, m.warnings...)
	}
	if s.models == nil {
		return nil
	}
	if !c.usesModelSection() {
		s.adoptModel(slices.MaxFunc(s.models, compareWeightCounts))
	}
	for _, m := range s.models {
		if m.layout != s.layout || m.evaluator.Kind != s.evaluator.Kind {
			return option.Errorf("models."+m.name, "arranges its outputs differently from the other models; all need outputs of one shape")
		}
		m.passCost = m.countOperations() / s.countOperations()
	}
	return s.assignModels()
}

func compareWeightCounts(a, b *namedModel) int {
	return a.constants.declared.Len() - b.constants.declared.Len()
}

func listUnequalAlgorithms() []string {
	return slices.DeleteFunc(Algorithms.Names(), func(name string) bool {
		method, _ := Algorithms.Lookup(name)
		info, _ := Describe(method)
		return info.Models == EqualModels
	})
}

func (s *spec) buildSection() error { return runInOrder(s.resolveTask, s.buildNetwork, s.buildModel) }

func (m *namedModel) build(run *spec) (err error) {
	entry := run.config.Models[m.name]
	m.spec = &spec{modelSpec: modelSpec{config: run.config, algorithm: run.algorithm}, key: run.key, roster: run.roster, selector: run.selector}
	section := &m.config.Model
	*section = run.config.resolveSection(entry)
	if entry.Width > 0 && entry.Width < 1 {
		if section.Net, err = nn.Narrow(section.Net, entry.Width); err != nil {
			return option.Under("model.width", err)
		}
	}
	if entry.Net == nil && entry.Init == "" {
		m.parent = run.constants.declared
	}
	return runInOrder(m.checkPlatform, m.buildSection)
}

// locateError moves an error about the model section to m's entry.
func (m *namedModel) locateError(err error) error {
	cause, ok := errors.AsType[*option.Error](err)
	if !ok {
		return option.Under("models."+m.name, err)
	}
	located := *cause
	if rest, ok := strings.CutPrefix(cause.Key+".", "model."); ok && rest != "classes." {
		located.Key = strings.TrimSuffix("models."+m.name+"."+rest, ".")
	} else {
		located.Msg += fmt.Sprintf(" (with the model %s)", m.name)
	}
	return &located
}

// adoptModel makes m the run's own model, which the server's computations and the estimates of memory use.
func (s *spec) adoptModel(m *namedModel) {
	defaults := Model{Classes: s.config.Model.Classes}
	if _ = option.Complete(&defaults); !reflect.DeepEqual(s.config.Model, defaults) {
		s.warnings = append(s.warnings, s.algorithmName()+" has no global model, and every entry of models has its own network, so only classes is read from the model section")
	}
	s.schema, s.task, s.layout, s.evaluator, s.net = m.schema, m.task, m.layout, m.evaluator, m.net
	s.initializer, s.initial, s.constants = m.initializer, m.initial, m.constants
}

// checkModels checks each model against the algorithm's needs.
func (s *spec) checkModels() error {
	for _, m := range s.models {
		if err := runInOrder(m.checkModelMemory, m.checkNeeds); err != nil {
			return m.locateError(err)
		}
		first := s.models[0]
		if s.algorithm.Needs&NeedsEqualFeatures != 0 && !slices.Equal(m.traceFeatureShape(), first.traceFeatureShape()) {
			return option.Errorf("models."+m.name, "%s compares the clients' features, but this model's have the shape %v, and those of %s %v; end every encoder with a layer of the same width",
				s.algorithmName(), m.traceFeatureShape(), first.name, first.traceFeatureShape())
		}
	}
	return runInOrder(s.checkModelMemory, s.checkNeeds)
}

// finishInitializers checks that all the provided weights were used, once the algorithm has declared its own tensors.
func (s *spec) finishInitializers() error {
	for _, m := range s.models {
		if err := m.initializer.finish(); err != nil {
			return m.locateError(err)
		}
	}
	return s.initializer.finish()
}

// traceFeatureShape returns the shape of one example's features.
func (s *spec) traceFeatureShape() (shape []int) {
	nn.Declare(s.constants.declared, s.schema.Shape, nil, func(p nn.Params, x graph.Value) { shape = s.net.Encoder(p, x).Shape()[1:] })
	return shape
}

// countOperations returns the multiply-adds of a pass over one example, and at least 1.
func (s *spec) countOperations() float64 {
	var trace nn.Trace
	outputs := s.net.Forward(trace.Params(s.constants.declared, false), trace.Input(s.schema.Shape...))
	trace.Write(make([]float32, countElements(outputs.Shape(), 1)), outputs)
	return max(trace.Program().CountMultiplyAdds(), 1)
}

// findModel returns a client's entry of [Config.Models], or nil if there are none or id is the server's.
func (s *spec) findModel(id ID) *namedModel {
	if s.models == nil || id < 0 {
		return nil
	}
	return s.models[s.modelIndices[id]]
}

// getModelSpec returns the spec that describes a client's model.
func (s *spec) getModelSpec(id ID) *spec {
	if m := s.findModel(id); m != nil {
		return m.spec
	}
	return s
}

// getModelName returns the name of a client's entry of [Config.Models], or "".
func (s *spec) getModelName(id ID) string {
	if m := s.findModel(id); m != nil {
		return m.name
	}
	return ""
}

// listInitialWeights returns the constants and the initial weights of all models.
func (s *spec) listInitialWeights() []nn.Weights {
	all := []nn.Weights{s.constants.Weights, s.net.Base, s.initial}
	for _, m := range s.models {
		all = append(all, m.constants.Weights, m.initial)
	}
	return all
}

// listDryRunClients returns first, and a client with training examples for each other model, with the largest model last.
func (s *spec) listDryRunClients(first ID) []ID {
	ids, isCovered := []ID{first}, map[*namedModel]bool{s.findModel(first): true}
	for id := ID(0); int(id) < s.roster.Len() && len(ids) < len(s.models); id++ {
		if m := s.findModel(id); !isCovered[m] && s.roster.Size(id) > 0 {
			ids, isCovered[m] = append(ids, id), true
		}
	}
	slices.SortStableFunc(ids, func(a, b ID) int { return compareWeightCounts(s.findModel(a), s.findModel(b)) })
	return ids
}

// A ModelInfo describes one of the models that clients have. Its weights must not be modified.
type ModelInfo struct {
	Name               string // its key in [Config.Models]; "" if that is empty
	Section            Model  // an equivalent model section, for [NewPredictor]
	Net                nn.Network
	Initial, Constants nn.Weights
	ClientCount        int
}

func (s *spec) listModels() []ModelInfo {
	models := s.models
	if models == nil {
		models = []*namedModel{{spec: s, clientCount: s.roster.all.Len()}}
	}
	infos := make([]ModelInfo, len(models))
	for i, m := range models {
		infos[i] = ModelInfo{m.name, m.config.Model, m.net, m.initial, m.constants.Weights, m.clientCount}
	}
	return infos
}

// ListModels returns the models that clients have, in the order of their names.
func (s *Server) ListModels() []ModelInfo { return s.runtime.listModels() }

// ListModels returns what [Server.ListModels] does.
func (s *Sim) ListModels() []ModelInfo { return s.listModels() }

// FindModel returns the model of the client with the given id in the data.
func (s *Sim) FindModel(client string) (ModelInfo, error) {
	id, err := s.roster.Find(client)
	if err != nil {
		return ModelInfo{}, err
	}
	return s.listModels()[max(slices.Index(s.models, s.findModel(id)), 0)], nil
}

// ModelName returns the key of a client's model in [Config.Models], or "" if that is empty.
func (s *Server) ModelName(id ID) string { return s.runtime.getModelName(id) }

// ModelName returns what [Server.ModelName] does for this client.
func (c *Client) ModelName() string { return c.task.runtime.getModelName(c.ID()) }

// withGlobalNetwork returns the client with the global model's network in place of its own.
func (c *Client) withGlobalNetwork() *Client {
	if global := c.task.runtime.spec; c.model != global {
		return c.with(func(c *Client) { c.model = global })
	}
	return c
}

// ForwardGlobal returns the outputs of the global model's network on the batch. p has its tensors under the layer
// prefix, as w.Rename("", prefix+".") does, which separates them from those of the client's own model.
func (s *Step) ForwardGlobal(p nn.Params, prefix string) graph.Value {
	rt := s.c.task.runtime
	s.globalPassCount++
	return rt.algorithm.forward(rt.net, p.With(s.Read(rt.constants.Rename("", prefix+"."))).In(prefix), s.X)
}

// computeRelativeCost returns the mean cost of the passes that a client's task has made, or 0 with one model.
func (m *workMeter) computeRelativeCost(model *namedModel) float64 {
	if model == nil {
		return 0
	}
	globalFraction := float64(m.globalExampleCount) / float64(cmp.Or(m.Configured+m.Other, 1))
	return globalFraction + (1-globalFraction)*model.passCost
}
