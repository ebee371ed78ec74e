package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/option"
)

// A Trial is one run of a sweep.
type Trial struct {
	Directory string    `json:"folder"` // relative to the sweep's; independent of the other trials
	Arm       string    `json:"arm,omitempty"`
	Vary      []Setting `json:"vary,omitempty"`
	Tune      []Setting `json:"tune,omitempty"`
	Seed      uint64    `json:"seed"`

	experiment *starling.Experiment
	document   *option.Document
}

// Document returns the experiment file of a trial from [Expand], without its seed.
func (c *Trial) Document() *option.Document { return c.document }

// A Setting is the value that a trial assigns to a key.
type Setting struct {
	Key   string `json:"key"`
	Value string `json:"value"`

	parsed option.Value
}

func (s Setting) String() string { return s.Key + "=" + s.Value }

// expand returns the trials, ordered by varied values, then arm, tuned values and seed.
func (p *plan) expand(base *option.Document, decode trialDecoder) (trials []Trial, err error) {
	vary := p.Vary.merge(nil)
	delete(vary, "seed")
	for _, varied := range vary.listCombinations() {
		for _, a := range p.Arms {
			for _, tuned := range p.getTuningGrid(a).listCombinations() {
				seeded, err := p.expandSeeds(base, decode, a, Trial{Arm: a.Name, Vary: varied, Tune: tuned})
				if err != nil {
					return nil, err
				}
				trials = append(trials, seeded...)
			}
		}
	}
	return trials, checkDistinct(trials)
}

// expandSeeds returns c once for each seed.
func (p *plan) expandSeeds(base *option.Document, decode trialDecoder, a arm, c Trial) (trials []Trial, err error) {
	var settings []Setting
	for _, key := range sortedKeys(a.Set) {
		settings = append(settings, Setting{Key: key, parsed: a.Set[key]})
	}
	settings = slices.Concat(settings, c.Vary, c.Tune)
	seeds := grid{}
	if listed := p.Vary["seed"]; listed != nil {
		seeds["seed"] = listed
	}
	for _, seed := range seeds.listCombinations() {
		doc, err := applySettings(base, slices.Concat(settings, seed))
		if err == nil {
			err = decode(&c, doc)
		}
		if err != nil {
			return nil, c.annotateError(err)
		}
		for range max(p.Seeds, 1) {
			if c.experiment != nil {
				c.experiment = new(*c.experiment)
				c.experiment.Seed = c.Seed
			}
			c.Directory = atomicfile.SanitizeName(strings.Join(append(c.listLabels(), fmt.Sprint("seed=", c.Seed)), ","))
			trials = append(trials, c)
			c.Seed++
		}
	}
	return trials, nil
}

func applySettings(base *option.Document, settings []Setting) (*option.Document, error) {
	doc := base.Clone()
	for _, s := range settings {
		if err := doc.Merge(s.Key, s.parsed); err != nil {
			return nil, err
		}
	}
	return doc, nil
}

// listLabels returns the arm and settings that distinguish the trial, without its seed.
func (c *Trial) listLabels() (labels []string) {
	if c.Arm != "" {
		labels = append(labels, c.Arm)
	}
	for _, s := range slices.Concat(c.Vary, c.Tune) {
		labels = append(labels, s.String())
	}
	return labels
}

func (c *Trial) annotateError(err error) error {
	if labels := c.listLabels(); labels != nil {
		return fmt.Errorf("%w (in the run of %s)", err, strings.Join(labels, ", "))
	}
	return err
}

func checkDistinct(trials []Trial) error {
	seen := map[string]bool{}
	for _, c := range trials {
		name := strings.ToLower(c.Directory) // some file systems are case-insensitive
		if seen[name] {
			return fmt.Errorf("the run %s occurs twice; remove the repeated value", c.Directory)
		}
		seen[name] = true
	}
	return nil
}
