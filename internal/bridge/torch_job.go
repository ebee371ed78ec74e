package bridge

import (
	"fmt"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// The limits of a chunk, which has at least one batch. Cancellation is noticed between chunks.
const (
	maxChunkValues  = 1 << 20
	maxChunkBatches = 256
)

// A torchMessage is the body of each packet for a worker process. See python/starling/_torch/channel.py.
type torchMessage struct {
	Worker int      `json:"worker"`
	Region [2]int64 `json:"region"` // its offset and length in the shared file

	Job   *torchJob `json:"job,omitempty"`
	Chunk *chunk    `json:"chunk,omitempty"`
}

// A torchJob is an [external.Job] as a worker process gets it. The packet's blob is the pickled loss.
type torchJob struct {
	Kind         external.Kind `json:"kind"`
	ClientID     string        `json:"client_id"`
	Round        int           `json:"round"`
	ExampleCount int           `json:"example_count"`
	Seed         uint64        `json:"seed"`
	BatchCount   int           `json:"batch_count"`

	Weights       sharedTensors   `json:"weights"`
	Constants     sharedTensors   `json:"constants"` // only in a worker's first job
	LossArguments []sharedTensors `json:"loss_arguments"`
	Trained       []string        `json:"trained"`
	Returned      []string        `json:"returned"` // the tensors that the worker writes to the start of its region

	Trainer        string             `json:"trainer"`
	Criterion      string             `json:"criterion"` // the name of a plain loss
	HasLossOptions bool               `json:"has_loss_options"`
	Optimizer      string             `json:"optimizer"`
	Options        map[string]any     `json:"optimizer_options"`
	WeightDecays   map[string]float64 `json:"weight_decays"`
	ClipNorm       float64            `json:"clip_norm"`
	Penalties      []torchPenalty     `json:"penalties"`
}

type torchPenalty struct {
	Mu      float64       `json:"mu"`
	Weights sharedTensors `json:"weights"`
}

// A chunk locates consecutive batches in a worker's region: all their inputs, and then all their labels.
type chunk struct {
	Start int   `json:"start"`
	Sizes []int `json:"sizes"`
}

// A torchQuery is a worker's request during a job. Its blobs are results and their labels.
type torchQuery struct {
	Name  string `json:"name"`
	Pass  int    `json:"pass"`  // how many iterations over the batches began earlier
	Index int    `json:"index"` // of the first batch to read
	Shape []int  `json:"shape"` // of one example's result
}

// A torchResult is a worker's response to a job. It has blobs if results remain to be consumed.
type torchResult struct {
	Shape        []int                `json:"shape"`
	StepCount    int                  `json:"step_count"`
	ExampleCount int                  `json:"example_count"`
	Loss         [2]number            `json:"loss"` // a sum and its weight
	Logs         map[string][2]number `json:"logs"`
	Metrics      map[string]number    `json:"metrics"`
}

// A torchCall is a job in progress.
type torchCall struct {
	*external.Job
	worker *torchWorker
	passes [][]dataset.Set
}

// runTorchJob runs a job on an idle worker process.
func (s *session) runTorchJob(job *external.Job) external.Result {
	call := torchCall{Job: job, worker: <-s.torch.idle}
	defer func() { s.torch.idle <- call.worker }()
	call.worker.usedCount = 0
	encoded, returned := call.encodeJob()
	response := s.mustCall(call.newPacket(torchMessage{Job: encoded, Chunk: call.writeChunk(0, 0)}, job.Loss), call.serveQuery)
	call.worker.hasConstants = true
	call.worker.readTensors(returned)

	r := decodeBody[torchResult](response)
	if len(response.blobs) > 0 {
		job.Consume(call.decodeResults(response.blobs), r.Shape)
	}
	convertMean := func(pair [2]number) aggregate.Mean {
		return aggregate.Mean{Sum: float64(pair[0]), Weight: float64(pair[1])}
	}
	result := external.Result{
		StepCount: r.StepCount, ExampleCount: r.ExampleCount, Loss: convertMean(r.Loss), Logs: aggregate.Means{}, Metrics: convertNumbers(r.Metrics),
	}
	for name, pair := range r.Logs {
		result.Logs[name] = convertMean(pair)
	}
	return result
}

// encodeJob writes the job's tensors to the worker's region. returned are the tensors that it changes.
func (c *torchCall) encodeJob() (_ *torchJob, returned nn.Weights) {
	c.passes = append(c.passes, c.DrawBatches())
	job := &torchJob{
		Kind: c.Kind, ClientID: c.ClientID, Round: c.Round, ExampleCount: c.ExampleCount, Seed: c.Seed, BatchCount: len(c.passes[0]),
		Weights: c.worker.writeTensors(c.Weights), Trained: listNames(c.Weights.Trainable()),
		Trainer: c.Trainer, HasLossOptions: c.HasLossOptions, WeightDecays: c.WeightDecays, ClipNorm: c.ClipNorm,
	}
	if !c.worker.hasConstants {
		job.Constants = c.worker.writeTensors(c.Constants)
	}
	for _, weights := range c.LossArguments {
		job.LossArguments = append(job.LossArguments, c.worker.writeTensors(weights))
	}
	for _, penalty := range c.Penalties {
		job.Penalties = append(job.Penalties, torchPenalty{penalty.Mu, c.worker.writeTensors(penalty.Weights)})
	}
	if c.PlainLoss != nil {
		job.Criterion, _ = nn.Losses.NameOf(c.PlainLoss)
	}
	job.Optimizer, job.Options = describeOptimizer(c.Optimizer, c.Rates)
	switch c.Kind {
	case external.Fit:
		returned = c.Weights.Filter(func(t nn.Spec) bool { return t.Role != nn.Frozen })
	case external.Gradient:
		returned = c.Gradient.Trainable()
	}
	job.Returned = listNames(returned)
	return job, returned
}

// describeOptimizer returns the name of the equivalent class in torch.optim, and its keyword arguments.
func describeOptimizer(optimizer optim.Optimizer, rates optim.Rates) (name string, options map[string]any) {
	options = map[string]any{"lr": rates.LR, "weight_decay": rates.WeightDecay}
	switch o := optimizer.(type) {
	case optim.SGD:
		name, options["momentum"], options["nesterov"] = "SGD", o.Momentum, o.Nesterov
	case optim.Adam:
		name, options["betas"], options["eps"] = "Adam", o.Betas, o.Eps
	case optim.AdamW:
		name, options["betas"], options["eps"] = "AdamW", o.Betas, o.Eps
	case optim.Adagrad:
		name, options["eps"] = "Adagrad", o.Eps
	default:
		panic(fmt.Errorf("the torch backend has no equivalent of the optimizer %T", optimizer))
	}
	return name, options
}

func (c *torchCall) newPacket(message torchMessage, blob []byte) packet {
	message.Worker, message.Region = c.worker.index, [2]int64{c.worker.offset, int64(len(c.worker.region))}
	return newPacket("torch", message, blobList{blob})
}

func (c *torchCall) serveQuery(p packet) packet {
	c.CheckContext()
	switch query := decodeBody[torchQuery](p); query.Name {
	case "read":
		c.worker.usedCount = 0
		return c.newPacket(torchMessage{Chunk: c.writeChunk(query.Pass, query.Index)}, nil)
	case "differentiate":
		return c.newPacket(torchMessage{}, viewAsBytes(c.Differentiate(c.decodeResults(p.blobs))))
	default:
		c.Consume(c.decodeResults(p.blobs), query.Shape)
		return c.newPacket(torchMessage{}, nil)
	}
}

// writeChunk reads the batches of a pass from index into the worker's region.
func (c *torchCall) writeChunk(pass, index int) *chunk {
	for len(c.passes) <= pass {
		c.passes = append(c.passes, c.DrawBatches())
	}
	batches, width, targets := c.passes[pass][index:], c.Schema.Width(), c.Schema.Targets
	var result chunk
	rowCount := 0
	for len(result.Sizes) < min(len(batches), maxChunkBatches) && rowCount*(width+targets) < maxChunkValues {
		size := batches[len(result.Sizes)].Len()
		result.Sizes, rowCount = append(result.Sizes, size), rowCount+size
	}
	var values []float32
	values, result.Start = c.worker.allocate(rowCount * (width + targets))
	x, y := values[:rowCount*width], values[rowCount*width:]
	var rows []int
	for i, size := range result.Sizes {
		for len(rows) < size {
			rows = append(rows, len(rows))
		}
		batches[i].Read(rows[:size], x[:size*width], y[:size*targets])
		x, y = x[size*width:], y[size*targets:]
	}
	return &result
}

func (c *torchCall) decodeResults(blobs blobList) dataset.Dense {
	d := dataset.Dense{X: viewAs[float32](blobs[0]), Y: viewAs[float32](blobs[1]), Targets: c.Schema.Targets}
	d.Count = len(d.Y) / d.Targets
	d.Width = len(d.X) / d.Count
	return d
}
