package data

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/rng"
)

// Synthetic is Synthetic(α, β) of Li et al. (2020): 60 features and 10 classes, where each client has its own
// feature means and its own linear labeling model. Sizes are 50 plus a log-normal draw. Examples are generated
// as they are read, so a client takes four bytes of memory.
type Synthetic struct {
	Clients int     `default:"100" range:"[1,100000000]" doc:"The number of clients."`
	Alpha   float64 `default:"1" range:"[0,1000]" doc:"How much clients' labeling models differ."`
	Beta    float64 `default:"1" range:"[0,1000]" doc:"How much clients' feature means differ."`
}

const (
	syntheticFeatures = 60
	syntheticClasses  = 10
	minSyntheticSize  = 50
	maxCachedExamples = 1 << 18 // 64 MB
)

// Open implements [Source]. The clients have only training data.
func (s Synthetic) Open(_ context.Context, req Request) (*Dataset, error) {
	return s.openSplit(req.Seed, splitFractions{})
}

// openSplit returns the clients with the given splits, unless their table of sizes does not fit in memory.
func (s Synthetic) openSplit(seed uint64, fractions splitFractions) (*Dataset, error) {
	if err := memlimit.Check("a population of "+strconv.Itoa(s.Clients)+" clients", 4*float64(s.Clients)); err != nil {
		return nil, newKeyError("clients", "%v; use fewer clients", err)
	}
	return s.open(rng.FromSeed(seed).Derive("synthetic"), fractions), nil
}

func (s Synthetic) open(key rng.Key, fractions splitFractions) *Dataset {
	p := &syntheticClients{Synthetic: s, key: key, fractions: fractions}
	p.Schema = Schema{Shape: []int{syntheticFeatures}, Targets: 1, Classes: syntheticClasses}
	p.clientSizes = sync.OnceValue(p.drawSizes)
	total := 0
	for i := 0; i < s.Clients && s.Clients <= maxCachedExamples/minSyntheticSize; i++ {
		total += int(p.clientSizes()[i])
	}
	if total > 0 && total <= maxCachedExamples {
		for i := range s.Clients {
			p.cache = append(p.cache, sync.OnceValue(func() Set { return readAll(p.generate(i), p.Schema) }))
		}
	}
	recipe := Recipe{Version: recipeVersion, Shape: p.Shape, Labels: LabelMap{Targets: 1, Names: dataset.IndexNames(syntheticClasses)}}
	return &Dataset{Schema: p.Schema, Clients: p, Recipe: recipe}
}

type syntheticClients struct {
	Synthetic
	Schema
	key         rng.Key
	fractions   splitFractions
	clientSizes func() []int32 // draws on first use, so that a run which is too large is rejected before the sizes are allocated
	cache       []func() Set   // of each client's examples, in a small population
}

func (p *syntheticClients) drawSizes() []int32 {
	r, sizes := p.key.Stream("sizes"), make([]int32, p.Clients)
	for i := range sizes {
		sizes[i] = minSyntheticSize + int32(min(math.Exp(4+2*r.NormFloat64()), 1e9))
	}
	return sizes
}

func (p *syntheticClients) Len() int        { return p.Clients }
func (p *syntheticClients) ID(i int) string { return strconv.Itoa(i) }

func (p *syntheticClients) Size(i int, s Split) int {
	return p.fractions.computeSizes(int(p.clientSizes()[i]))[s]
}

// Client splits by position, which is equivalent to a random split since examples are independent.
func (p *syntheticClients) Client(i int) Client {
	var all Set
	if p.cache != nil {
		all = p.cache[i]()
	} else {
		all = p.generate(i)
	}
	n := p.fractions.computeSizes(all.Len())
	test := n[Train] + n[Validation]
	return Client{ID: p.ID(i), Train: Slice(all, 0, n[Train]), Validation: Slice(all, n[Train], test), Test: Slice(all, test, all.Len())}
}

// A generator holds one client's parameters, in the paper's names.
type generator struct {
	seed uint64
	v    [syntheticFeatures]float32
	w    [syntheticFeatures][syntheticClasses]float32
	b    [syntheticClasses]float32
}

func (p *syntheticClients) generate(i int) Set {
	r := p.key.Stream("client", i)
	normal := func(dst []float32, mean float64) {
		for j := range dst {
			dst[j] = float32(mean + r.NormFloat64())
		}
	}
	g := &generator{seed: r.Uint64()}
	u, mean := float64(p.Alpha*r.NormFloat64()), float64(p.Beta*r.NormFloat64())
	normal(g.v[:], mean)
	normal(g.b[:], u)
	for j := range g.w {
		normal(g.w[j][:], u)
	}
	return generated{g, 0, int(p.clientSizes()[i])}
}

// featureStds gives feature j the variance j^-1.2.
var featureStds = func() (d [syntheticFeatures]float32) {
	for j := range d {
		d[j] = float32(math.Pow(float64(j+1), -0.6))
	}
	return d
}()

// A rowStream is reseeded for each example, so that examples can be read in any order.
type rowStream struct {
	source rand.PCG
	*rand.Rand
}

func (r *rowStream) seedRow(seed uint64, row int) {
	const golden = 0x9e3779b97f4a7c15 // spreads adjacent rows over the generator's states
	state := (seed + uint64(row)) * golden
	r.source.Seed(state^seed, state)
}

var rowStreams = sync.Pool{New: func() any {
	s := new(rowStream)
	s.Rand = rand.New(&s.source)
	return s
}}

type generated struct {
	*generator
	first, n int
}

func (g generated) Len() int { return g.n }

func (g generated) SliceView(from, to int) Set {
	return generated{g.generator, g.first + from, to - from}
}

func (g generated) Read(rows []int, x, y []float32) {
	r := rowStreams.Get().(*rowStream)
	defer rowStreams.Put(r)
	for i, row := range rows {
		r.seedRow(g.seed, g.first+row)
		input := (*[syntheticFeatures]float32)(x[i*syntheticFeatures:])
		for j := range input {
			input[j] = g.v[j] + float32(featureStds[j]*float32(r.NormFloat64()))
		}
		y[i] = float32(g.computeLabel(input))
	}
}

// computeLabel is argmax(xW + b). Five sums at a time stay in registers, and converting each product keeps CPUs
// that can fuse it with the addition from rounding differently.
func (g *generator) computeLabel(x *[syntheticFeatures]float32) int {
	var z [syntheticClasses]float32
	for c := 0; c < syntheticClasses; c += 5 {
		z0, z1, z2, z3, z4 := g.b[c], g.b[c+1], g.b[c+2], g.b[c+3], g.b[c+4]
		for j, v := range x {
			w := g.w[j][c : c+5]
			z0, z1, z2, z3, z4 = z0+float32(v*w[0]), z1+float32(v*w[1]), z2+float32(v*w[2]), z3+float32(v*w[3]), z4+float32(v*w[4])
		}
		z[c], z[c+1], z[c+2], z[c+3], z[c+4] = z0, z1, z2, z3, z4
	}
	return slices.Index(z[:], slices.Max(z[:]))
}
