package bridge

import (
	"cmp"
	"runtime"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/internal/traced"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() {
	nn.Models.Register("torch", torchModel{}, "A module that PyTorch computes, for the Python package.")
	fl.Trainers.Register("python", pythonTrainer{}, "A function that was passed to the Python package.")
}

// A torchModel is an [external.Model] that Python's worker processes compute.
type torchModel struct {
	traced.Model
	Evaluator string `doc:"A hash of the code of eval.evaluator."`
}

func (torchModel) Unlisted() {}

func (m torchModel) Preload() nn.Model {
	m.Model = m.Model.Preload().(traced.Model)
	return m
}

func (m torchModel) Migrate(func(string) bool) nn.Model { return m }

func (m torchModel) Build(t nn.Task) (nn.Network, error) {
	if s := activeSession.Load(); s == nil || s.torch == nil {
		return nn.Network{}, option.Errorf("name", "only PyTorch can compute this module, and a run directory holds no code; "+
			"in Python, load model.safetensors into the module, or call starling.run with the same arguments and resume=True")
	}
	return m.BuildOpaque(t)
}

func (m torchModel) HasEvaluator() bool { return m.Evaluator != "" }

func (torchModel) Run(job *external.Job) external.Result {
	return activeSession.Load().runTorchJob(job)
}

// A pythonTrainer is an [fl.Trainer] that calls a Python function in a worker process.
type pythonTrainer struct {
	Function string `required:"" doc:"The key under which Python was given the function."`
	Source   string `doc:"A hash of its code."`
}

func (pythonTrainer) Unlisted() {}

func (t pythonTrainer) Fit(c *fl.Client, w nn.Weights) fl.Stats {
	if s := activeSession.Load(); s == nil || s.torch == nil {
		panic(option.Errorf("train.trainer", "python is not a trainer's name; pass a function to the Python package"))
	}
	return c.RunExternal(external.Request{Kind: external.Fit, Weights: w, Trainer: t.Function})
}

// selectTorch makes the first blob the model, and returns the number of worker processes that Python must start.
func (s *session) selectTorch(r request) packet {
	arguments := decodeBody[struct {
		Workers           int   `json:"workers"`
		MaxDefaultWorkers int   `json:"max_default_workers"`
		FileLength        int64 `json:"file_length"`
	}](r.packet)
	workerCount := cmp.Or(arguments.Workers, min(runtime.GOMAXPROCS(0), arguments.MaxDefaultWorkers))
	s.programs, s.torch = map[string][]byte{"model": r.blobs[0]}, newTorchPool(s.sharedFile, arguments.FileLength, workerCount)
	return newPacket("", workerCount, nil)
}

// checkTorchDevice rejects the options of the native engine's GPU path.
func checkTorchDevice(device fl.Device) error {
	if cuda, _ := device.(fl.CUDA); cuda.Memory != 0 {
		return option.Errorf("device.memory", "has no effect on the torch backend; remove it, and lower workers to use less memory")
	}
	return nil
}
