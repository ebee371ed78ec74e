package partition

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/starling/starling/option"
)

// Dirichlet spreads each class over the clients by its own draw from a symmetric Dirichlet distribution, so
// clients differ in both labels and size.
//
// The partition is redrawn, up to 100 times, until every client has MinSize examples. If no draw succeeds, the last is
// rebalanced: examples move from the largest clients to the smallest.
type Dirichlet struct {
	Alpha    float64 `default:"0.5" range:"(0,1e9]" doc:"Concentration of each class over the clients: small is skewed, large is even."`
	MinSize  int     `range:"[1,inf)" doc:"The minimum number of examples of a client. Default: 10, or half the mean size if that is less."`
	Balanced bool    `doc:"Skip clients that already hold the mean size, as PFLlib does."`
}

// Deal implements [Scheme].
func (d Dirichlet) Deal(p Pool) ([][]int, error) {
	p, err := p.groupByLabel(targetBinCount)
	if err != nil {
		return nil, err
	}
	return d.partition(p)
}

// Quantity draws the clients' sizes from a symmetric Dirichlet distribution, and their examples at random.
type Quantity struct {
	Alpha   float64 `default:"0.5" range:"(0,1e9]" doc:"Concentration of the sizes: small is skewed, large is even."`
	MinSize int     `range:"[1,inf)" doc:"The minimum number of examples of a client. Default: 10, or half the mean size if that is less."`
}

// Deal implements [Scheme].
func (q Quantity) Deal(p Pool) ([][]int, error) {
	p.Classes = [][]int{p.shuffleAll()}
	return Dirichlet{Alpha: q.Alpha, MinSize: q.MinSize}.partition(p)
}

func (d Dirichlet) partition(p Pool) ([][]int, error) {
	mean := p.Len() / p.Clients
	minSize := cmp.Or(d.MinSize, max(1, min(10, mean/2)))
	if minSize > mean {
		return nil, option.Errorf("min_size", "is %d, but %d examples give %d clients only %d each", minSize, p.Len(), p.Clients, mean)
	}
	const maxAttempts, maxDraws = 100, 1 << 21
	var assigned [][]int
	for attempt := range maxAttempts {
		assigned = d.draw(p, assigned)
		if !slices.ContainsFunc(assigned, func(examples []int) bool { return len(examples) < minSize }) {
			return assigned, nil
		} else if attempt*(p.Clients*len(p.Classes)+p.Len()/16) > maxDraws {
			break
		}
	}
	p.Note("no draw gave every client %d examples, so %d were moved from the largest clients to the smallest", minSize, rebalance(assigned, minSize, mean))
	return assigned, nil
}

// draw samples one partition, reusing the memory of an earlier one.
func (d Dirichlet) draw(p Pool, assigned [][]int) [][]int {
	assigned = append(assigned, make([][]int, p.Clients-len(assigned))...)
	for k := range assigned {
		assigned[k] = assigned[k][:0]
	}
	total, weights := p.Len(), make([]float64, p.Clients)
	for _, examples := range p.Classes {
		if len(examples) == 0 {
			continue
		}
		for k := range weights {
			weights[k] = logGamma(d.Alpha, p.Rand)
			if d.Balanced && len(assigned[k])*p.Clients >= total {
				weights[k] = math.Inf(-1)
			}
		}
		maxWeight := slices.Max(weights)
		for k, w := range weights {
			weights[k] = math.Exp(w - maxWeight)
		}
		apportion(assigned, examples, weights, p.Rand)
	}
	return assigned
}

// logGamma is the log of a draw from Gamma(α), which itself underflows for small α. It uses
// Gamma(α) = Gamma(α+1)·U^(1/α).
func logGamma(alpha float64, r *rand.Rand) float64 {
	g := distuv.Gamma{Alpha: alpha + 1, Beta: 1, Src: r}.Rand()
	return max(math.Log(g)-r.ExpFloat64()/alpha, -math.MaxFloat64)
}

// rebalance moves examples from the largest clients until every client has minSize. No donor falls below mean.
func rebalance(assigned [][]int, minSize, mean int) (moved int) {
	donors := make([]*[]int, len(assigned))
	for k := range assigned {
		donors[k] = &assigned[k]
	}
	slices.SortStableFunc(donors, func(a, b *[]int) int { return cmp.Compare(len(*b), len(*a)) })
	for k := range assigned {
		for len(assigned[k]) < minSize {
			if from := *donors[0]; len(from) > mean {
				assigned[k], *donors[0] = append(assigned[k], from[len(from)-1]), from[:len(from)-1]
				moved++
			} else {
				donors = donors[1:]
			}
		}
	}
	return moved
}
