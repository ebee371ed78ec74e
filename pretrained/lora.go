package pretrained

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// LoRA configures low-rank adaptation (Hu et al. 2022), as PEFT's LoraConfig does.
type LoRA struct {
	Rank          int      `default:"8" range:"[1,65536]" doc:"The rank of each adapter."`
	Alpha         float64  `default:"8" range:"(0,inf)" doc:"An adapter's output is scaled by alpha / rank."`
	Targets       Targets  `doc:"The linear layers to adapt: the ends of their names, a regular expression for their full names, or all-linear. Default: the attention's queries and values."`
	Dropout       float64  `range:"[0,1)" doc:"The dropout rate of each adapter's input."`
	UseRSLoRA     bool     `yaml:"use_rslora" doc:"Scale by alpha / √rank instead (rank-stabilized LoRA)."`
	ModulesToSave []string `doc:"The ends of the names of modules that are trained in full, besides a classifier's head."`
}

// Targets select modules, by one of the two fields.
type Targets struct {
	Names   []string // each is a full name, or its end after a dot
	Pattern string   // a regular expression for the full name, or "all-linear"
}

// Forms implements [option.Union].
func (t *Targets) Forms() []any { return []any{&t.Names, &t.Pattern} }

const allLinear = "all-linear"

// A loraConfig is an adapter_config.json.
type loraConfig struct {
	values map[string]any // as they are exported

	rank                      int
	alpha, dropout            float64
	isRankStabilized          bool
	targets, excluded         Targets
	layerIndices              []int
	rankPattern, alphaPattern map[string]float64
	savedModules              []string

	patternError error // the first invalid regular expression
}

func (l LoRA) convert(c *config) *loraConfig {
	if l.Targets.Names == nil && l.Targets.Pattern == "" {
		l.Targets.Names = c.defaultTargets
	}
	return &loraConfig{
		values: map[string]any{"peft_type": "LORA", "r": l.Rank, "lora_alpha": l.Alpha, "lora_dropout": l.Dropout, "use_rslora": l.UseRSLoRA, "bias": "none"},
		rank:   l.Rank, alpha: l.Alpha, dropout: l.Dropout, isRankStabilized: l.UseRSLoRA, targets: l.Targets, savedModules: l.ModulesToSave,
	}
}

// knownAdapterKeys are the keys of adapter_config.json that are read, or that do not affect a saved adapter.
var knownAdapterKeys = strings.Fields(`peft_type r lora_alpha lora_dropout use_rslora bias target_modules exclude_modules layers_to_transform
	layers_pattern rank_pattern alpha_pattern modules_to_save init_lora_weights task_type auto_mapping peft_version base_model_name_or_path
	revision inference_mode fan_in_fan_out megatron_core qalora_group_size runtime_config eva_config`)

func readLoRAConfig(path string, c *config) (*loraConfig, error) {
	s, err := readSettings(path)
	if err != nil {
		return nil, err
	}
	s.require("peft_type", "LORA")
	s.require("bias", "none")
	s.requireUnset(slices.DeleteFunc(slices.Sorted(maps.Keys(s.values)), func(key string) bool { return slices.Contains(knownAdapterKeys, key) })...)
	if name, ok := s.values["init_lora_weights"].(string); ok && !slices.Contains([]string{"gaussian", "orthogonal", "eva"}, name) {
		s.reject("init_lora_weights", "an initialization that changes the base model is not supported")
	}
	getTargets := func(key string, fallback []string) Targets {
		if pattern, ok := s.values[key].(string); ok {
			return Targets{Pattern: pattern}
		}
		return Targets{Names: getSetting(s, key, fallback)}
	}
	l := &loraConfig{
		values: s.values,
		rank:   s.getSize("r", 8), alpha: s.getPositive("lora_alpha", 8), dropout: s.getRate("lora_dropout", 0),
		isRankStabilized: getSetting(s, "use_rslora", false),
		targets:          getTargets("target_modules", c.defaultTargets), excluded: getTargets("exclude_modules", nil),
		layerIndices: getList[int](s, "layers_to_transform"), savedModules: getList[string](s, "modules_to_save"),
		rankPattern: getSetting(s, "rank_pattern", map[string]float64{}), alphaPattern: getSetting(s, "alpha_pattern", map[string]float64{}),
	}
	return l, *s.err
}

// matchPattern reports whether a regular expression matches all of name.
func (l *loraConfig) matchPattern(pattern, name string) bool {
	if l.patternError != nil {
		return false
	}
	matches := false
	compiled, err := regexp2.Compile("^(?:"+pattern+")$", regexp2.RE2)
	if err == nil {
		compiled.MatchTimeout = time.Second
		matches, err = compiled.MatchString(name)
	}
	l.patternError = err
	return matches
}

func (l *loraConfig) matchTargets(t Targets, module string) bool {
	if t.Pattern != "" {
		return l.matchPattern(t.Pattern, module)
	}
	return slices.ContainsFunc(t.Names, func(name string) bool { return strings.HasSuffix("."+module, "."+name) })
}

// getOverride returns the value of the first of patterns that matches the end of a module's name.
func (l *loraConfig) getOverride(patterns map[string]float64, module string, fallback float64) float64 {
	for _, pattern := range slices.Sorted(maps.Keys(patterns)) { // as PEFT saves them
		if l.matchPattern(`(.*\.)?(`+pattern+")", module) {
			return patterns[pattern]
		}
	}
	return fallback
}

// isWithinModules reports whether a tensor is in a module whose name ends in one of suffixes.
func isWithinModules(tensor string, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.Contains(tensor, suffix+".") })
}

// listSavedModules returns the modules that are trained in full.
func (n *network) listSavedModules() []string {
	saved := slices.Clone(n.lora.savedModules)
	if !n.isLanguageModel() {
		saved = append(saved, strings.Split(n.output.name, ".")[0])
	}
	if n.pooler != nil && n.pooler.weight.storedName == "" { // frozen random weights could not be loaded again
		saved = append(saved, "pooler")
	}
	slices.Sort(saved)
	return slices.Compact(saved)
}

// addAdapters freezes the base, and adds an adapter to each target.
func (n *network) addAdapters() error {
	if n.config.readsImages() && !n.prefersStoredNames() {
		for _, p := range n.parameters {
			p.name = renameViT(p.name)
		}
		for _, l := range n.linears {
			l.name = renameViT(l.name)
		}
	}
	saved := n.listSavedModules()
	if n.hasTiedOutput() && (isWithinModules(n.tokens.name, saved) || isWithinModules(outputName+".", saved)) { // PEFT trains a copy
		n.output.weight = n.addParameter(outputName+".weight", n.tokens.shape...)
		n.output.weight.storedName = n.tokens.storedName
	}
	for _, p := range n.parameters {
		p.isTrained = isWithinModules(p.name, saved)
	}
	key := "lora.targets"
	if n.adapter != nil {
		key = "adapter"
	}
	targets, err := n.selectTargets()
	if err != nil {
		return option.Errorf(key, "%w", err)
	}
	for _, l := range targets {
		rank := n.lora.getOverride(n.lora.rankPattern, l.name, float64(n.lora.rank))
		a := &adapter{Adapter: nn.Adapter{Layer: l.name, Scale: n.lora.getOverride(n.lora.alphaPattern, l.name, n.lora.alpha) / rank}}
		if n.lora.isRankStabilized {
			a.Scale *= math.Sqrt(rank)
		}
		a.a, a.b = n.addParameter(a.A(), int(rank), l.inputs), n.addParameter(a.B(), l.outputs, int(rank))
		a.a.storedName, a.b.storedName, a.a.init.Bound = "", "", 1/math.Sqrt(float64(l.inputs))
		l.adapter = a
	}
	for _, module := range n.lora.savedModules {
		if n.adapter == nil && !slices.ContainsFunc(n.parameters, func(p *parameter) bool { return isWithinModules(p.name, []string{module}) }) {
			return option.Errorf("lora.modules_to_save", "%q matches no module", module)
		}
	}
	return option.Under(key, n.lora.patternError)
}

// prefersStoredNames reports whether the targets match more of ViT's layers by the names in its files than by those of renameViT.
func (n *network) prefersStoredNames() bool {
	surplus := 0
	for _, l := range n.linears {
		if n.lora.matchTargets(n.lora.targets, l.name) {
			surplus++
		}
		if n.lora.matchTargets(n.lora.targets, renameViT(l.name)) {
			surplus--
		}
	}
	return surplus > 0
}

func (n *network) selectTargets() (targets []*linear, err error) {
	c := n.lora
	var endings []string
	isLinear := map[string]bool{}
	for _, l := range n.linears {
		if isLinear[l.name] = true; l.weight.isTrained {
			continue
		}
		endings = append(endings, l.name[strings.LastIndexByte(l.name, '.')+1:])
		isInLayers := len(c.layerIndices) == 0 || slices.Contains(c.layerIndices, l.layerIndex) || slices.Contains(c.targets.Names, l.name)
		isTarget := c.targets.Pattern == allLinear && l != n.output || c.matchTargets(c.targets, l.name) && isInLayers
		if isTarget && !c.matchTargets(c.excluded, l.name) {
			targets = append(targets, l)
		}
	}
	for _, p := range n.parameters {
		if module := (nn.Spec{Name: p.name}).Layer(); !isLinear[module] && !p.isTrained && c.matchTargets(c.targets, module) && !c.matchTargets(c.excluded, module) {
			return nil, fmt.Errorf("the target %s is not a linear layer, and only those are supported", module)
		}
	}
	if c.patternError != nil {
		return nil, c.patternError
	}
	slices.Sort(endings)
	advice := "the frozen linear layers end in " + strings.Join(slices.Compact(endings), ", ")
	for _, name := range c.targets.Names { // PEFT saves the names that match nothing too
		if n.adapter == nil && !slices.ContainsFunc(targets, func(l *linear) bool { return c.matchTargets(Targets{Names: []string{name}}, l.name) }) {
			return nil, fmt.Errorf("the target %q matches no layer; %s", name, advice)
		}
	}
	if targets == nil {
		return nil, fmt.Errorf("the targets %q match no layer; %s", strings.Join(c.targets.Names, ", ")+c.targets.Pattern, advice)
	}
	return targets, nil
}
