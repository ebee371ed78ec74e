// Package partition assigns a dataset's examples to clients, IID or non-IID.
//
// A [Scheme] is chosen by name under data.partition in an experiment file. [Register] adds one.
package partition

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/option"
)

// Config is the data.partition section of an experiment file.
type Config struct {
	Scheme  Scheme `yaml:"scheme,inline" default:"iid" doc:"How examples are assigned to clients."`
	Clients int    `range:"[1,inf)" doc:"The number of clients."`
}

// Validate checks that the number of clients is known.
func (c *Config) Validate() error {
	if s, ok := c.Scheme.(Labels); ok {
		if c.Clients != 0 && c.Clients != len(s.Labels) {
			return option.Errorf("clients", "is %d, but labels has %d lists, one for each client", c.Clients, len(s.Labels))
		}
		c.Clients = len(s.Labels)
	}
	if c.Clients == 0 {
		return option.Errorf("clients", "is missing; set it to the number of clients")
	}
	return nil
}

// A Scheme returns the examples of each of p.Clients clients. It assigns no example twice, and may omit some.
// Its exported fields are its options.
type Scheme interface {
	Deal(p Pool) ([][]int, error)
}

// A Pool holds the examples that a scheme partitions. It has at least as many examples as clients.
type Pool struct {
	// Classes lists the examples of each class, in random order, as opaque ids. Labels that are not classes
	// make a single list.
	Classes [][]int
	Clients int
	Rand    *rand.Rand

	Class  func(label string) (int, error)  // finds a label's class; nil if labels are not classes
	Target func(example int) float64        // returns an example's label; nil unless that is one real number
	Note   func(format string, args ...any) // emits a warning
}

var schemes = option.NewRegistry[Scheme]("partition scheme")

// Register makes a scheme available to experiment files. The optional description is shown by starling list.
// Register panics if the name is already registered.
func Register(name string, s Scheme, description ...string) {
	schemes.Register(name, s, description...)
}

func init() {
	Register("iid", IID{}, "Equal numbers of examples, assigned at random (IID).")
	Register("dirichlet", Dirichlet{}, "Non-IID label distribution skew: each class is divided among the clients by a Dirichlet draw.")
	Register("quantity", Quantity{}, "Quantity skew: client sizes follow a Dirichlet distribution, and examples are assigned at random.")
	Register("shards", Shards{}, "Pathological non-IID: each client gets a few shards of the examples sorted by label (McMahan et al., 2017).")
	Register("classes", Classes{}, "Non-IID label skew: each client gets a fixed number of random classes.")
	Register("labels", Labels{}, "Each client gets the labels that are listed for it.")
}

// Len is the number of examples.
func (p Pool) Len() int {
	n := 0
	for _, examples := range p.Classes {
		n += len(examples)
	}
	return n
}

// ByWeight gives client k a share of each class in proportion to weights(class)[k], to within one example, and
// leaves out a class whose weights are all zero.
func (p Pool) ByWeight(weights func(class int) []float64) [][]int {
	assigned := make([][]int, p.Clients)
	for class, examples := range p.Classes {
		if len(examples) > 0 {
			apportion(assigned, examples, weights(class), p.Rand)
		}
	}
	return assigned
}

// shuffleAll returns all the examples in random order.
func (p Pool) shuffleAll() []int { return shuffle(slices.Concat(p.Classes...), p.Rand) }

// apportion appends the examples to the clients' lists in proportion to weights. It rounds at random, so that no client
// is favored.
func apportion(assigned [][]int, examples []int, weights []float64, r *rand.Rand) {
	ends := floats.CumSum(make([]float64, len(weights)), weights)
	total, offset, start := ends[len(ends)-1], float64(1+r.IntN(1023))/1024, 0
	for k := 0; k < len(ends) && total > 0; k++ {
		end := int(float64(ends[k]/total*float64(len(examples))) + offset)
		assigned[k], start = append(assigned[k], examples[start:end]...), end
	}
}

func shuffle[T any](items []T, r *rand.Rand) []T {
	r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// targetBinCount is the number of quantile bins that stand for classes where the label is a real number.
const targetBinCount = 10

// groupByLabel returns the pool with a class for each label. A real target with more than maxClasses distinct values
// is binned by quantiles, and equal values stay in one bin.
func (p Pool) groupByLabel(maxClasses int) (Pool, error) {
	if p.Class != nil {
		return p, nil
	} else if p.Target == nil {
		return p, option.Errorf("scheme", "partitions by label, but the labels are not classes or single numbers; use iid or quantity")
	}
	sorted := slices.Concat(p.Classes...)
	slices.SortStableFunc(sorted, func(a, b int) int { return cmp.Compare(p.Target(a), p.Target(b)) })
	var starts []int // of each distinct value
	for i, example := range sorted {
		if i == 0 || p.Target(example) != p.Target(sorted[i-1]) {
			starts = append(starts, i)
		}
	}
	if len(starts) > maxClasses {
		starts = slices.CompactFunc(starts, func(a, b int) bool { return a*maxClasses/len(sorted) == b*maxClasses/len(sorted) })
	}
	p.Classes = nil
	for k, end := range append(starts[1:len(starts):len(starts)], len(sorted)) {
		p.Classes = append(p.Classes, shuffle(sorted[starts[k]:end:end], p.Rand))
	}
	p.Class = func(label string) (int, error) {
		value, err := strconv.ParseFloat(label, 32)
		class := slices.IndexFunc(p.Classes, func(examples []int) bool { return float32(p.Target(examples[0])) == float32(value) })
		if err != nil || class < 0 {
			return 0, fmt.Errorf("no example has the target %q; for ranges of a real target, use the scheme shards", label)
		}
		return class, nil
	}
	return p, nil
}
