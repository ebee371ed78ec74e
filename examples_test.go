package starling_test

import (
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
)

func TestDemoLearns(t *testing.T) {
	e, err := starling.Demo()
	requireNoError(t, err)
	s, err := e.Run(t.Context(), t.TempDir(), starling.Options{})
	requireNoError(t, err)
	var first fl.Result
	requireNoError(t, json.NewDecoder(strings.NewReader(readFile(t, s.Dir, "metrics.jsonl"))).Decode(&first))
	if from, to := first.Shared["accuracy"], s.Shared["accuracy"]; to < from+0.2 {
		t.Errorf("accuracy goes from %.3f to %.3f, expected a gain of 20 points", from, to)
	}
}

func TestEveryAlgorithmHasAnExampleThatLearns(t *testing.T) {
	for _, name := range fl.Algorithms.Names() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, err := starling.Load(filepath.Join("examples", "algorithms", name+".yaml"))
			requireNoError(t, err)
			if got, _ := fl.Algorithms.NameOf(e.Algorithm); got != name {
				t.Fatalf("the file runs %s", got)
			}
			if info, _ := fl.Describe(e.Algorithm); info.Needs&fl.NeedsAdapters != 0 {
				t.Skip("its pretrained model is a download")
			}
			sim, err := e.Open(t.Context(), starling.Options{})
			requireNoError(t, err)
			defer sim.Close()
			results, err := sim.Run(t.Context())
			requireNoError(t, err)
			accuracy, baseline := results[len(results)-1].Main()["accuracy"], computeMajorityFraction(sim.Config().Data)
			if accuracy <= max(baseline, 0.2) {
				t.Errorf("accuracy is %.3f, expected more than 0.2 and than the majority class's %.3f", accuracy, baseline)
			}
		})
	}
}

// computeMajorityFraction returns the fraction of the most frequent class among all clients' test examples.
func computeMajorityFraction(d *data.Dataset) float64 {
	counts, total := make([]int, d.Classes), 0
	x, y := make([]float32, d.Width()), make([]float32, 1)
	for i := range d.Clients.Len() {
		set := d.Clients.Client(i).Split(data.Test)
		for row := range set.Len() {
			set.Read([]int{row}, x, y)
			counts[int(y[0])]++
		}
		total += set.Len()
	}
	return float64(slices.Max(counts)) / float64(total)
}

func TestExampleFilesAreValid(t *testing.T) {
	for _, file := range glob(t, "examples/*.yaml") {
		if _, err := starling.Load(file); err != nil {
			t.Error(err)
		}
	}
}

// The real images are a download, so random ones replace them.
func TestFashionMNISTExampleRuns(t *testing.T) {
	dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	writeIDX := func(name string, values int, shape ...uint32) {
		file, _ := binary.Append([]byte{0, 0, 8, byte(len(shape))}, binary.BigEndian, shape)
		size := uint32(1)
		for _, n := range shape {
			size *= n
		}
		for range size {
			file = append(file, byte(r.IntN(values)))
		}
		requireNoError(t, os.WriteFile(filepath.Join(dir, name), file, 0o666))
	}
	for prefix, n := range map[string]uint32{"train": 300, "t10k": 60} {
		writeIDX(prefix+"-images-idx3-ubyte", 256, n, 28, 28)
		writeIDX(prefix+"-labels-idx1-ubyte", 10, n)
	}
	e, err := starling.Load("examples/fashion-mnist.yaml", "data.name=null", "data.path="+dir, "rounds=1")
	requireNoError(t, err)
	s, err := e.Run(t.Context(), t.TempDir(), starling.Options{})
	requireNoError(t, err)
	if s.Train.Clients != 20 || s.TrainExamples != 300 || s.Central == nil {
		t.Errorf("%d clients trained on %d examples, with central metrics %v", s.Train.Clients, s.TrainExamples, s.Central)
	}
}
