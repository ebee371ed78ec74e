// Package attack simulates malicious (Byzantine) clients.
//
// A [Config] is an [fl.Stage] that selects the clients, and its [Method] is their behavior. Attacks on an update change
// its trained tensors, but not its aggregation weight.
package attack

import (
	"math"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// Config is the attack section of an experiment file.
type Config struct {
	Method   Method   `yaml:"name,inline" required:"" doc:"The behavior of the malicious clients."`
	Fraction float64  `range:"(0,1]" doc:"Fraction of the clients that are malicious, sampled with the seed and rounded to the nearest count; under privacy, the probability of each."`
	Clients  []string `doc:"The ids of the malicious clients, instead of fraction."`
	From     int      `range:"[1,inf)" doc:"The first round of the attack; by default, it is active from the start."`
}

// A Method is the behavior of malicious clients. Its exported fields are its options.
type Method interface {
	// Prepare checks the options against the run, and returns the attack with its Hostile field unset.
	Prepare(run *fl.Setup) (fl.Attack, error)
}

// Methods holds the attacks that an experiment file can name.
var Methods = option.NewRegistry[Method]("attack")

func init() {
	Methods.Register("label-flip", LabelFlip{}, "Data poisoning: of C classes, label y becomes C − 1 − y.")
	Methods.Register("backdoor", Backdoor{}, "Data poisoning: adds a trigger pattern to inputs and relabels them as the target class (BadNets, Gu et al. 2017).")
	Methods.Register("model-replacement", ModelReplacement{}, "A backdoor whose update is scaled up to survive averaging (Bagdasaryan et al. 2020).")
	Methods.Register("sign-flip", SignFlip{}, "Model poisoning: sends the negated and scaled update.")
	Methods.Register("gaussian", Gaussian{}, "Model poisoning: sends Gaussian noise instead of the update (Blanchard et al. 2017).")
	Methods.Register("little-is-enough", LittleIsEnough{}, "Colluding clients send the honest mean minus z standard deviations (ALIE, Baruch et al. 2019).")
	Methods.Register("inner-product", InnerProduct{}, "Colluding clients send the negated and scaled honest mean (IPM, Xie et al. 2019).")
}

// Validate checks that the options are consistent.
func (c Config) Validate() error {
	switch {
	case c.Fraction > 0 && c.Clients != nil:
		return option.Errorf("fraction", "clients is given too; give one of them")
	case c.Fraction == 0 && len(c.Clients) == 0:
		return option.Errorf("fraction", "missing; select the malicious clients with a fraction such as 0.2 or a list of clients")
	}
	return nil
}

// Prepare implements [fl.Stage].
func (c Config) Prepare(run *fl.Setup) (fl.Hooks, error) {
	a, err := c.prepare(run)
	return fl.Hooks{Name: "attack", Attack: &a}, option.Under("attack", err)
}

func (c Config) prepare(run *fl.Setup) (a fl.Attack, err error) {
	if err := option.Complete(&c); err != nil {
		return a, err
	}
	malicious, err := c.selectMalicious(run)
	if err != nil {
		return a, err
	}
	if a, err = c.Method.Prepare(run); err != nil {
		return a, err
	}
	if len(malicious) == run.Clients.Len() && (a.Collude != nil || a.Probe != nil) {
		return a, option.Errorf("", "this attack needs honest clients, but all %d are malicious", len(malicious))
	}
	if c.From > run.Config.Rounds {
		run.Note("attack.from is after the last round, so no client attacks unless the run is extended")
	}
	if little, ok := c.Method.(LittleIsEnough); ok {
		little.warnIfHarmless(run, float64(len(malicious))/float64(run.Clients.Len()))
	}
	a.Hostile = func(id fl.ID) bool { return malicious[id] }
	return withStartRound(a, c.From), nil
}

func (c Config) selectMalicious(run *fl.Setup) (map[fl.ID]bool, error) {
	ids, err := run.Clients.Cohort(c.Clients)
	if err != nil {
		return nil, option.Under("clients", err)
	}
	if n := run.Clients.Len(); c.Fraction > 0 && run.Clients.IsPrivate() && !run.Config.ReadOnly {
		// In a sample of fixed size, one client's presence would decide whether others are malicious.
		for id := range fl.ID(n) {
			if run.ClientRand("attackers", id).Float64() < c.Fraction {
				ids = append(ids, id)
			}
		}
		if len(ids) == 0 {
			return nil, option.Errorf("fraction", "under privacy, each client is malicious with probability %v, and none of the %d was drawn; raise it, or list attack.clients", c.Fraction, n)
		}
	} else if c.Fraction > 0 {
		draw, _ := fl.Uniform{}.Prepare(run.Clients, int(math.Round(c.Fraction*float64(n))))
		if ids = draw(1, run.Rand("attackers")); len(ids) == 0 {
			return nil, option.Errorf("fraction", "%v of %d clients rounds to zero; give at least %.3g", c.Fraction, n, 1/float64(n))
		}
	}
	malicious := make(map[fl.ID]bool, len(ids))
	for _, id := range ids {
		malicious[id] = true
	}
	return malicious, nil
}

// withStartRound returns an attack that does nothing before round from.
func withStartRound(a fl.Attack, from int) fl.Attack {
	delayed := a
	if a.Poison != nil {
		delayed.Poison = func(round int, set data.Set) data.Set {
			if round < from {
				return set
			}
			return a.Poison(round, set)
		}
	}
	if a.Collude != nil {
		delayed.Collude = func(s *fl.Server, honest []nn.Weights) nn.Weights {
			if s.Round() < from {
				return nn.Weights{}
			}
			return a.Collude(s, honest)
		}
	}
	if a.Corrupt != nil {
		delayed.Corrupt = func(u *fl.Upload) {
			if u.Client.Round() >= from {
				a.Corrupt(u)
			}
		}
	}
	return delayed
}
