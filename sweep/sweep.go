// Package sweep runs many variants of one experiment, each in its own directory.
//
// [Load] expands an experiment file and its sweep section into trials, and [Sweep.Run] runs those that have not
// ended. A trial is bitwise identical to the same experiment run alone. Package compare tabulates the results.
package sweep

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/option"
)

// maxTrials keeps a typo from filling the disk.
const maxTrials = 100_000

// A Sweep is a list of trials.
type Sweep struct {
	Choose string  `json:"choose,omitempty"` // the validation metric that selects among tuned values, if not the default
	Trials []Trial `json:"cells"`
}

// Overrides replace settings of the experiment file.
type Overrides struct {
	Set   []string // each of the form train.optimizer.lr=0.1
	Vary  []string // each of the form train.optimizer.lr=0.1,0.01
	Seeds int
}

// plan is the sweep section of an experiment file.
type plan struct {
	Seeds  int    `range:"[1,inf)" doc:"Number of seeds for each setting, consecutive from the file's seed. Default: 1."`
	Vary   grid   `doc:"A grid: dotted keys, each with a list of values. Every combination is a row of the table."`
	Tune   grid   `doc:"A grid for hyperparameter search: the table shows only the best combination on validation data or, with privacy, on central data."`
	Choose string `doc:"The metric that selects among tuned values. Default: accuracy or, without classes, loss."`
	Arms   []arm  `doc:"Named methods to compare."`
}

// file is the part of an experiment file that only a sweep reads.
type file struct {
	Sweep plan `doc:"Many runs of this experiment, for starling sweep."`
}

// Keys describes the sweep section of an experiment file.
func Keys() []option.Key { return option.Describe(file{}) }

// An arm is a named method: any keys, and its own values to tune.
type arm struct {
	Name string                  `required:"" doc:"The name of its row in the table."`
	Set  map[string]option.Value `doc:"Overrides any keys, which are then not tuned."`
	Tune grid                    `doc:"Hyperparameters to tune for this arm, in addition to the common ones."`
}

// keys returns the dotted keys that the arm sets, however it nests them.
func (a arm) keys() (keys []string) {
	for _, key := range sortedKeys(a.Set) {
		keys = append(keys, a.Set[key].Keys(key)...)
	}
	return keys
}

// A grid maps dotted keys to lists of values.
type grid map[string][]option.Value

// Load reads an experiment file, and returns its trials. An error is a [*starling.InputError].
func Load(path string, o Overrides) (*Sweep, error) {
	doc, err := option.ReadFile(path)
	if err != nil {
		return nil, &starling.InputError{Err: err}
	}
	return Decode(path, doc, o)
}

// Decode is [Load] for a file that is already parsed. It modifies doc.
func Decode(path string, doc *option.Document, o Overrides) (*Sweep, error) {
	s, err := newSweep(doc, o, func(c *Trial, doc *option.Document) (err error) {
		if c.experiment, err = starling.Decode(path, doc); err == nil {
			c.Seed = c.experiment.Seed
		}
		return err
	})
	if err != nil {
		return nil, &starling.InputError{Err: err}
	}
	return s, nil
}

// Expand is [Decode] for a caller that builds and runs each trial's experiment itself, from [Trial.Document]. It
// validates only the sweep section and the seeds, and the result cannot be run.
func Expand(doc *option.Document) (*Sweep, error) {
	s, err := newSweep(doc, Overrides{}, func(c *Trial, doc *option.Document) error {
		var config fl.Config
		err := doc.Cut("seed").Decode(&config)
		c.document, c.Seed = doc, config.Seed
		return err
	})
	if err != nil {
		return nil, &starling.InputError{Err: err}
	}
	return s, nil
}

// A trialDecoder sets a trial's first seed, and its experiment or its document.
type trialDecoder func(*Trial, *option.Document) error

func newSweep(base *option.Document, o Overrides, decode trialDecoder) (*Sweep, error) {
	for _, assignment := range o.Set {
		if err := base.Set(assignment); err != nil {
			return nil, err
		}
	}
	var f file
	section := base.Cut("sweep")
	if err := section.Decode(&f); err != nil {
		return nil, err
	}
	p := &f.Sweep
	if err := p.applyOverrides(o); err != nil {
		return nil, err
	}
	if err := p.check(); err != nil {
		return nil, section.Locate(option.Under("sweep", err))
	}
	trials, err := p.expand(base, decode)
	return &Sweep{p.Choose, trials}, err
}

func (p *plan) applyOverrides(o Overrides) error {
	p.Seeds = cmp.Or(o.Seeds, p.Seeds)
	given := grid{}
	for _, text := range o.Vary {
		key, list, _ := strings.Cut(text, "=")
		values, err := option.ParseValues("--vary "+text, list)
		switch key = strings.TrimSpace(key); {
		case err != nil:
			return err
		case key == "" || len(values) == 0:
			return fmt.Errorf("--vary %s: expected KEY=A,B,C, such as train.optimizer.lr=0.1,0.01", text)
		case given[key] != nil:
			return fmt.Errorf("--vary %s: the key is varied twice; give all its values in one list", text)
		}
		given[key] = values
	}
	p.Vary = p.Vary.merge(given)
	return nil
}

// check rejects a plan in which some part would have no effect.
func (p *plan) check() error {
	if p.Seeds > 0 && p.Vary["seed"] != nil {
		return option.Errorf("seeds", "seed is varied too; give the seeds or their number")
	}
	if p.Arms == nil {
		p.Arms = []arm{{}}
	}
	tuned, trials := false, 0.0
	for i, a := range p.Arms {
		tune := p.getTuningGrid(a)
		tuned, trials = tuned || len(tune) > 0, trials+p.Vary.size()*tune.size()*float64(max(p.Seeds, 1))
		if slices.ContainsFunc(p.Arms[:i], func(b arm) bool { return strings.EqualFold(a.Name, b.Name) }) {
			return option.Errorf(fmt.Sprintf("arms[%d].name", i), "%q is a duplicate; give each arm a unique name", a.Name)
		}
		for _, key := range slices.Concat(a.keys(), sortedKeys(tune)) {
			if key == "seed" {
				return option.Errorf("", "seed cannot be tuned, or set by an arm; use seeds")
			}
			for _, varied := range sortedKeys(p.Vary) {
				if key == varied || strings.HasPrefix(key, varied+".") {
					return option.Errorf("vary."+varied, "replaces %s, which is also tuned or set by an arm; keep one of them", key)
				}
			}
		}
		for key, values := range p.Vary.merge(tune) {
			if len(values) == 0 {
				return option.Errorf("", "the list for %s is empty; give it values, or remove it", key)
			}
		}
	}
	switch {
	case trials == 0:
		return option.Errorf("arms", "is empty; name an arm, or remove it")
	case trials > maxTrials:
		return option.Errorf("", "has %.0f runs, and the limit is %d", trials, maxTrials)
	case p.Choose != "" && !tuned:
		return option.Errorf("choose", "has no effect without tune; tune a key, or remove it")
	}
	return nil
}

// getTuningGrid returns the values that an arm tries. The arm's keys take precedence over the plan's.
func (p *plan) getTuningGrid(a arm) grid {
	common := p.Tune.merge(nil)
	for _, key := range a.keys() {
		delete(common, key)
	}
	return common.merge(a.Tune)
}

// merge returns a new grid that has the keys of both, with the values of other for a key in both.
func (g grid) merge(other grid) grid {
	both := grid{}
	maps.Copy(both, g)
	maps.Copy(both, other)
	return both
}

func (g grid) size() float64 {
	n := 1.0
	for _, values := range g {
		n *= float64(len(values))
	}
	return n
}

// listCombinations returns every combination of values. Keys are sorted, so a section comes before the keys within it.
func (g grid) listCombinations() [][]Setting {
	points := [][]Setting{nil}
	for _, key := range sortedKeys(g) {
		var extended [][]Setting
		for _, point := range points {
			for _, v := range g[key] {
				extended = append(extended, append(slices.Clone(point), Setting{key, v.String(), v}))
			}
		}
		points = extended
	}
	return points
}

func sortedKeys[M ~map[string]V, V any](m M) []string { return slices.Sorted(maps.Keys(m)) }
