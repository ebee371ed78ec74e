// Package fltest checks that an algorithm keeps the simulator's guarantees. Every built-in algorithm passes it.
//
//	func TestMine(t *testing.T) {
//		if err := fltest.Check(t.Context(), fltest.Config(Mine{})); err != nil {
//			t.Fatal(err)
//		}
//	}
package fltest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// Check runs a configuration several times, and returns an error unless the models and the metrics are bitwise
// identical
//   - with every message encoded, while no client changes the one that it receives;
//   - with one worker and with several;
//   - over a cluster, which it starts on loopback, unless the algorithm is [fl.Dynamic];
//   - when it is checkpointed and restored after every round;
//   - whether or not the rounds on the way are evaluated.
func Check(ctx context.Context, config fl.Config) error {
	config.Workers, config.Eval.Every = 1, 1
	encoded, parallel, unevaluated := config, config, config
	encoded.EncodeMessages, parallel.Workers = true, 4
	if config.Eval.Best == "" && config.Eval.Target == nil {
		unevaluated.Eval.Every = 0
	}

	// The encoded run comes first, since a client that changes a shared message would race in the others.
	expected, err := run(ctx, variant{config: encoded})
	if err != nil {
		return fmt.Errorf("with every message encoded: %w", err)
	}
	variants := []variant{
		{name: "without encoding the messages", config: config},
		{name: "with several workers", config: parallel},
		{name: "when resumed after every round", config: config, resume: true},
		{name: "when only the last round is evaluated", config: unevaluated},
	}
	if info, err := fl.Describe(config.Algorithm); err == nil && info.Dynamic == nil {
		variants = append(variants, variant{name: "over a cluster", config: config, cluster: true})
	}
	for _, v := range variants {
		actual, err := run(ctx, v)
		if err == nil {
			err = actual.compare(expected)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", v.name, err)
		}
	}
	return nil
}

// A variant is a way to run a configuration, which must not affect its outcome.
type variant struct {
	name            string
	config          fl.Config
	resume, cluster bool
}

// An outcome is every output of a run.
type outcome struct {
	lines  []string // metrics, in JSON
	models map[string]nn.Weights
}

func (o *outcome) compare(expected outcome) error {
	for i, line := range o.lines {
		if at := len(expected.lines) - len(o.lines) + i; at < 0 || line != expected.lines[at] {
			return fmt.Errorf("the metrics differ:\n actual %s\nexpected %s", line, expected.lines[max(at, 0)])
		}
	}
	if !bytes.Equal(codec.Append(nil, reflect.ValueOf(o.models)), codec.Append(nil, reflect.ValueOf(expected.models))) {
		return errors.New("the final models differ")
	}
	return nil
}

func run(ctx context.Context, v variant) (out outcome, err error) {
	dir, err := os.MkdirTemp("", "fltest")
	if err != nil {
		return out, err
	}
	defer os.RemoveAll(dir)
	for done := false; !done && err == nil; {
		done, err = out.extend(ctx, v, dir)
	}
	return out, err
}

// extend runs a new simulation to its end or, with resume, for one round after the checkpoint in dir.
func (o *outcome) extend(ctx context.Context, v variant, dir string) (done bool, err error) {
	sim, err := fl.New(v.config)
	if err != nil {
		return false, err
	}
	if v.cluster {
		stop, err := startCluster(ctx, sim, v.config, dir)
		defer stop()
		if err != nil {
			return false, errors.Join(err, sim.Close())
		}
	}
	defer sim.Close()
	if len(o.lines) > 0 {
		if _, err := sim.Restore(dir); err != nil {
			return false, err
		}
	}
	for !sim.Done() {
		result, err := sim.Next(ctx)
		if err != nil {
			return false, err
		}
		if result.Scored {
			line, err := json.Marshal(result)
			if err != nil {
				return false, err
			}
			o.lines = append(o.lines, string(line))
		}
		if v.resume {
			return false, sim.Checkpoint(dir, nil)
		}
	}
	return true, o.collect(ctx, sim)
}

func (o *outcome) collect(ctx context.Context, sim *fl.Sim) error {
	o.models = map[string]nn.Weights{"": sim.Shared()}
	info, err := fl.Describe(sim.Config().Algorithm)
	for id := fl.ID(0); err == nil && info.Personal && int(id) < sim.Clients().Len(); id++ {
		name := sim.Clients().Name(id)
		o.models["client "+name], err = sim.Personal(ctx, name)
	}
	return err
}
