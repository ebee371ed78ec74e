// Package external defines the interface between a simulation and a model that another runtime computes, as PyTorch
// does for the Python package. The simulation keeps the weights, and draws the batches.
package external

import (
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// A Model is an [nn.Model] whose network only declares its tensors and the shape of its outputs.
type Model interface {
	// Run is safe for concurrent use. It calls the job's functions on its own goroutine, and panics on an error.
	Run(job *Job) Result
	// HasEvaluator reports whether it can run jobs of the kind [Evaluate].
	HasEvaluator() bool
}

// A Kind is what a job computes.
type Kind string

// The kinds of job. Only the first two are in training mode.
const (
	Fit      Kind = "fit"      // trains Weights in place
	Gradient Kind = "gradient" // sets Gradient to that of the loss on the only batch
	Outputs  Kind = "outputs"  // passes the outputs to Consume
	Features Kind = "features" // passes the input of the head to Consume
	Predict  Kind = "predict"  // as Outputs, and also returns the model's own loss if it has one
	Evaluate Kind = "evaluate" // returns the user's metrics
)

// A Request is the part of a [Job] that an algorithm chooses.
type Request struct {
	Kind     Kind
	Weights  nn.Weights
	Gradient nn.Weights

	Trainer       string       // the name of a function that replaces the training loop
	Loss          []byte       // an encoded function that replaces the configured loss
	LossArguments []nn.Weights // its frozen models

	// Consume receives consecutive examples, with the results as their inputs. shape is that of one result.
	Consume func(examples dataset.Dense, shape []int)
}

// A Job is a request with the settings of a client's task.
type Job struct {
	Request
	Constants nn.Weights
	Schema    dataset.Schema

	ClientID     string
	Round        int
	ExampleCount int
	Seed         uint64

	Optimizer    optim.Optimizer
	Rates        optim.Rates
	WeightDecays map[string]float64 // of the tensors for which it differs from Rates.WeightDecay
	ClipNorm     float64
	Penalties    []Penalty

	// DrawBatches returns the batches of a loop. Each call shuffles anew.
	DrawBatches func() []dataset.Set
	// CheckContext panics if the task has been canceled.
	CheckContext func()

	// PlainLoss is the configured loss if that is the mean of its terms for all outputs, and otherwise nil.
	PlainLoss nn.Loss
	// HasLossOptions reports class weights or label smoothing, which only Differentiate applies.
	HasLossOptions bool
	// Differentiate returns the gradient of the configured loss, followed by that loss, for a batch whose inputs are the
	// model's outputs. The result is valid until the next call.
	Differentiate func(batch dataset.Dense) []float32
}

// A Penalty adds Mu·(w − Weights) to the gradient at w, or if Mu is 0, Weights itself.
type Penalty struct {
	Mu      float64
	Weights nn.Weights
}

// A Result is the outcome of a [Job].
type Result struct {
	StepCount    int
	ExampleCount int
	Loss         aggregate.Mean // its weight is 0 if the runtime has none to report
	Logs         aggregate.Means
	Metrics      map[string]float64
}
