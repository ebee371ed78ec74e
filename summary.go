package starling

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
)

// A Summary describes a finished run. As JSON it is summary.json.
type Summary struct {
	Dir string `json:"-"`

	fl.Result // of the last round

	TrainSeconds  float64 `json:"train_seconds"` // of all rounds, from sampling to the new global model
	EvalSeconds   float64 `json:"eval_seconds"`
	TrainExamples int     `json:"train_examples"` // that local training consumed

	// FirstRoundSeconds is the part of TrainSeconds that the last start or resumption took for its first round.
	FirstRoundSeconds float64 `json:"first_round_seconds"`

	Partial bool `json:"partial_model,omitempty"` // some or all of the model stays on the clients

	BuildInfo
	Earlier []BuildInfo `json:"earlier,omitempty"` // other builds that ran some of the rounds
	Network string      `json:"network,omitempty"` // a hash of the files that the network was read from
}

// ReadSummary returns the summary of the finished run in dir. It has no per-client metrics.
func ReadSummary(dir string) (*Summary, error) {
	s := &Summary{Dir: dir, Result: fl.Result{Scored: true}}
	if err := readJSON(filepath.Join(dir, rundir.Summary), s); err != nil {
		return nil, &InputError{err}
	}
	return s, nil
}

func readJSON(path string, v any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// writeResults writes the results, after the last checkpoint.
func (r *run) writeResults(ctx context.Context, last fl.Result) (_ *Summary, err error) {
	if !last.Scored { // an earlier process ran the last round
		if last, err = r.sim.Evaluate(ctx); err != nil {
			return nil, err
		}
		last.Best, last.Reached = r.state.Best, r.state.Reached
	}
	// A round that is evaluated only because it is the last is logged after the checkpoint, so an extended run drops its line.
	if !isMultiple(last.Round, r.Eval.Every) {
		if err := r.appendLog(last); err != nil {
			return nil, err
		}
	}
	if err := r.log.Sync(); err != nil {
		return nil, err
	}
	for name, model := range map[string]nn.Weights{rundir.Model: r.sim.Shared(), rundir.Best: r.sim.BestGlobal()} {
		if !model.Empty() {
			if err := weightfile.Save(r.dir.Path(name), r.sim.Network().StateDict.Expand(model)); err != nil {
				return nil, err
			}
		}
	}
	if err := r.dir.GetMode(rundir.Clients).Write(r.dir.Path(rundir.Clients), func(w io.Writer) error { return writeClients(w, last) }); err != nil {
		return nil, err
	}
	totals := r.sim.Totals()
	s := &Summary{r.dir.Path(), completeGuarantee(last), totals.Train.Seconds(), totals.Eval.Seconds(), totals.Examples, r.firstRound.Seconds(), !r.sim.HasCompleteGlobalModel(), r.state.BuildInfo, r.state.Earlier, r.state.Network}
	return s, r.dir.GetMode(rundir.Summary).WriteJSON(r.dir.Path(rundir.Summary), s)
}

// completeGuarantee lists the keys of a [Summary] that depend on clients' data as outside a private result's guarantee.
// Every line of metrics.jsonl gets them, because the summary repeats the last line.
func completeGuarantee(result fl.Result) fl.Result {
	if result.Privacy != nil {
		result.Privacy = new(*result.Privacy)
		result.Privacy.Outside = slices.Concat(result.Privacy.Outside, []string{"train_examples", "train_seconds", "eval_seconds", "first_round_seconds"})
	}
	return result
}

// writeClients writes a row for each evaluated client. A metric's column is named like its key in metrics.jsonl.
func writeClients(w io.Writer, last fl.Result) error {
	present, hasModels := fl.Scores{}, false
	for c := range last.Clients {
		maps.Copy(present, collectClientMetrics(last, c))
		hasModels = c.Model != ""
	}
	columns := slices.Sorted(maps.Keys(present))
	return rundir.EncodeCSV(w, func(yield func([]any) bool) {
		row := []any{"id", "group", "unseen", "train_examples", "validation_examples", "test_examples"}
		if hasModels {
			row = append(row, "model")
		}
		for _, name := range columns {
			row = append(row, name)
		}
		if !yield(row) {
			return
		}
		for c := range last.Clients {
			row = append(row[:0], c.ID, c.Group, fmt.Sprint(c.Unseen), c.Sizes[data.Train], c.Sizes[data.Validation], c.Sizes[data.Test])
			if hasModels {
				row = append(row, c.Model)
			}
			metrics := collectClientMetrics(last, c)
			for _, name := range columns {
				if value, ok := metrics[name]; ok {
					row = append(row, value)
				} else {
					row = append(row, nil)
				}
			}
			if !yield(row) {
				return
			}
		}
	})
}

func collectClientMetrics(r fl.Result, c fl.ClientResult) fl.Scores {
	metrics := fl.Scores{}
	add := func(prefix string, scores fl.Scores) {
		for name, value := range scores {
			metrics[prefix+name] = value
		}
	}
	for split, prefix := range [...]string{data.Train: "train_split.", data.Validation: "validation.", data.Test: ""} {
		add(prefix+"shared.", c.Scores[split].Shared)
		add(prefix+"personal.", c.Scores[split].Personal)
	}
	if c.Hostile {
		metrics["attack.hostile"] = 1
	}
	if c.Epsilon != nil {
		metrics["privacy.epsilon"] = *c.Epsilon
	}
	add("rewards.", r.Rewards[c.ID])
	for name, byClient := range r.Algorithm {
		if value, ok := byClient[c.ID]; ok {
			metrics["algorithm."+name] = value
		}
	}
	return metrics
}
