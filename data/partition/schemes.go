package partition

import (
	"slices"

	"github.com/starling/starling/option"
)

// IID gives every client the same number of examples, to within one, whatever their labels.
type IID struct{}

// Deal implements [Scheme].
func (IID) Deal(p Pool) ([][]int, error) { return splitEvenly(p.shuffleAll(), p.Clients), nil }

// Shards sorts the examples by label, divides them into equal shards and gives each client a few at random
// (McMahan et al., 2017).
type Shards struct {
	Shards int `default:"2" range:"[1,inf)" doc:"The number of shards for each client."`
}

// Deal implements [Scheme].
func (s Shards) Deal(p Pool) ([][]int, error) {
	p, err := p.groupByLabel(p.Len())
	if err != nil {
		return nil, err
	}
	if maxShards := p.Len() / p.Clients; s.Shards > maxShards {
		return nil, option.Errorf("shards", "is %d, but %d examples make at most %d for each of %d clients", s.Shards, p.Len(), maxShards, p.Clients)
	}
	assigned := make([][]int, p.Clients)
	for i, shard := range shuffle(splitEvenly(slices.Concat(p.Classes...), p.Clients*s.Shards), p.Rand) {
		assigned[i/s.Shards] = append(assigned[i/s.Shards], shard...)
	}
	return assigned, nil
}

// Classes gives each client a few classes at random, so that all are held equally often, to within one.
// A class is shared equally among its holders.
type Classes struct {
	Classes int `default:"2" range:"[1,inf)" doc:"The number of classes for each client."`
}

// Deal implements [Scheme].
func (s Classes) Deal(p Pool) ([][]int, error) {
	p, err := p.groupByLabel(max(targetBinCount, s.Classes))
	if err != nil {
		return nil, err
	}
	var present, remaining []int
	for class, examples := range p.Classes {
		if len(examples) > 0 {
			present = append(present, class)
		}
	}
	if s.Classes > len(present) {
		return nil, option.Errorf("classes", "is %d, but the data has only %d", s.Classes, len(present))
	}
	lists := make([][]int, p.Clients)
	for k := range lists {
		for range s.Classes {
			if len(remaining) == 0 {
				remaining = shuffle(slices.Clone(present), p.Rand)
			}
			i := slices.IndexFunc(remaining, func(class int) bool { return !slices.Contains(lists[k], class) })
			lists[k], remaining[i] = append(lists[k], remaining[i]), remaining[0]
			remaining = remaining[1:]
		}
	}
	return p.assignByLists(lists), nil
}

// Labels gives each client the labels listed for it. A label is shared equally among the clients that list it.
type Labels struct {
	Labels [][]string `required:"" doc:"The labels of each client, as they appear in the data."`
}

// Deal implements [Scheme].
func (s Labels) Deal(p Pool) ([][]int, error) {
	p, err := p.groupByLabel(p.Len())
	if err != nil {
		return nil, err
	}
	lists := make([][]int, len(s.Labels))
	for k, labels := range s.Labels {
		for _, label := range labels {
			class, err := p.Class(label)
			if err != nil {
				return nil, option.Errorf("labels", "%w", err)
			}
			lists[k] = append(lists[k], class)
		}
	}
	return p.assignByLists(lists), nil
}

func (p Pool) assignByLists(lists [][]int) [][]int {
	return p.ByWeight(func(class int) []float64 {
		weights := make([]float64, len(lists))
		for k, list := range lists {
			if slices.Contains(list, class) {
				weights[k] = 1
			}
		}
		return weights
	})
}

// splitEvenly returns consecutive slices whose sizes differ by at most one.
func splitEvenly(examples []int, pieces int) [][]int {
	out := make([][]int, pieces)
	for k := range out {
		out[k] = slices.Clip(examples[k*len(examples)/pieces : (k+1)*len(examples)/pieces])
	}
	return out
}
