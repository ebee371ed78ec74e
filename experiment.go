package starling

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/attack"
	"github.com/starling/starling/compress"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fleet/tracefile"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/executor/batched"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
	"github.com/starling/starling/onnx"
	"github.com/starling/starling/option"
	"github.com/starling/starling/privacy"
)

// An Experiment is the content of an experiment file.
type Experiment struct {
	Data data.Config `doc:"The dataset, and its partition over the clients."`
	fl.Config
	Privacy           *privacy.Config       `doc:"Differential privacy for each client or each example."`
	Attack            *attack.Config        `doc:"Makes some clients malicious (Byzantine)."`
	Compression       *compress.Config      `doc:"Compresses the clients' updates."`
	SecureAggregation *fl.SecureAggregation `doc:"Simulates secure aggregation: the server gets only the sum of the quantized updates."`
	OwnStages         []fl.Stage            `yaml:"stages" doc:"Stages that your program has registered."`
	Checkpoint        Checkpoint            `doc:"When all state is saved, besides at the start, at the end and on an interrupt."`

	name string           // of its file, without the extension
	doc  *option.Document // nil if it was built in Go
}

// Validate fixes the rounds that a privacy budget is spread over, so that a run which is later extended keeps them.
func (e *Experiment) Validate() error {
	if p := e.Privacy; p != nil && p.Epsilon > 0 && p.Rounds == 0 {
		p.Rounds = max(e.Rounds, 1)
	}
	if file, ok := e.Model.Net.(onnx.Model); ok && file.Reinitialize && e.Model.Init != "" && e.Model.InitPart == nil {
		return option.Errorf("model.reinitialize", "has no effect, because model.init gives every tensor; remove one, or set model.init_part")
	}
	if e.Data.PredictsTokens() && e.Eval.Metrics == nil {
		e.Eval.Metrics = []metric.Metric{metric.Perplexity{}}
	}
	return cmp.Or(e.checkNamedModels(), e.Config.Validate())
}

// FillDefaults sets the keys whose defaults depend on d, the experiment's data, as a run's config.yaml has them.
func (e *Experiment) FillDefaults(d *data.Dataset) {
	e.Data = e.Data.Complete(d)
	if e.Privacy != nil && e.Privacy.Delta == 0 {
		e.Privacy = new(*e.Privacy)
		e.Privacy.Delta = e.Privacy.ComputeDefaultDelta(d)
	}
}

// listStages returns the sections that are an [fl.Stage], with any that were added in Go.
func (e *Experiment) listStages() []fl.Stage {
	stages := slices.Concat(e.Stages, e.OwnStages)
	if e.Privacy != nil {
		stages = append(stages, e.Privacy)
	}
	if e.Attack != nil {
		stages = append(stages, e.Attack)
	}
	if e.Compression != nil {
		stages = append(stages, e.Compression)
	}
	if e.SecureAggregation != nil {
		stages = append(stages, e.SecureAggregation)
	}
	return stages
}

// Checkpoint is the checkpoint section of an [Experiment].
type Checkpoint struct {
	Every   *int    `range:"[0,inf)" doc:"Rounds between two checkpoints; 0 disables intermediate ones. By default they are time-based."`
	Seconds float64 `range:"(0,inf)" doc:"Minimum time between two checkpoints; 5 unless every is given. It grows so that saving takes at most 2% of a run."`
}

// Validate checks that the options are compatible.
func (c *Checkpoint) Validate() error {
	switch {
	case c.Every == nil:
		c.Seconds = cmp.Or(c.Seconds, 5)
	case c.Seconds > 0:
		return option.Errorf("seconds", "every is given too; give one of them, and remove the other or set it to null")
	}
	return nil
}

// Load reads an experiment file. Each override has the form train.optimizer.lr=0.1. An error is an [*InputError].
func Load(path string, overrides ...string) (*Experiment, error) {
	doc, err := rundir.ReadExperiment(path)
	if err != nil {
		return nil, &InputError{err}
	}
	return Decode(path, doc, overrides...)
}

// Parse is [Load] for a file that is already in memory.
func Parse(path string, src []byte, overrides ...string) (*Experiment, error) {
	doc, err := option.Parse(path, src)
	if err != nil {
		return nil, &InputError{err}
	}
	return Decode(path, doc, overrides...)
}

//go:embed examples/demo.yaml
var demo []byte

// Demo returns a small experiment that needs no files.
func Demo(overrides ...string) (*Experiment, error) { return Parse("demo", demo, overrides...) }

// Decode is [Load] for a file that is already parsed. It keeps doc, and applies the overrides to it.
func Decode(path string, doc *option.Document, overrides ...string) (*Experiment, error) {
	for _, assignment := range overrides {
		if err := doc.Set(assignment); err != nil {
			return nil, &InputError{err}
		}
	}
	if doc.Has("sweep") {
		return nil, &InputError{doc.Locate(option.Errorf("sweep", "describes many runs; use starling sweep, or --set sweep=null for one"))}
	}
	e := &Experiment{name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), doc: doc}
	if err := doc.Decode(e); err != nil {
		return nil, &InputError{err}
	}
	return e, nil
}

// Open loads the data and prepares the simulation, which the caller closes. An error is an [*InputError], unless
// ctx is canceled or a cluster fails.
func (e *Experiment) Open(ctx context.Context, o Options) (*fl.Sim, error) {
	complete, err := e.complete()
	if err != nil {
		return nil, err
	}
	sim, pinned, err := complete.open(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := o.Cluster.attach(ctx, pinned, sim); err != nil {
		return nil, errors.Join(err, sim.Close())
	}
	return sim, nil
}

// complete returns a copy with its defaults filled in, since e may have been built or changed in Go.
func (e *Experiment) complete() (*Experiment, error) {
	if e.Config.Data != nil {
		return nil, e.newInputError(option.Errorf("data", "an experiment loads its own data; name yours with data.Register, or pass the Config to fl.New"))
	}
	c := *e
	if err := option.Complete(&c); err != nil {
		return nil, e.newInputError(err)
	}
	return &c, nil
}

var labelKinds = map[nn.Target]data.LabelKind{nn.Classes: data.ClassLabels, nn.Binary: data.BinaryLabels, nn.Real: data.RealLabels, nn.Survival: data.SurvivalLabels}

// NewPlatform returns the file readers, and the executor for device, that [fl.New] needs for a configuration with
// Model.Init, a clock's Trace or [fl.CUDA]. An [Experiment] sets them itself.
func NewPlatform(device fl.Device) fl.Platform {
	platform := fl.Platform{ReadWeights: weightfile.Load, ReadTrace: tracefile.Read}
	if cuda, ok := device.(fl.CUDA); ok {
		_ = option.Complete(&cuda) // fl.New reports an invalid option
		platform.NewExecutor = batched.NewFactory(cuda.Memory, cuda.Precision)
	}
	return platform
}

// getEngineDevice returns the device of the native engine. With an external model, the configured one is PyTorch's.
func (e *Experiment) getEngineDevice() fl.Device {
	if _, isExternal := e.Model.Net.(external.Model); isExternal {
		return fl.CPU{}
	}
	return e.Device
}

// checkDevice rejects a GPU that this process lacks, or that would have to share a run with a cluster's workers.
func (e *Experiment) checkDevice(cluster *Cluster) error {
	if _, isCUDA := e.getEngineDevice().(fl.CUDA); !isCUDA {
		return nil
	}
	if cluster != nil {
		return option.Errorf("device", "a cluster's workers use GPUs only for the whole trials of a sweep; use device: cpu, or leave out the cluster")
	}
	_, err := xla.Devices.CountDevices()
	return option.Under("device", err)
}

// buildConfig returns the configuration of e's simulation, without its dataset.
func (e *Experiment) buildConfig(workerCount int) fl.Config {
	config := e.Config
	config.Workers, config.Stages, config.Platform = cmp.Or(workerCount, config.Workers), e.listStages(), NewPlatform(e.getEngineDevice())
	return config
}

// open returns the simulation, and the result of [Experiment.pinModel].
func (e *Experiment) open(ctx context.Context, o Options) (sim *fl.Sim, pinned *Experiment, err error) {
	if _, err := fl.Kernels(); err != nil { // before the data, which can take long
		return nil, nil, &InputError{err}
	}
	if err := e.checkDevice(o.Cluster); err != nil {
		return nil, nil, e.newInputError(err)
	}
	if pinned, err = e.pinModel(ctx, o); err != nil {
		return nil, nil, err
	}
	e = pinned.preloadModels()
	d, err := e.loadData(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	config := e.buildConfig(o.Workers)
	config.Data = d
	if sim, err = fl.New(config); err != nil {
		return nil, nil, e.newInputError(err)
	}
	if err := checkTokenLabels(ctx, sim); err != nil {
		return nil, nil, errors.Join(cmp.Or(ctx.Err(), e.newInputError(err)), sim.Close())
	}
	if e.doc != nil && len(e.doc.Dropped()) > 0 {
		o.warn("an override replaced a whole section, and with it " + strings.Join(e.doc.Dropped(), ", ") +
			"; to keep them, set only its name or scheme")
	}
	for _, text := range sim.Warnings() {
		o.warn(text)
	}
	return sim, pinned, nil
}

// LoadData returns the experiment's clients and splits. An error is an [*InputError], unless ctx is canceled.
func (e *Experiment) LoadData(ctx context.Context, o Options) (*data.Dataset, error) {
	e, err := e.complete()
	if err != nil {
		return nil, err
	}
	if e, err = e.pinModel(ctx, o); err != nil {
		return nil, err
	}
	return e.loadData(ctx, o)
}

// loadData loads the data as the model reads it. e is a result of [Experiment.pinModel].
func (e *Experiment) loadData(ctx context.Context, o Options) (d *data.Dataset, err error) {
	req := data.Request{
		Seed:     e.Seed,
		Labels:   labelKinds[e.Train.Loss.Target()],
		Classes:  e.Model.Classes,
		HeldOut:  e.Sampling.HeldOut,
		NoFit:    e.Privacy != nil,
		Download: o.Download,
		Note:     o.Note,
	}
	e.describeModelInputs(&req)
	if err = e.describePreprocessing(&req); err == nil {
		d, err = o.loadDataset(ctx, e.Data, req)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, e.newInputError(err)
	}
	return d, nil
}

// newInputError returns err as an [*InputError], with the file and line of the key that it is about.
func (e *Experiment) newInputError(err error) error {
	if e.doc != nil {
		err = e.doc.Locate(err)
	}
	return &InputError{err}
}
