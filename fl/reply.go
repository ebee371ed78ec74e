package fl

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A Delta is a model update, new minus old.
//
// One client's reply and a cohort's aggregate have the same type, because the simulator reduces replies field by field.
// Numbers and [nn.Weights] are summed. Slices and maps are reduced element by element. A Delta or a [Mean] becomes the mean
// of the values under their weights, with the sum of the weights. An [Each] keeps every client's entry.
//
// If a reply is a Delta, or has exactly one Delta field, that is the update which aggregators and incentives see.
type Delta struct {
	Value  nn.Weights
	Weight float64 // 0 means that there is no value
}

// A Mean is a value that is averaged like a [Delta], but is not a model update.
type Mean Delta

// An Each holds one entry for each client of the cohort, in id order. Unlike the other replies, it needs
// memory for all of them.
type Each[T any] []From[T]

// A From is a client's entry in an [Each].
type From[T any] struct {
	ID    ID
	Value T
}

// Mine returns c's entry in an [Each].
func Mine[T any](c *Client, value T) Each[T] { return Each[T]{{c.ID(), value}} }

// Values returns the entries without their ids.
func (e Each[T]) Values() []T {
	values := make([]T, len(e))
	for i, from := range e {
		values[i] = from.Value
	}
	return values
}

func (Each[T]) gathered() {}

// Average returns the weighted mean of updates, in new memory.
func Average(updates ...Delta) Delta {
	var mean aggregate.Weighted
	reducer := aggregate.Reducer{Alloc: func(n int) []float32 { return make([]float32, n) }}
	for _, update := range updates {
		reducer.AddWeighted(&mean, aggregate.Weighted(update))
	}
	return Delta(mean)
}

// Weighting says how much a client counts in a mean: "examples", "uniform" or "sqrt".
type Weighting string

// Of returns the weight of a client with n training examples.
func (w Weighting) Of(n int) float64 {
	switch w {
	case "uniform":
		return 1
	case "sqrt":
		return math.Sqrt(float64(n))
	}
	return float64(n)
}

// Averaging is the server half of FedAvg, made to be embedded. An algorithm that embeds it combines with any
// aggregator and server optimizer, provided that its Merge passes the aggregate's [Delta] to [Server.Apply].
type Averaging struct {
	Weighting Weighting `default:"examples" oneof:"examples uniform sqrt" doc:"A client's weight in the mean: its training examples, 1, or their square root."`
	ServerLR  float64   `yaml:"server_lr" default:"1" range:"(0,inf)" doc:"Server learning rate."`
}

// Init keeps no state.
func (Averaging) Init(*Server) None { return None{} }

// Send sends the global model.
func (Averaging) Send(s *Server, _ *None, _ ID) nn.Weights { return s.Model }

// Merge moves the global model by the mean update.
func (Averaging) Merge(s *Server, _ *None, total Delta) { s.Apply(total.Value) }

// Update turns trained, in place, into c's update of global. Tensors that global lacks are left out. Any later use
// of trained is an error, so copy it first to keep it.
func (a Averaging) Update(c *Client, trained, global nn.Weights) Delta {
	shared := trained.Filter(func(t nn.Spec) bool { return global.Has(t.Name) })
	return Delta{shared.Sub(global).Consume(c.task.scope), a.Weighting.Of(c.Size())}
}

func (a Averaging) averaging() Averaging { return a }

var (
	weightsType = reflect.TypeFor[nn.Weights]()
	deltaType   = reflect.TypeFor[Delta]()
	replyTypes  = &aggregate.Types{Update: deltaType, Mean: reflect.TypeFor[Mean](), Gathered: reflect.TypeFor[interface{ gathered() }]()}
)

func inspect(value reflect.Value) aggregate.Inspection { return replyTypes.Inspect(value, nil) }

// A Rule is an aggregator. It combines a round's updates, instead of their weighted mean. Its exported fields are its options.
//
// It may also have any of these methods:
//
//	Advise(updateCount int) string
//		A warning about what it cannot guarantee with so few updates a round.
//	CheckUpdateCount(updateCount int) error
//		An error if it would have no effect on so few updates a round.
//	EstimateBytes(updateCount, weightCount int) float64
//		The scratch memory of Combine.
//	IgnoresWeights() bool
//		Whether every update counts the same, so that a weighting would have no effect.
type Rule interface {
	// Combine is given at least one update, in id order, with only the trained tensors, and must not change them.
	// It returns new weights. [Server.Parallel] gives it all cores.
	Combine(s *Server, updates []Delta) nn.Weights
}

// Rules holds the aggregators that an experiment file can name.
var Rules = option.NewRegistry[Rule]("aggregator")

func init() {
	Rules.Register("mean", WeightedMean{}, "The weighted mean of the updates, as in FedAvg.")
}

// WeightedMean is the rule that applies when none is given. It needs no memory for each client.
type WeightedMean struct{}

// Combine implements [Rule].
func (WeightedMean) Combine(_ *Server, updates []Delta) nn.Weights { return Average(updates...).Value }

// rule returns the configured rule, or nil where reducing the replies does its work.
func (c *Config) rule() Rule {
	if _, folds := c.Aggregator.(WeightedMean); folds {
		return nil
	}
	return c.Aggregator
}

// CheckWeighting is for Init. It rejects a weighting other than the algorithm's default under a rule that ignores it.
func (s *Server) CheckWeighting(rule Rule, weighting Weighting) {
	if r, ok := rule.(interface{ IgnoresWeights() bool }); !ok || !r.IgnoresWeights() || s.runtime.config.ReadOnly {
		return
	}
	var registered Weighting
	if defaults, ok := Algorithms.Lookup(s.runtime.algorithmName()); ok {
		if a, ok := defaults.(interface{ averaging() Averaging }); ok {
			registered = a.averaging().Weighting
		}
	}
	if weighting != cmp.Or(registered, "examples") {
		name, _ := Rules.NameOf(rule)
		s.Refuse("algorithm.weighting", "%s has no effect under the aggregator %s, which counts every update the same; remove the weighting", weighting, name)
	}
}

// Combine applies a rule to some updates. Under any but the mean, statistics take their median instead, so that no
// one client can set them.
func (s *Server) Combine(rule Rule, updates ...Delta) (total Delta) {
	if _, plain := rule.(WeightedMean); plain {
		return Average(updates...)
	}
	var trained []Delta
	var rest []nn.Weights
	for _, d := range updates {
		if d.Weight > 0 {
			trained = append(trained, Delta{d.Value.Trainable(), d.Weight})
			rest = append(rest, d.Value.Filter(func(t nn.Spec) bool { return t.Role >= nn.Buffer }))
			total.Weight += d.Weight
		}
	}
	if len(trained) > 0 {
		total.Value = nn.Join(rule.Combine(s, trained), computeMedian(rest))
	}
	return total
}

func computeMedian(all []nn.Weights) nn.Weights {
	middle, column, n := all[0].Zeros(), make([]float32, len(all)), len(all)
	for t, tensor := range middle.Tensors() {
		for i := range tensor.Data {
			for k, w := range all {
				column[k] = w.Tensors()[t].Data[i]
			}
			slices.Sort(column)
			tensor.Data[i] = (column[(n-1)/2] + column[n/2]) / 2
		}
	}
	return middle
}
