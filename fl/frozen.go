package fl

import (
	"path"
	"strings"
	"sync"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// freeze makes the tensors that model.frozen and model.trained select, and those that the network declares as fixed,
// constants of the run.
func (s *spec) freeze() error {
	m := &s.config.Model
	frozen, err := s.selectTensors("model.frozen", m.Frozen, s.initial)
	if err != nil {
		return err
	}
	patterns := m.Trained
	if s.net.ExtendsTrained && len(m.Frozen) == 0 {
		patterns = nil
	}
	trained, err := s.selectTensors("model.trained", patterns, s.initial.Trainable())
	if err != nil {
		return err
	}
	if len(m.Frozen) == 0 && len(patterns) > 0 {
		frozen = s.initial
	}
	if s.initial = nn.Join(s.initial, frozen.Without(trained).Freeze()); s.initial.Trainable().Empty() {
		return option.Errorf("model.frozen", "leaves nothing to train")
	}
	fixed := s.initial.Filter(func(t nn.Spec) bool { return t.Role == nn.Frozen })
	s.constants = constants{fixed, s.initial, sync.OnceValue(func() []byte { return hashTensors(fixed) })}
	s.initial = s.initial.Without(fixed)
	return nil
}

// selectTensors returns the candidates that have a name that one of the patterns matches. Each pattern must match one.
func (s *spec) selectTensors(key string, patterns []string, candidates nn.Weights) (nn.Weights, error) {
	selected := map[string]bool{}
	for _, pattern := range patterns {
		isUsed := false
		consider := func(name, declaredName string) {
			if matchLayer(pattern, name) && candidates.Has(declaredName) {
				selected[declaredName], isUsed = true, true
			}
		}
		for _, t := range candidates.Tensors() {
			consider(t.Name, t.Name)
		}
		for alias, name := range s.net.StateDict.Aliases {
			consider(alias, name)
		}
		if !isUsed {
			return nn.Weights{}, option.Errorf(key, "there is no layer %q; the tensors are %v", pattern, candidates)
		}
	}
	return candidates.Filter(func(t nn.Spec) bool { return selected[t.Name] }), nil
}

// matchLayer reports whether pattern matches a tensor's name or a layer that contains it, literally or as a shell
// pattern in which * matches any characters. A malformed pattern matches only literally.
func matchLayer(pattern, name string) bool {
	hideSlashes := func(s string) string { return strings.ReplaceAll(s, "/", "\x00") } // which * does not match
	matchesName, _ := path.Match(hideSlashes(pattern), hideSlashes(name))
	matchesLayer, _ := path.Match(hideSlashes(pattern)+".*", hideSlashes(name))
	return matchesName || matchesLayer || nn.Spec{Name: name}.Within(pattern)
}
