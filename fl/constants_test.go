package fl_test

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/compress"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/fleet"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// configureWidth returns a run whose model trains 5·7 + 7 + 7·3 + 3 weights above a frozen base of the given width.
func configureWidth(method fl.Method, width int) fl.Config {
	config := fltest.Config(method)
	config.Model = fl.Model{Net: nn.MLP{Hidden: []int{width, 5, 7}}, Frozen: []string{"encoder.fc1", "encoder.fc2"}}
	return config
}

func measureDirectory(directory string) (byteCount int64) {
	_ = fs.WalkDir(os.DirFS(directory), ".", func(_ string, entry fs.DirEntry, _ error) error {
		byteCount += must(entry.Info()).Size()
		return nil
	})
	return byteCount
}

func TestFrozenTensorsCostNothing(t *testing.T) {
	const trainedBytes, clientCount, width = 4 * 66, 6, 2000
	devices := fleet.Config{Speed: &fleet.Distribution{All: 100}, Bandwidth: &fleet.Distribution{All: 1000}}
	for name, change := range map[string]func(*fl.Config){
		"fedavg":   func(c *fl.Config) { c.KeepLocal = true },
		"ditto":    func(c *fl.Config) { c.Algorithm = algo.Ditto{} },
		"scaffold": func(c *fl.Config) { c.Algorithm = algo.Scaffold{} },
		"fedper":   func(c *fl.Config) { c.Algorithm = algo.FedPer{} },
		"gpfl":     func(c *fl.Config) { c.Algorithm = algo.GPFL{} },
		"fedbuff":  func(c *fl.Config) { c.Clock.Async = fl.FedBuff{Buffer: 2} },
		"sign":     func(c *fl.Config) { c.Stages = []fl.Stage{compress.Config{Method: compress.Sign{}}} },
	} {
		run := func(width int) (fl.Result, int64) {
			config := configureWidth(algo.FedAvg{}, width)
			config.Rounds, config.Sampling, config.Clock = 2, fl.Sampling{}, &fl.Clock{Config: devices}
			change(&config)
			sim, result := runToCompletion(t, config)
			directory := t.TempDir()
			if err := sim.Checkpoint(directory, nil); err != nil {
				t.Fatal(err)
			}
			if actual := sim.Shared().Tensors()[0]; actual.Name != "encoder.fc1.weight" || actual.Shape[0] != width {
				t.Errorf("%s: the global model starts with %s%v", name, actual.Name, actual.Shape)
			}
			return result, measureDirectory(directory)
		}
		narrow, narrowBytes := run(2)
		wide, wideBytes := run(width)
		if wide.Traffic != narrow.Traffic || *wide.Clock != *narrow.Clock || wideBytes > narrowBytes+width {
			t.Errorf("%s: the frozen width changes the cost from %+v, %+v and %d checkpoint bytes to %+v, %+v and %d",
				name, narrow.Traffic, *narrow.Clock, narrowBytes, wide.Traffic, *wide.Clock, wideBytes)
		}
		if expected := int64(2 * clientCount * trainedBytes); name == "fedavg" && wide.Traffic.Down != expected {
			t.Errorf("%d bytes went down, expected %d", wide.Traffic.Down, expected)
		}
	}
}

func TestFrozenModelConforms(t *testing.T) {
	if err := fltest.Check(t.Context(), configureWidth(algo.Ditto{}, 4)); err != nil {
		t.Error(err)
	}
}

func TestConstantsCannotChange(t *testing.T) {
	config, directory := configureWidth(algo.FedAvg{}, 4), t.TempDir()
	sim := openSim(t, config)
	if err := sim.Checkpoint(directory, nil); err != nil {
		t.Fatal(err)
	}
	changed := sim.Shared()
	if err := sim.SetShared(changed); err != nil {
		t.Errorf("SetShared rejects the unchanged model: %v", err)
	}
	changed.Tensor("encoder.fc2.bias").Data[0]++
	if err := sim.SetShared(changed); err == nil || !strings.Contains(err.Error(), "encoder.fc2.bias is frozen") {
		t.Errorf("SetShared returned %v", err)
	}
	config.Model.Start = changed
	if _, err := openSim(t, config).Restore(directory); err == nil || !strings.Contains(err.Error(), "frozen tensors have changed") {
		t.Errorf("Restore returned %v", err)
	}
}

func TestDeclaredBufferIsConstant(t *testing.T) {
	config := newBiasConfig([]float64{8})
	config.Model.Start, config.Model.Net = nn.Weights{}, nn.Network{
		Encoder: func(p nn.Params, x graph.Value) graph.Value {
			return x.Add(p.Declare("offset", nn.Frozen, nn.Init{Mean: 2}, 1))
		},
		Head: func(p nn.Params, z graph.Value) graph.Value { return z.Add(p.Tensor("head.bias", nn.Init{}, 1)) },
	}
	sim, result := runToCompletion(t, config)
	assertClose(t, "the bias", bias(sim.Shared()), 3)
	if result.Traffic.Down != 4 || sim.Shared().Tensor("offset").Data[0] != 2 {
		t.Errorf("%d bytes went down, expected 4; the model is %v", result.Traffic.Down, sim.Shared())
	}
}
