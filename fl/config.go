package fl

import (
	"reflect"
	"slices"

	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

// A Config describes a simulation. It has the keys of an experiment file. In Go, a field left at zero takes the
// file's default only if zero is not a valid value: BatchSize 0 is a client's whole set, and Eval.Every 0 evaluates
// the last round alone.
type Config struct {
	Seed   uint64 `default:"1" doc:"Source of every random draw: initial weights, cohorts, batches."`
	Rounds int    `default:"50" range:"[0,inf)" doc:"Number of rounds. With 0, the initial weights are only evaluated."`

	Data      *dataset.Dataset      `yaml:"-"`
	Model     Model                 `doc:"The network and its initial weights."`
	Models    map[string]NamedModel `doc:"Unequal models by name, each with the clients that have it. The model section is then the global model, or what widths are taken from."`
	Algorithm Method                `default:"fedavg" doc:"The federated learning algorithm."`
	Train     Train                 `doc:"Local training."`
	Sampling  Sampling              `doc:"Client sampling: the cohort of each round."`
	Eval      Eval                  `doc:"What is evaluated, and when."`

	Aggregator      Rule                  `doc:"Aggregation rule for the updates, instead of their weighted mean."`
	ServerOptimizer optim.ServerOptimizer `doc:"Moves the global model by the combined update."`
	Incentives      []Incentive           `doc:"Mechanisms that reward clients. They never affect training."`
	Clock           *Clock                `doc:"Simulated time: the clients' devices, deadlines and asynchrony."`
	Stages          []Stage               `yaml:"-"` // such as privacy, an attack and compression; their order does not matter

	Device Device `default:"cpu" doc:"Where clients train and are evaluated."`

	// Platform supplies the file readers and the executor. Package starling sets it.
	Platform Platform `yaml:"-"`

	KeepLocal   bool `doc:"Keep each client's weights after its last training, for export."`
	StateMemory int  `default:"1024" range:"[1,inf)" doc:"MiB of memory for the clients' state. The rest goes to disk."`

	Workers  int    `yaml:"-"` // 0 means one for each core; it never changes a result
	SpillDir string `yaml:"-"` // for state beyond StateMemory; "" means the system's temporary directory

	// ReadOnly marks a stored run that is opened only to export or predict. Checks that protect only training are skipped.
	ReadOnly bool `yaml:"-"`

	// EncodeMessages passes every message through bytes, as a network would, and fails a client that changes the one it
	// receives. It is for tests.
	EncodeMessages bool `yaml:"-"`
}

// Validate checks that no reward is given twice, and fills in the algorithm's options that depend on the train section.
func (c *Config) Validate() error {
	if cosine, ok := c.Train.Schedule.(*optim.Cosine); ok {
		c.Train.Schedule = *cosine
	}
	if cuda, ok := c.Device.(*CUDA); ok {
		c.Device = *cuda
	}
	var rewards []string
	for _, incentive := range c.Incentives {
		for _, name := range incentive.Rewards() {
			if slices.Contains(rewards, name) {
				return option.Errorf("incentives", "two of them give the reward %s; remove one", name)
			}
			rewards = append(rewards, name)
		}
	}
	if method := reflect.ValueOf(c.Algorithm); method.Kind() == reflect.Struct {
		options := aggregate.CopyToAddressable(method)
		if defaulter, ok := options.Addr().Interface().(interface{ SetDefaults(train Train) }); ok {
			defaulter.SetDefaults(c.Train)
			c.Algorithm = options.Interface()
		}
	}
	return nil
}

// Model is the model section of a [Config].
type Model struct {
	Net      nn.Model `yaml:"name,inline" default:"mlp" doc:"The kind of network."`
	Classes  int      `range:"[2,inf)" doc:"Number of classes, if there are more than the data shows."`
	Init     string   `path:"" doc:"Initial weights by their PyTorch names: a safetensors file, or the .index.json of a sharded one."`
	InitPart []string `doc:"Take only these layers from init, such as [encoder], and draw the rest."`
	Frozen   []string `doc:"Layers that are neither trained nor sent, such as [encoder.conv1], or patterns, such as \"encoder.*\"."`
	Trained  []string `doc:"Layers or patterns that are trained although frozen lists them. Without frozen, only these are trained."`

	Start nn.Weights `yaml:"-"` // initial weights, instead of the file Init
}

// Train is the train section of a [Config].
type Train struct {
	Epochs         int             `range:"[1,inf)" doc:"Passes over a client's data in a round; 1 unless steps is given."`
	Steps          int             `range:"[1,inf)" doc:"Batches in a round, instead of epochs."`
	BatchSize      int             `default:"10" range:"[0,inf)" doc:"Examples in a batch; 0 for a client's whole set. A short last batch is kept."`
	Shuffle        *bool           `default:"true" doc:"Whether each pass takes the examples in a new order."`
	Loss           nn.Loss         `default:"cross-entropy" doc:"The loss function that is minimized and reported."`
	ClassWeights   *ClassWeights   `doc:"A weight for each class in training, or \"balanced\" for the inverse of a client's own counts."`
	LabelSmoothing float64         `range:"[0,1]" doc:"Fraction of each label's probability that training spreads over all classes, as in PyTorch's CrossEntropyLoss."`
	ClipNorm       float64         `range:"[0,inf)" doc:"Gradient clipping: maximum norm of a step's gradient; 0 for no limit."`
	Optimizer      optim.Optimizer `default:"sgd" doc:"The clients' optimizer, new in every round."`
	Schedule       optim.Schedule  `doc:"Learning-rate schedule over the rounds."`
	WarmupRounds   int             `range:"[0,inf)" doc:"Rounds in which the learning rate rises linearly, before the schedule starts."`
	Trainer        Trainer         `doc:"A trainer that your program has registered."`

	Clients map[string]Override `doc:"Other settings for some clients, by id."`
}

// Validate checks that the options are compatible.
func (t *Train) Validate() error {
	if t.Epochs == 0 && t.Steps == 0 {
		t.Epochs = 1
	}
	return Override{Epochs: t.Epochs, Steps: t.Steps}.Validate()
}

// An Override changes the train section for one client. What it leaves at zero stays as it is.
type Override struct {
	Epochs       int             `range:"[1,inf)" doc:"Overrides train.epochs or train.steps."`
	Steps        int             `range:"[1,inf)" doc:"Overrides train.epochs or train.steps."`
	BatchSize    *int            `range:"[0,inf)" doc:"Overrides train.batch_size."`
	Shuffle      *bool           `doc:"Overrides train.shuffle."`
	ClassWeights *ClassWeights   `doc:"Overrides train.class_weights."`
	ClipNorm     *float64        `range:"[0,inf)" doc:"Overrides train.clip_norm."`
	Optimizer    optim.Optimizer `doc:"Overrides the whole of train.optimizer."`
	LR           float64         `yaml:"lr" range:"(0,inf)" doc:"Overrides the optimizer's learning rate alone."`
	Trainer      Trainer         `doc:"Overrides train.trainer."`
}

// Validate checks that the options are compatible.
func (o Override) Validate() error {
	if o.Epochs > 0 && o.Steps > 0 {
		return option.Errorf("steps", "epochs is given too; give one of them")
	}
	return nil
}

// ClassWeights make some classes count more in the training loss. With cross-entropy they are PyTorch's weight.
// With one binary label they are for 0 and 1, and with several they are each label's pos_weight.
type ClassWeights struct {
	Rule string // "balanced": a client's examples, over its classes times its count of the class
	Each []float64
}

// Forms implements [option.Union].
func (w *ClassWeights) Forms() []any { return []any{&w.Rule, &w.Each} }

// Eval is the eval section of a [Config].
type Eval struct {
	Every     int             `default:"1" range:"[0,inf)" doc:"Rounds between two evaluations; 0 evaluates the last round alone."`
	Clients   int             `range:"[1,inf)" doc:"Evaluate one fixed sample of this many clients; by default, all."`
	Metrics   []metric.Metric `doc:"Metrics besides loss and accuracy, for each client and pooled."`
	Train     bool            `doc:"Whether to evaluate the training splits too."`
	Gradients bool            `doc:"Whether to report the norm and the dissimilarity of the clients' gradients."`
	FineTune  int             `range:"[1,inf)" doc:"Epochs that a client trains a copy of its model for, before it is evaluated as its personalized model."`

	Best     string  `doc:"A metric on the validation splits, such as accuracy, that chooses the best round."`
	Goal     string  `oneof:"max min" doc:"Whether best is maximized or minimized; needed for a metric of your own."`
	Patience int     `range:"[1,inf)" doc:"Early stopping: evaluations without improvement before the run stops."`
	Target   *Target `doc:"Report the first round that reaches this accuracy, or {metric, value}."`
}

// Validate checks that the options are compatible.
func (e Eval) Validate() error {
	switch {
	case e.Best == "" && e.Patience > 0:
		return option.Errorf("patience", "needs a metric to watch; set best, such as best: accuracy")
	case e.Best == "" && e.Goal != "":
		return option.Errorf("goal", "has no effect without best; set best, or remove it")
	case e.Every == 0 && (e.Best != "" || e.Target != nil):
		return option.Errorf("every", "0 evaluates only the last round, but best and target compare rounds; give 1 or more")
	}
	return nil
}

// A Target is a value to reach: an accuracy of the main model, or any metric.
type Target struct {
	Accuracy float64
	Figure   *MetricTarget
}

// Forms implements [option.Union].
func (t *Target) Forms() []any { return []any{&t.Accuracy, &t.Figure} }

// A MetricTarget is a target value of one metric.
type MetricTarget struct {
	Metric string  `required:"" doc:"A key of metrics.jsonl, such as central.accuracy."`
	Value  float64 `required:"" doc:"The value to reach."`
	Goal   string  `oneof:"max min" doc:"Whether the metric is maximized or minimized; needed for a metric of your own."`
}

// A Device is where clients train and are evaluated: [CPU] or [CUDA]. The server always works on the CPU.
type Device interface{ device() }

// CPU runs clients on the host's cores.
type CPU struct{}

// CUDA is an NVIDIA GPU, which trains many clients concurrently. It needs a build with the tag xla, and JAX's CUDA plugin.
type CUDA struct {
	Memory    int    `range:"[1,16777216]" doc:"MiB of the GPU's memory to plan for; by default, 80% of it. It decides how many clients train concurrently."`
	Precision string `default:"float32" oneof:"float32 tf32 bf16" doc:"Of matrix products and convolutions. tf32 and bf16 are faster, and round their operands to about three and two digits."`
}

func (CPU) device() {}

func (CUDA) device() {}

func init() {
	devices := option.NewRegistry[Device]("device")
	devices.Register("cpu", CPU{}, "Trains and evaluates clients on the CPU, one per core.")
	devices.Register("cuda", CUDA{}, "Trains and evaluates batches of clients on an NVIDIA GPU, through XLA.")
}

// A Platform supplies what this package does not link: file readers, and executors other than the CPU's. A
// configuration needs one only for Model.Init, a clock's Trace or [CUDA]. See starling.NewPlatform.
type Platform struct {
	ReadWeights func(path string) (nn.Weights, error)
	ReadTrace   fleet.TraceReader
	NewExecutor executor.Factory
}

// checkPlatform rejects the options that the platform cannot serve.
func (s *modelSpec) checkPlatform() error {
	const advice = "needs Config.Platform; set it to starling.NewPlatform(config.Device)"
	switch c := &s.config; {
	case c.Model.Init != "" && c.Platform.ReadWeights == nil:
		return option.Errorf("model.init", advice)
	case c.Clock != nil && c.Clock.Trace != "" && c.Platform.ReadTrace == nil:
		return option.Errorf("clock.trace", advice)
	case c.usesGPU() && c.Platform.NewExecutor == nil:
		return option.Errorf("device", advice)
	}
	return nil
}

// usesGPU reports whether the engine runs on a GPU. With an external model, only PyTorch does.
func (c *Config) usesGPU() bool {
	_, isCUDA := c.Device.(CUDA)
	_, isExternal := c.Model.Net.(external.Model)
	return isCUDA && !isExternal
}
