package starling_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster/clustertest"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/gpu/xla/xlatest"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
	"github.com/starling/starling/optim"
)

// unevenExperiment has clients of different sizes, most of whose last batches are short.
const unevenExperiment = `
rounds: 2
data: {format: leaf, path: testdata/golden/_data/vectors}
model: {name: mlp, hidden: [9]}
train: {epochs: 2, batch_size: 4, optimizer: {name: sgd, lr: 0.05}}
`

func newDataOverride(format, name string) string {
	return fmt.Sprintf("data={format: %s, path: testdata/golden/_data/%s}", format, name)
}

const (
	shapes       = "data={name: shapes, clients: 2, size: 8, examples: 10}"
	labeledTexts = "data={path: pretrained/testdata/texts.jsonl, client: site, text: text, label: label, test_fraction: 0.3}"
)

// gpuCases are overrides of that experiment.
var gpuCases = map[string][]string{
	"mlp":      nil,
	"linear":   {"model={name: linear}"},
	"cnn":      {newDataOverride("npz", "images"), "model={name: cnn, channels: [2, 3], kernel: 3, hidden: 7}"},
	"resnet18": {newDataOverride("npz", "colour-images"), "model={name: resnet18, width: 2}", "rounds=1", "train={batch_size: 12, shuffle: false, optimizer: {name: sgd, lr: 0.03}}"},
	"lstm":     {newDataOverride("npz", "tokens"), "model={name: lstm, embed: 4, hidden: 6}"},
	"layers":   {newDataOverride("npz", "tokens"), "model={name: layers, layers: [{embedding: 4}, {gru: 5}, last-step, layer-norm, {dropout: 0.3}, linear]}"},
	"vit":      {newDataOverride("npz", "images"), "model={name: vit, patch: 2, hidden: 8, layers: 2, heads: 2, dropout: 0.1, attention_dropout: 0.1}"},
	"unet":     {shapes, "model={name: unet, channels: [2, 4]}"},
	"onnx":     {"model={onnx: exported.onnx}"},

	"pretrained": {
		"data={path: pretrained/testdata/texts.jsonl, client: site, prompt: text, response: answer, max_length: 24, test_fraction: 0.3}",
		"model={pretrained: pretrained/testdata/llama/base, lora: {rank: 2, targets: [q_proj, v_proj]}}",
	},
	"padded classifier": {labeledTexts, "train.batch_size=3", "model={pretrained: pretrained/testdata/roberta/base, lora: {rank: 2}}"},
	"padded, causal":    {labeledTexts, "train.batch_size=2", "model={pretrained: pretrained/testdata/gpt2-classifier/base}", "train.optimizer.lr=0.01"},
	"unequal models":    {"algorithm=heterofl", "models={full: {share: 0.5}, half: {share: 0.5, width: 0.5}}"},

	"cross-entropy": {"train.class_weights=balanced", "train.clip_norm=0.5"},
	"bce":           {newDataOverride("npz", "binary"), "train.loss=bce"},
	"hinge":         {newDataOverride("leaf", "signed"), "train.loss=hinge"},
	"mse":           {newDataOverride("npz", "regression"), "train.loss=mse"},
	"l1":            {newDataOverride("npz", "regression"), "train.loss=l1"},
	"huber":         {newDataOverride("npz", "regression"), "train.loss=huber"},
	"focal":         {"train.loss=focal"},
	"cox":           {"data={path: examples/survival.csv, client: site, targets: [months, died]}", "train.loss=cox", "train.batch_size=32", "eval.metrics=[concordance]"},

	"dice":               {shapes, "model={name: unet, channels: [2]}", "train.loss=dice", "eval.metrics=[dice, iou]"},
	"dice-cross-entropy": {shapes, "model={name: unet, channels: [2]}", "train.loss=dice-cross-entropy"},

	"sgd":     {"train.optimizer={name: sgd, lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 0.01}"},
	"adagrad": {"train.optimizer={name: adagrad, eps: 1e-4}"},
	"adam":    {"train.optimizer={name: adam, eps: 1e-4}"},
	"adamw":   {"train.optimizer={name: adamw, eps: 1e-4}"},

	"apfl":       {"algorithm=apfl"},
	"gpfl":       {"algorithm=gpfl"},
	"scaffold":   {"algorithm=scaffold"},
	"per-fedavg": {"algorithm=per-fedavg"},

	"full batch":          {"train.batch_size=0"},
	"overrides":           {"train.clients={c0: {lr: 0.01, epochs: 1}, c1: {batch_size: 3}}"},
	"metrics":             {"eval={train: true, gradients: true, fine_tune: 1, metrics: [f1]}"},
	"augmented":           {newDataOverride("npz", "images"), "data.crop=[8, 8]", "data.crop_padding=1", "data.flip=true"},
	"shifted images":      {newDataOverride("npz", "images"), "data.crop_padding=2", "data.flip=true"},
	"shifted masks":       {shapes, "model={name: unet, channels: [2]}", "data.crop_padding=2", "data.flip=true"},
	"long loops":          {"train={steps: 1100, batch_size: 2, optimizer: {name: sgd, lr: 0.001, momentum: 0.5}}", "rounds=1"},
	"many client batches": {newDataOverride("leaf", "crowd"), "model.hidden=[2000]", "train.optimizer.lr=0.005"},
	"stages":              {"attack={name: label-flip, fraction: 0.3}", "compression=sign", "aggregator=median"},
	"secure aggregation":  {"secure_aggregation={bits: 32}"},
	"async":               {"clock.async={name: fedbuff, buffer: 2}", "rounds=3"},
	"privacy":             {"model.classes=4", "privacy={clip: 0.1, noise_multiplier: 0.5, reproducible: true}", "sampling={scheme: poisson, rate: 0.5}", "rounds=3"},
	"changes":             {"train.schedule=cosine", "attack={name: label-flip, fraction: 0.5, from: 2}", "rounds=3"},
	"one NaN": {
		newDataOverride("npz", "images"), "model={name: cnn, channels: [2, 3], kernel: 3, hidden: 7}",
		"attack={name: sign-flip, clients: [c0]}", "train.clients={c0: {lr: 1e30}}",
	},
}

func loadUneven(t *testing.T, overrides ...string) *starling.Experiment {
	t.Helper()
	e, err := starling.Parse("uneven.yaml", []byte(unevenExperiment), overrides...)
	requireNoError(t, err)
	return e
}

func TestGPUCasesCoverTheRegistries(t *testing.T) {
	for _, names := range [][]string{nn.Models.Names(), nn.Losses.Names(), optim.Optimizers.Names()} {
		for _, name := range names {
			if _, covered := gpuCases[name]; !covered && name != "traced" { // which only Python writes, from the same operations
				t.Errorf("%s has no case", name)
			}
		}
	}
}

func TestGPUMatchesCPU(t *testing.T) {
	xlatest.Install(t)
	network := filepath.Join(t.TempDir(), "exported.onnx")
	dir := t.TempDir()
	_, err := loadUneven(t).Run(t.Context(), dir, starling.Options{})
	requireNoError(t, err)
	requireNoError(t, starling.Export(t.Context(), dir, starling.Pick{}, network, starling.Options{}))

	for name, overrides := range gpuCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cuda := fl.CUDA{Memory: 1024}
			switch name {
			case "onnx":
				overrides = []string{strings.Replace(overrides[0], "exported.onnx", network, 1)}
			case "many client batches":
				cuda.Memory = 1
			}
			var files [2]string
			var decoded [2]any
			for i, device := range []fl.Device{cuda, fl.CPU{}} {
				e := loadUneven(t, overrides...)
				e.Device = device
				sim, err := e.Open(t.Context(), starling.Options{})
				requireNoError(t, err)
				defer sim.Close()
				results, err := sim.Run(t.Context())
				requireNoError(t, err)
				text, err := json.Marshal(results)
				requireNoError(t, errors.Join(err, json.Unmarshal(text, &decoded[i])))
				personalized, _ := sim.Personal(t.Context(), "c1") // empty if it has none
				files[i] = filepath.Join(t.TempDir(), "model.safetensors")
				requireNoError(t, weightfile.Save(files[i], nn.Join(sim.Shared(), personalized.Rename("", "personalized."))))
			}
			assertWeightsClose(t, files[0], files[1])
			assertJSONClose(t, "results", decoded[0], decoded[1])
		})
	}
}

func TestGPURunOpensWithoutOne(t *testing.T) {
	dir, o := t.TempDir(), starling.Options{}
	xlatest.Install(t)
	_, err := loadUneven(t, "device=cuda", "algorithm=apfl").Run(t.Context(), dir, o)
	requireNoError(t, err)

	xlatest.Replace(t)
	for _, pick := range []starling.Pick{{}, {Client: "c1"}} {
		requireNoError(t, starling.Export(t.Context(), dir, pick, filepath.Join(t.TempDir(), "model.onnx"), o))
	}
	_, err = starling.Resume(t.Context(), dir, 3, o)
	if _, input := errors.AsType[*starling.InputError](err); !input || !errors.Is(err, xlatest.ErrNoGPU) {
		t.Fatalf("resuming gives %v, expected a rejection", err)
	}

	config := strings.Replace(readFile(t, dir, "config.yaml"), "device:\n  name: cuda\n  precision: float32", "device: cpu", 1)
	requireNoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	summary, err := starling.Resume(t.Context(), dir, 3, o)
	requireNoError(t, err)
	if len(summary.Earlier) != 1 || !strings.Contains(summary.Earlier[0].Kernels, "JAX") || strings.Contains(summary.Kernels, "JAX") {
		t.Errorf("the run was made by %v and then %v", summary.Earlier, summary.BuildInfo)
	}
}

// The rejection needs no GPU, and leaves no directory.
func TestGPUOnAClusterIsRejected(t *testing.T) {
	o, e := starling.Options{Cluster: clustertest.Start(t, 0)}, loadUneven(t, "device=cuda")
	dir := filepath.Join(t.TempDir(), "run")
	_, opening := e.Open(t.Context(), o)
	_, running := e.Run(t.Context(), dir, o)
	for _, err := range []error{opening, running} {
		if _, input := errors.AsType[*starling.InputError](err); !input || !strings.Contains(err.Error(), "use device: cpu, or leave out the cluster") {
			t.Errorf("got %v, expected a rejection", err)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the run directory exists")
	}
}

func TestGPUAugmentsResidentImages(t *testing.T) {
	device := xlatest.InstallRecorder(t)
	_, err := loadUneven(t, append(gpuCases["shifted images"], "device=cuda", "rounds=1")...).Run(t.Context(), t.TempDir(), starling.Options{})
	if requireNoError(t, err); !strings.Contains(device.Text.String(), "x4x3xi32>") {
		t.Error("no program takes a window for each of a batch's 4 images")
	}
}

// A vectorCounter counts the uploads of vectors, which is the shape of weights that all clients share.
type vectorCounter struct {
	xla.Client
	uploadCount int
}

func (c *vectorCounter) Floats(values []float32, dims ...int) (xla.Buffer, error) {
	if len(dims) == 1 && len(values) > 4 { // the 4 rotary frequencies are not weights
		c.uploadCount++
	}
	return c.Client.Floats(values, dims...)
}

func TestGPUKeepsAdapters(t *testing.T) {
	device := &vectorCounter{Client: xlatest.Client(t)}
	xlatest.Replace(t, device)
	sim, err := loadUneven(t, append(gpuCases["pretrained"], "device=cuda", "eval.every=1")...).Open(t.Context(), starling.Options{})
	requireNoError(t, err)
	defer sim.Close()
	for _, expectsUploads := range []bool{true, false} {
		device.uploadCount = 0
		result, err := sim.Next(t.Context())
		if requireNoError(t, err); (device.uploadCount > 0) != expectsUploads {
			t.Errorf("round %d uploads %d vectors; only round 1 should upload any", result.Round, device.uploadCount)
		}
	}
}

func TestGPUSkipsPadding(t *testing.T) {
	path := filepath.Join(t.TempDir(), "texts.csv")
	short, long := "short,clients train,0\nshort,all data,1\n", "long,"+strings.Repeat("the model ", 20)+",0\n"
	requireNoError(t, os.WriteFile(path, []byte("site,text,label\n"+strings.Repeat(short, 4)+strings.Repeat(long, 8)), 0o600))
	paddedMatMul := regexp.MustCompile(`dot_general.*-> tensor<1x69x`) // a batch of 3 texts, each of 23 tokens
	for client, expected := range map[string]bool{"short": false, "long": true} {
		recorder := xlatest.InstallRecorder(t)
		sim, err := loadUneven(t, "data={path: "+path+", client: site, text: text, label: label, max_length: 23}", "device=cuda",
			"model={pretrained: pretrained/testdata/roberta/base, lora: {rank: 2}}", "train.batch_size=3",
			"sampling={scheme: fixed, cohorts: [["+client+"]]}", "eval.every=0").Open(t.Context(), starling.Options{})
		requireNoError(t, err)
		_, err = sim.Next(t.Context())
		requireNoError(t, errors.Join(err, sim.Close()))
		if actual := paddedMatMul.MatchString(recorder.Text.String()); actual != expected {
			t.Errorf("for the %s texts, a matmul has a row for every position: %v, expected %v", client, actual, expected)
		}
	}
}
