package starling

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
)

// An Overview describes an experiment that is ready to run.
type Overview struct {
	Shape      []int            `json:"shape"`                 // of one input
	Inputs     []data.Input     `json:"inputs,omitempty"`      // if there are several
	LabelShape []int            `json:"label_shape,omitempty"` // if a label has positions
	Labels     []string         `json:"labels,omitempty"`
	Scaling    string           `json:"scaling,omitempty"`
	Data       data.Description `json:"data"`

	Algorithm string `json:"algorithm"`
	Model     string `json:"model"`
	Weights   int    `json:"weights"`
	Rounds    int    `json:"rounds"`

	Models []ModelOverview `json:"models,omitempty"` // if clients have different ones

	Estimate *fl.CostEstimate `json:"estimate,omitempty"` // nil if the dry run for it failed
}

// Check does all that [Experiment.Run] does before its first round, and describes the experiment. It writes nothing
// but downloads. An error is an [*InputError], unless ctx is canceled.
func (e *Experiment) Check(ctx context.Context, o Options) (*Overview, error) {
	sim, err := e.Open(ctx, o)
	if err != nil {
		return nil, err
	}
	defer sim.Close()
	c := sim.Config()
	v := &Overview{Shape: c.Data.Shape, Inputs: c.Data.Inputs, LabelShape: c.Data.LabelShape, Scaling: c.Data.Recipe.Scaling.Rule, Data: data.Describe(c.Data), Weights: sim.WeightCount(), Rounds: c.Rounds}
	for class := 0; class < c.Data.Classes && !c.Data.Recipe.PredictsTokens(); class++ {
		v.Labels = append(v.Labels, c.Data.Label(class))
	}
	v.Algorithm, _ = fl.Algorithms.NameOf(c.Algorithm)
	v.Model, v.Models = DescribeModels(sim), listModelOverviews(sim)
	if estimate, err := sim.EstimateCost(ctx); err == nil {
		v.Estimate = &estimate
	} else if ctx.Err() == nil {
		o.warn("there is no estimate, as a dry run failed: " + err.Error())
	}
	return v, ctx.Err()
}

// Partition writes the experiment's clients and splits to dir, as [data.WriteNPZ] does, and returns them.
func (e *Experiment) Partition(ctx context.Context, dir string, o Options) (*data.Dataset, error) {
	d, err := e.LoadData(ctx, o)
	if err != nil {
		return nil, err
	}
	if err = data.WriteNPZ(ctx, d, dir); errors.Is(err, fs.ErrExist) {
		err = &InputError{err}
	} else if err == nil && e.Privacy != nil { // the clients' examples are outside the guarantee
		err = os.Chmod(dir, 0o700)
	}
	return d, err
}
