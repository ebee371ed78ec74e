package pretrained_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster/clustertest"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	contents, err := os.ReadFile(filepath.Join(path...))
	requireNoError(t, err)
	return string(contents)
}

func loadCase(t *testing.T, name string, overrides ...string) *starling.Experiment {
	t.Helper()
	e, err := starling.Load(filepath.Join("testdata", name, "experiment.yaml"), overrides...)
	requireNoError(t, err)
	return e
}

func openCase(t *testing.T, name string, overrides ...string) *fl.Sim {
	t.Helper()
	sim, err := loadCase(t, name, overrides...).Open(t.Context(), starling.Options{})
	requireNoError(t, err)
	t.Cleanup(func() { _ = sim.Close() })
	return sim
}

func runCase(t *testing.T, o starling.Options, name string, overrides ...string) (runDirectory string) {
	t.Helper()
	runDirectory = filepath.Join(t.TempDir(), "run")
	_, err := loadCase(t, name, overrides...).Run(t.Context(), runDirectory, o)
	requireNoError(t, err)
	return runDirectory
}

// computeLogits returns the global model's first logits for each label, as the fixtures store them.
func computeLogits(t *testing.T, sim *fl.Sim) (logits []float32) {
	t.Helper()
	const maxLogitCount = 6
	clients := sim.Config().Data.Clients
	p, err := sim.Predict(t.Context(), sim.Shared(), data.Concat(clients.Client(0).Train, clients.Client(1).Train))
	requireNoError(t, err)
	for i, label := range p.Labels {
		if label != data.IgnoredLabel {
			logits = append(logits, p.Outputs[i*p.Width:][:min(p.Width, maxLogitCount)]...)
		}
	}
	return logits
}

func computeDistance(t *testing.T, a, b []float32) float64 {
	t.Helper()
	if len(a) != len(b) {
		t.Fatalf("there are %d logits; expected %d", len(a), len(b))
	}
	sum := 0.0
	for i := range a {
		sum += math.Pow(float64(a[i]-b[i]), 2)
	}
	return math.Sqrt(sum)
}

// TestTrainingMatchesTransformersAndPEFT trains, exports, and compares the logits of the exported model, loaded again.
func TestTrainingMatchesTransformersAndPEFT(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*/logits.safetensors")
	if len(paths) == 0 {
		t.Fatal("there are no cases")
	}
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path))
		for mode, key := range map[string]string{"full": "model.pretrained=", "lora": "model.adapter="} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				source := filepath.Join("testdata", name, map[string]string{"full": "base", "lora": "adapter"}[mode])
				run, export := runCase(t, starling.Options{}, name, key+source), filepath.Join(t.TempDir(), "export")
				requireNoError(t, starling.Export(t.Context(), run, starling.Pick{}, export, starling.Options{}))

				expected, err := weightfile.Load(path)
				requireNoError(t, err)
				initial, final := expected.Tensor(mode+".initial").Data, expected.Tensor(mode+".final").Data
				relativeError := computeDistance(t, computeLogits(t, openCase(t, name, key+export)), final) / computeDistance(t, initial, final)
				if !(relativeError < 0.002) {
					t.Errorf("the error is %.2g of the change in the logits; expected below 0.002", relativeError)
				}
				if _, err := os.Stat(filepath.Join("testdata", name, "generated.json")); err == nil {
					checkGeneration(t, run, name, mode)
				}
			})
		}
	}
}

func checkGeneration(t *testing.T, run, name, mode string) {
	var expected map[string][]string
	requireNoError(t, json.Unmarshal([]byte(readFile(t, "testdata", name, "generated.json")), &expected))
	var out bytes.Buffer
	requireNoError(t, starling.Generate(t.Context(), run, starling.Pick{}, "testdata/texts.jsonl", 40, &out, starling.Options{}))
	rows, err := csv.NewReader(&out).ReadAll()
	requireNoError(t, err)
	if !slices.EqualFunc(rows[1:], expected[mode], func(row []string, text string) bool { return row[1] == text }) {
		t.Errorf("generated %q; expected %q", rows[1:], expected[mode])
	}
}

func TestANewAdapterStartsAtTheBaseAndIsAllThatARunHolds(t *testing.T) {
	const lora = "model.lora={rank: 2, alpha: 6, targets: [q_lin], dropout: 0.1}"
	sim := openCase(t, "distilbert", lora)
	expected, err := weightfile.Load("testdata/distilbert/logits.safetensors")
	requireNoError(t, err)
	if distance := computeDistance(t, computeLogits(t, sim), expected.Tensor("full.initial").Data); !(distance < 1e-4) {
		t.Errorf("the initial logits are %v from the base's", distance)
	}
	adapters := sim.Network().Adapters
	if len(adapters) != 2 || adapters[1] != (nn.Adapter{Layer: "distilbert.transformer.layer.1.attention.q_lin", Scale: 3}) {
		t.Errorf("the adapters are %v", adapters)
	}
	const name = "distilbert.embeddings.word_embeddings.weight"
	if other := openCase(t, "distilbert", lora); &other.Network().Base.Tensor(name).Data[0] != &sim.Network().Base.Tensor(name).Data[0] {
		t.Error("two simulations have separate copies of the base")
	}

	run := runCase(t, starling.Options{}, "distilbert", lora)
	saved, err := weightfile.Load(filepath.Join(run, "model.safetensors"))
	requireNoError(t, err)
	const adapterCount, headCount = 2 * (2*8 + 8*2), 8*8 + 8 + 3*8 + 3
	if saved.Len() != adapterCount+headCount {
		t.Errorf("the run saved %v; expected only the adapters and the head", saved)
	}
	var summary struct {
		Traffic struct {
			BytesUp int `json:"bytes_up"`
		}
	}
	requireNoError(t, json.Unmarshal([]byte(readFile(t, run, "summary.json")), &summary))
	if payload := 2 * 2 * 4 * saved.Len(); summary.Traffic.BytesUp < payload || summary.Traffic.BytesUp > 2*payload {
		t.Errorf("bytes_up is %d; expected about %d", summary.Traffic.BytesUp, payload)
	}
}

func TestDropoutAppliesOnlyInTraining(t *testing.T) {
	base := "model.pretrained=" + copyDirectory(t, "testdata/bert/base", "config.json", `"hidden_dropout_prob": 0`, `"hidden_dropout_prob": 0.5`)
	if !slices.Equal(computeLogits(t, openCase(t, "bert", base)), computeLogits(t, openCase(t, "bert"))) {
		t.Error("dropout changes the evaluation")
	}
	if readFile(t, runCase(t, starling.Options{}, "bert", base), "model.safetensors") == readFile(t, runCase(t, starling.Options{}, "bert"), "model.safetensors") {
		t.Error("dropout does not change the training")
	}
}

func TestAClassifierGetsANewHeadForOtherClasses(t *testing.T) {
	var warnings string
	o := starling.Options{Note: func(text string) { warnings += text }}
	run := runCase(t, o, "roberta", "model.classes=5", "model.lora={}", "algorithm=fedper")
	if !strings.Contains(warnings, "classifier.out_proj of 5 outputs") {
		t.Errorf("the warnings are %q", warnings)
	}
	// The text is longer than any in training, and the label is absent.
	path := filepath.Join(t.TempDir(), "new.csv")
	requireNoError(t, os.WriteFile(path, []byte("text\ntrain\n"+strings.Repeat("the data ", 30)+"\n"), 0o600))
	var out bytes.Buffer
	requireNoError(t, starling.Predict(t.Context(), run, starling.Pick{Client: "b"}, path, &out, o))
	if rows, err := csv.NewReader(&out).ReadAll(); err != nil || len(rows) != 3 || len(rows[2]) != 2+5 {
		t.Errorf("the predictions are %q, with the error %v", rows, err)
	}
}

func TestAHubModelIsPinnedResumedAndSentToWorkers(t *testing.T) {
	const commit = "0123456789012345678901234567890123456789"
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	requireNoError(t, os.CopyFS(filepath.Join(cache, "models--a--b/snapshots", commit), os.DirFS("testdata/llama/base")))
	reference := filepath.Join(cache, "models--a--b/refs/main")
	requireNoError(t, os.MkdirAll(filepath.Dir(reference), 0o700))
	requireNoError(t, os.WriteFile(reference, []byte(commit), 0o600))
	overrides := []string{"model.pretrained=a/b", "model.lora={dropout: 0.2}", "data.test_fraction=0.3"}
	expected := runCase(t, starling.Options{}, "llama", overrides...)
	if !strings.Contains(readFile(t, expected, "metrics.jsonl"), "perplexity") {
		t.Error("a language model reports no perplexity")
	}

	run := runCase(t, starling.Options{}, "llama", append(overrides, "rounds=1")...)
	requireNoError(t, os.WriteFile(reference, []byte(strings.Repeat("f", 40)), 0o600))
	_, err := starling.Resume(t.Context(), run, 2, starling.Options{Cluster: clustertest.Start(t, 1)})
	requireNoError(t, err)
	if readFile(t, run, "model.safetensors") != readFile(t, expected, "model.safetensors") {
		t.Error("the run that was resumed on a cluster has other weights")
	}
}

func TestResumeRejectsAChangedBase(t *testing.T) {
	base := copyDirectory(t, "testdata/gpt2/base")
	run := runCase(t, starling.Options{}, "gpt2", "model.pretrained="+base, "model.lora={}")
	weights := []byte(readFile(t, base, "model.safetensors"))
	weights[len(weights)-4]++
	requireNoError(t, os.WriteFile(filepath.Join(base, "model.safetensors"), weights, 0o600))
	_, err := starling.Resume(t.Context(), run, 3, starling.Options{})
	requireInputError(t, err, "has changed since the run began")
	requireInputError(t, starling.Export(t.Context(), run, starling.Pick{}, filepath.Join(t.TempDir(), "export"), starling.Options{}), "has changed")
	requireInputError(t, starling.Export(t.Context(), run, starling.Pick{}, base, starling.Options{}), "not an empty directory")
	requireInputError(t, starling.Export(t.Context(), run, starling.Pick{}, filepath.Join(base, "model.safetensors"), starling.Options{}), "still needs it")
}
