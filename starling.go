// Package starling runs federated-learning experiments from YAML files, and stores each run in a directory.
//
// [Load] reads an experiment. [Experiment.Run] runs it to completion, [Resume] continues an interrupted run,
// [Export] writes one of its models, and [Predict] applies one. [Experiment.Open] returns the simulation itself, for a
// custom training loop; package fl has the rest of the library.
//
// Importing this package registers the built-in algorithms. It prints nothing.
package starling

import (
	"context"
	"io"

	_ "github.com/starling/starling/algo" // registers itself
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	_ "github.com/starling/starling/layers" // registers itself
	_ "github.com/starling/starling/robust" // registers itself
)

//go:generate go run ./internal/catalog/gendoc

// Options control how an experiment is executed. All are optional, and none changes a result.
type Options struct {
	Workers int // 0 means one for each core

	// Cluster, if not nil, trains and evaluates the clients. The local workers then do only the server's computation.
	Cluster *Cluster

	// Note receives one-line warnings, such as a setting without effect.
	Note func(string)
	// Download is called as a download starts, with its size or -1. The bytes are copied to the result as they
	// arrive, and then it is closed.
	Download func(name string, size int64) io.WriteCloser
	// Load, if not nil, is called instead of [data.Load], so that runs can share what it returns.
	Load func(context.Context, data.Config, data.Request) (*data.Dataset, error)
	// Start is called before the first round that this call trains.
	Start func(dir string, sim *fl.Sim)
	// Round is called after each round, evaluated or not.
	Round func(fl.Result)
}

func (o Options) loadDataset(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
	if o.Load != nil {
		return o.Load(ctx, c, req)
	}
	return data.Load(ctx, c, req)
}

func (o Options) warn(text string) {
	if o.Note != nil {
		o.Note(text)
	}
}

// An InputError is an error in an experiment, its data or its run directory. It is detected before anything is trained or
// written.
type InputError struct{ Err error }

func (e *InputError) Error() string { return e.Err.Error() }
func (e *InputError) Unwrap() error { return e.Err }

// A StopError reports that a run has stopped before its end, and left a checkpoint that [Resume] can continue from.
type StopError struct {
	Dir   string
	Round int // of the checkpoint
	Err   error
}

func (e *StopError) Error() string { return e.Err.Error() }
func (e *StopError) Unwrap() error { return e.Err }
