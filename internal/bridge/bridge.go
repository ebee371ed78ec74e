// Package bridge is the Go side of the Python package. Python starts the binary as a child process, and exchanges
// packets with it over standard input and output. Examples are in shared memory.
//
// Python makes requests, such as "run". An algorithm, a metric or a dataset that is defined in Python is a registered
// value like any other, whose methods call back.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/executor"
)

// A session is the state of one Python process's experiment.
type session struct {
	*connection
	shared   *sharedData       // nil unless the examples are Python's
	dataset  *data.Dataset     // of a data section, if it was loaded to trace a module
	loaded   *data.Dataset     // of a data section that the run has loaded
	programs map[string][]byte // of the traced modules, by the key of their section, such as model or models.small
	losses   sync.Map          // from Python's id of a loss to its *traced.Program

	snapshot snapshot // of a transformers module

	sharedFile *os.File   // holds the examples, and the regions of the torch backend
	torch      *torchPool // nil on the native backend

	experiment *starling.Experiment
	sim        *fl.Sim // of a Simulation or a Result

	initOnce    sync.Once // the dry run is the first call of Local
	isStateless bool
}

// activeSession is how values that are decoded from an experiment reach Python. It is nil on the command line.
var activeSession atomic.Pointer[session]

// checkSession returns an error about subject, which is defined in Python, unless a session is active.
func checkSession(subject string) error {
	if activeSession.Load() != nil {
		return nil
	}
	return fmt.Errorf("%s is defined in Python, and a run directory holds no code or examples; "+
		"call starling.run with the same arguments and resume=True", subject)
}

// handlers are Python's requests. Each fails by panicking.
var handlers = map[string]func(*session, request) packet{
	"share_file":      (*session).shareFile,
	"select_torch":    (*session).selectTorch,
	"select_snapshot": (*session).selectSnapshot,
	"share_data":      (*session).shareData,
	"sample_data":     (*session).sampleData,
	"verify_model":    (*session).verifyModel,
	"run":             (*session).runExperiment,
	"check":           (*session).checkConformance,

	"open":            (*session).openSimulation,
	"run_round":       (*session).runRound,
	"evaluate_model":  (*session).evaluateModel,
	"get_model":       (*session).getModel,
	"get_model_name":  (*session).getModelName,
	"set_model":       (*session).setModel,
	"save_checkpoint": (*session).saveCheckpoint,
	"load_checkpoint": (*session).loadCheckpoint,

	"run_sweep":    (*session).runSweep,
	"expand_sweep": (*session).expandSweep,
	"check_trial":  (*session).checkTrial,
	"write_sweep":  (*session).writeSweep,
	"load_runs":    (*session).loadRuns,
	"compare_runs": (*session).compareRuns,
	"plot_run":     (*session).plotRun,
}

// Serve handles Python's requests until r ends or ctx is canceled. A run that is in progress then saves a checkpoint.
// A process can serve one session at a time.
func Serve(ctx context.Context, r io.Reader, w io.Writer) (err error) {
	s := &session{connection: newConnection(w)}
	if !activeSession.CompareAndSwap(nil, s) {
		return errors.New("this process already serves a Python session")
	}
	defer activeSession.Store(nil)
	defer func() {
		if s.sim != nil {
			err = errors.Join(err, s.sim.Close())
		}
	}()
	requests, receiveErr := make(chan request, 1), make(chan error, 1)
	go func() { receiveErr <- s.receive(ctx, r, requests) }()
	for {
		select {
		case next := <-requests:
			s.send(0, s.handleRequest(next))
		case err := <-receiveErr:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (s *session) handleRequest(r request) (response packet) {
	handler, ok := handlers[r.method]
	if !ok {
		return newErrorPacket(fmt.Errorf("unknown request %q; the binary and the Python package have different versions", r.method))
	}
	if err := executor.RecoverAsError(func() { response = handler(s, r) }); err != nil {
		return newErrorPacket(err)
	}
	return response
}
