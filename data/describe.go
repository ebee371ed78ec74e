package data

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/starling/starling/internal/dataset"
)

// A Description summarizes a dataset. Sizes are exact. The rest comes from reading the examples: all of them,
// or if Sampled, evenly spaced ones of evenly spaced clients.
type Description struct {
	Clients  int   `json:"clients"`
	Examples Sizes `json:"examples"`
	Central  int   `json:"central_examples"`

	Smallest int `json:"smallest_client"` // in training examples
	Median   int `json:"median_client"`
	Largest  int `json:"largest_client"`

	NoTrain Finding[string] `json:"clients_without_train"`
	NoTest  Finding[string] `json:"clients_without_test"`

	Sampled bool             `json:"sampled"`
	Min     float32          `json:"input_min"`
	Max     float32          `json:"input_max"`
	Leaks   Finding[Leak]    `json:"in_train_and_test"`
	Details []ClientOverview `json:"client_details"`
}

// Sizes counts examples by split.
type Sizes struct {
	Train      int `json:"train"`
	Validation int `json:"validation"`
	Test       int `json:"test"`
}

// A Finding holds the number of cases of a problem, and the first few.
type Finding[T any] struct {
	Count int `json:"count"`
	First []T `json:"first,omitempty"`
}

func (f *Finding[T]) add(item T) {
	if f.Count++; f.Count <= 10 {
		f.First = append(f.First, item)
	}
}

// A Leak is a test example whose input and label are also in a training split.
type Leak struct {
	Client    string `json:"client"`  // empty for the central set
	Example   int    `json:"example"` // from 1, in its test set
	TrainedBy string `json:"trained_by"`
}

// A ClientOverview is one client's sizes and labels.
type ClientOverview struct {
	ID string `json:"id"`
	Sizes
	Labels []int `json:"labels,omitempty"` // training examples or positions of each class, among those read
}

// Describe summarizes the dataset in bounded time and memory, beyond a pass over the clients' sizes.
func Describe(d *Dataset) Description {
	n := d.Clients.Len()
	out := Description{Clients: n, Min: math.MaxFloat32, Max: -math.MaxFloat32}
	sizes := make([]int, n)
	for i := range n {
		s := clientSizes(d, i)
		sizes[i], out.Examples = s.Train, Sizes{out.Examples.Train + s.Train, out.Examples.Validation + s.Validation, out.Examples.Test + s.Test}
		if s.Train == 0 {
			out.NoTrain.add(d.Clients.ID(i))
		}
		if s.Test == 0 {
			out.NoTest.add(d.Clients.ID(i))
		}
	}
	slices.Sort(sizes)
	out.Smallest, out.Median, out.Largest = sizes[0], sizes[n/2], sizes[n-1]
	if d.Central != nil {
		out.Central = d.Central.Len()
	}
	scanExamples(d, &out)
	out.Min = min(out.Min, out.Max)
	return out
}

func clientSizes(d *Dataset, i int) Sizes {
	return Sizes{d.Clients.Size(i, Train), d.Clients.Size(i, Validation), d.Clients.Size(i, Test)}
}

// scanExamples sets the fields that require reading the examples.
func scanExamples(d *Dataset, out *Description) {
	budget := max(1, min(1<<20, 1<<28/d.Width())) // examples
	clients, maxPerClient := min(out.Clients, 10000, 1+1<<22/(d.Classes+1)), math.MaxInt
	if out.Examples.Train+out.Examples.Test > budget {
		clients = min(clients, 500)
		maxPerClient = max(1, budget/clients)
	}
	out.Sampled = clients < out.Clients
	scan := func(set Set, maximum int, visit func(example int, hash uint64, y []float32)) {
		step, example, width := 1+(set.Len()-1)/maximum, 1, d.Width()
		out.Sampled = out.Sampled || step > 1
		for x, y := range readBatches(dataset.Stride(set, step), d.Schema) {
			out.Min, out.Max = min(out.Min, slices.Min(x)), max(out.Max, slices.Max(x))
			for ; len(x) > 0; x, y, example = x[width:], y[d.Targets:], example+step {
				visit(example, xxhash.Sum64(asBytes(x[:width]))+3*xxhash.Sum64(asBytes(y[:d.Targets])), y)
			}
		}
	}
	trainedBy, tests := map[uint64]int{}, make([]Set, clients)
	for k := range clients {
		i := k * out.Clients / clients
		c, counts := d.Clients.Client(i), make([]int, d.Classes)
		if d.Recipe.PredictsTokens() {
			counts = nil
		}
		scan(c.Split(Train), maxPerClient, func(_ int, hash uint64, y []float32) {
			trainedBy[hash] = k
			for _, class := range y[:d.Targets] {
				if class >= 0 && int(class) < len(counts) {
					counts[int(class)]++
				}
			}
		})
		tests[k], out.Details = c.Split(Test), append(out.Details, ClientOverview{c.ID, clientSizes(d, i), counts})
	}
	found := map[uint64]bool{} // the central set may be the union of the clients' test sets
	leaksOf := func(id string) func(int, uint64, []float32) {
		return func(example int, hash uint64, _ []float32) {
			if k, ok := trainedBy[hash]; ok && (id != "" || !found[hash]) {
				found[hash] = true
				out.Leaks.add(Leak{id, example, out.Details[k].ID})
			}
		}
	}
	for k, set := range tests {
		scan(set, maxPerClient, leaksOf(out.Details[k].ID))
	}
	if d.Central != nil {
		scan(d.Central, budget, leaksOf(""))
	}
}

// A LabelHistogram counts the labels in the clients' training splits, sampled for plotting.
type LabelHistogram struct {
	Population int              `json:"population"` // all clients, of which Clients are evenly spaced
	Labels     []string         `json:"labels"`     // of the counts; if there are too many, the most frequent
	Clients    []ClientOverview `json:"clients"`
}

// CountLabels reads evenly spaced examples of at most 100 clients, in a few milliseconds. It reports false if an
// example's label is not one class.
func CountLabels(d *Dataset) (LabelHistogram, bool) {
	const maxClients, maxLabels, maxExamples = 100, 100, 10_000
	if d.Classes == 0 || d.Targets != 1 {
		return LabelHistogram{}, false
	}
	c := LabelHistogram{Population: d.Clients.Len()}
	clients := min(c.Population, maxClients)
	totals, classes := make([]int, d.Classes), listIndices(d.Classes)
	counts := make([]map[int]int, clients)
	for k := range clients {
		i := k * c.Population / clients
		set := d.Clients.Client(i).Split(Train)
		counts[k] = map[int]int{}
		for _, labels := range readBatches(dataset.Stride(set, 1+max(0, set.Len()-1)/(maxExamples/clients)), d.Schema) {
			for _, y := range labels {
				if y >= 0 && int(y) < d.Classes {
					counts[k][int(y)]++
					totals[int(y)]++
				}
			}
		}
		c.Clients = append(c.Clients, ClientOverview{ID: d.Clients.ID(i), Sizes: clientSizes(d, i)})
	}
	slices.SortStableFunc(classes, func(a, b int) int { return cmp.Compare(totals[b], totals[a]) })
	classes = classes[:min(len(classes), maxLabels)]
	slices.Sort(classes)
	for _, class := range classes {
		c.Labels = append(c.Labels, d.Label(class))
		for k := range c.Clients {
			c.Clients[k].Labels = append(c.Clients[k].Labels, counts[k][class])
		}
	}
	return c, true
}

// Fingerprint identifies the schema, the clients and their examples as they are read, so that a resumed run can
// tell if any has changed. Of data with over a billion values, it reads evenly spaced examples.
func Fingerprint(d *Dataset) string {
	h := xxhash.New()
	fmt.Fprintf(h, "%v %d %d %q %d\n", d.Shape, d.Targets, d.Classes, d.Labels, d.Vocab)
	if d.TargetScaling.Std != nil {
		fmt.Fprintln(h, d.TargetScaling)
	}
	if p, ok := d.Clients.(*syntheticClients); ok {
		fmt.Fprintln(h, p.Synthetic, p.key, p.fractions)
	} else {
		step := 1 + countExamples(d)*d.Width()>>30
		for i := range d.Clients.Len() {
			c := d.Clients.Client(i)
			fmt.Fprintf(h, "%q %q\n", c.ID, c.Group)
			for _, s := range splits {
				hashSet(d, h, c.Split(s), step)
			}
		}
	}
	if d.Central != nil {
		hashSet(d, h, d.Central, 1)
	}
	return fmt.Sprintf("%016x", h.Sum64())
}

func hashSet(d *Dataset, h *xxhash.Digest, set Set, step int) {
	fmt.Fprintln(h, set.Len())
	for x, y := range readBatches(dataset.Stride(set, step), d.Schema) {
		_, _ = h.Write(asBytes(x)) // a hash never fails
		_, _ = h.Write(asBytes(y))
	}
}

// asBytes returns the memory of x, which is little-endian wherever Starling runs.
func asBytes[T float32 | float64 | int64](x []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), len(x)*int(unsafe.Sizeof(x[0])))
}
