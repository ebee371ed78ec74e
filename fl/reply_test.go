package fl_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

type allFieldsReply struct {
	Count   int
	Sum     nn.Weights
	Mean    fl.Mean
	Ragged  []float64
	ByClass map[int]fl.Mean
	Names   fl.Each[string]
}

// allFieldsAlgorithm replies with every kind of field, made of the client's id, and hands over the total.
type allFieldsAlgorithm struct {
	fl.Averaging
	total *allFieldsReply
}

func (allFieldsAlgorithm) Local(c *fl.Client, _ *fl.None, _ nn.Weights) allFieldsReply {
	id := int(c.ID())
	x := c.Copy(nn.New("x", []float32{float32(id)}, 1))
	return allFieldsReply{
		Count:   1,
		Sum:     x,
		Mean:    fl.Mean{Value: x, Weight: 1e200 * float64(id)},
		Ragged:  slices.Repeat([]float64{1}, id%3),
		ByClass: map[int]fl.Mean{id % 2: {Value: x, Weight: 1}},
		Names:   fl.Mine(c, c.Name()),
	}
}

func (a allFieldsAlgorithm) Merge(_ *fl.Server, _ *fl.None, total allFieldsReply) { *a.total = total }

func TestRepliesAreReduced(t *testing.T) {
	for _, n := range []int{2, 3, 7, 12, 1500} {
		r := rand.New(rand.NewPCG(1, uint64(n)))
		config, clients, names := newBiasConfig(), data.Clients{}, []string{}
		for id := range n {
			names = append(names, strconv.Itoa(id))
			clients = append(clients, data.Client{ID: names[id], Train: targets(zeroInputSchema, make([]float64, 1+r.IntN(30))...)})
		}
		var total, serial allFieldsReply
		config.Data.Clients, config.Algorithm, config.Workers = clients, allFieldsAlgorithm{total: &total}, 5
		runToCompletion(t, config)

		x, m := func(w nn.Weights) float64 { return float64(w.Tensor("x").Data[0]) }, float64(n)
		assertClose(t, "the sum", x(total.Sum), m*(m-1)/2)
		assertClose(t, "the mean", x(total.Mean.Value), (2*m-1)/3) // Σi²/Σi
		assertClose(t, "the mean of the odd", x(total.ByClass[1].Value), float64(n/2))
		assertClose(t, "the first of the ragged", total.Ragged[0], float64(n-(n+2)/3))
		if total.Count != n || !slices.Equal(total.Names.Values(), names) {
			t.Errorf("%d clients count as %d, with the names %v", n, total.Count, total.Names)
		}

		config.Algorithm, config.Workers = allFieldsAlgorithm{total: &serial}, 1
		if runToCompletion(t, config); !isBitwiseIdentical(total.Mean.Value, serial.Mean.Value) {
			t.Errorf("%d clients: the bits depend on the workers", n)
		}
	}
}

type (
	withPointer struct{ algo.FedAvg }
	withSecret  struct{ fl.Averaging }
	withFlag    struct{ fl.Averaging }
	wrongStart  struct{ algo.FedAvg }
)

func (*withPointer) Personal(*fl.Client, *fl.None, nn.Weights) nn.Weights { return nn.Weights{} }

func (withSecret) Local(_ *fl.Client, state *struct{ n int }, _ nn.Weights) fl.Delta {
	return fl.Delta{Weight: float64(state.n)}
}

func (withFlag) Local(*fl.Client, *fl.None, nn.Weights) bool { return true }
func (withFlag) Merge(*fl.Server, *fl.None, bool)            {}
func (wrongStart) Start(*fl.Client) nn.Weights               { return nn.Weights{} }

func TestInvalidAlgorithmsAreRejected(t *testing.T) {
	for expected, method := range map[string]fl.Method{
		"method Personal":  withPointer{},
		"not exported":     withSecret{},
		"cannot be summed": withFlag{},
		"method Start":     wrongStart{},
		"not a struct":     &algo.FedAvg{},
		"needs the":        fl.Averaging{},
	} {
		if _, err := fl.Describe(method); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%T: actual %v, expected %q", method, err, expected)
		}
	}
	defer func() {
		if message := fmt.Sprint(recover()); !strings.Contains(message, "fedavg") {
			t.Errorf("registering a name twice gives %s", message)
		}
	}()
	fl.Register("fedavg", logging{})
}

func TestPartialAggregatesAreRecycled(t *testing.T) {
	config := newBiasConfig(slices.Repeat([][]float64{make([]float64, 40)}, 20)...)
	config.Model, config.Workers = fl.Model{Net: nn.MLP{Hidden: []int{200, 200}}}, 1
	sim := openSim(t, config)
	cohort := strings.Split("abcdefghijklmnopqrst", "")
	var before, after runtime.MemStats
	for range 3 {
		runtime.ReadMemStats(&before)
		must(sim.Round(t.Context(), cohort...))
		runtime.ReadMemStats(&after)
	}
	if models := float64(after.TotalAlloc-before.TotalAlloc) / float64(4*sim.Shared().Len()); models > 6 {
		t.Errorf("a round of 20 clients allocates %.1f models", models)
	}
}

// A quorumRule has no effect on fewer than three updates.
type quorumRule struct{ fl.WeightedMean }

func (quorumRule) CheckUpdateCount(count int) error {
	if count < 3 {
		return errors.New("is the plain mean")
	}
	return nil
}

func TestAggregatorWithoutEffectIsRejected(t *testing.T) {
	config := newBiasConfig([]float64{1}, []float64{2}, []float64{3})
	config.Aggregator = quorumRule{}
	openSim(t, config)
	config.Sampling.Clients = 2
	assertRejected(t, config, "aggregator", "is the plain mean")
	config.ReadOnly = true
	openSim(t, config)
}
