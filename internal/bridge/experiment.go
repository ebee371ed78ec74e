package bridge

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/internal/traced"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// experimentArguments are the body of each request that builds an experiment.
type experimentArguments struct {
	Sections  string `json:"sections"` // an experiment file, in JSON
	Workers   int    `json:"workers"`
	Directory string `json:"directory"` // of the run

	// ClassCount is the length of a traced module's class axis, if the loss turns out to read classes.
	ClassCount int `json:"class_count"`

	Resume      bool   `json:"resume"`
	Cluster     string `json:"cluster"`
	EmitsRounds bool   `json:"emits_rounds"`
}

const documentName = "python"

// decodeExperiment builds the session's experiment. A traced module's program is in programDirectory.
func (s *session) decodeExperiment(arguments experimentArguments, programDirectory string) *starling.Experiment {
	doc := arguments.parseSections()
	overrides := s.snapshot.listOverrides()
	for key := range s.programs {
		overrides = append(overrides, key+".path="+string(must(json.Marshal(filepath.Join(programDirectory, key+rundir.ProgramSuffix)))))
	}
	if arguments.Resume { // the defaults of these keys were fixed when the run began
		stored, _ := rundir.ReadSettings(arguments.Directory) // resuming reports a directory that holds no run
		for key, section := range map[string]string{"rounds": "algorithm", "privacy.rounds": "privacy"} {
			if stored[key] != "" && doc.Has(section) && !doc.Has(key) {
				overrides = append(overrides, key+"="+stored[key])
			}
		}
	}
	s.experiment = must(starling.Decode(documentName, doc, overrides...))
	if e := s.experiment; e.Train.Loss.Target() == nn.Classes && arguments.ClassCount > 1 {
		e.Model.Classes = cmp.Or(e.Model.Classes, arguments.ClassCount)
	}
	if s.torch != nil {
		panicOnError(wrapInput(checkTorchDevice(s.experiment.Device)))
	}
	return s.experiment
}

func (s *session) newOptions(ctx context.Context, arguments experimentArguments) starling.Options {
	if s.torch != nil {
		arguments.Workers = cap(s.torch.idle)
	}
	return starling.Options{
		Workers: arguments.Workers,
		Note:    func(text string) { s.emit(ctx, "note", text) },
		Load: func(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
			switch {
			case s.dataset != nil:
				return s.dataset, nil
			case s.shared != nil:
				return s.shared.buildDataset(ctx, c, req)
			}
			var err error
			s.loaded, err = data.Load(ctx, c, req)
			return s.loaded, err
		},
	}
}

// verifyModel compares a traced module, the first blob, with PyTorch's results, the second, and makes it the model of
// the section whose key is the body, by default model.
func (s *session) verifyModel(r request) packet {
	verifyProgram(r.blobs[0], r.blobs[1])
	if s.programs == nil {
		s.programs = map[string][]byte{}
	}
	s.programs[cmp.Or(decodeBody[string](r.packet), "model")] = r.blobs[0]
	return packet{}
}

func verifyProgram(encoded, reference []byte) *traced.Program {
	program := must(traced.Decode(encoded))
	panicOnError(program.Verify(reference))
	return program
}

func (s *session) writeProgram(directory string) {
	for key, program := range s.programs {
		panicOnError(atomicfile.WriteFile(filepath.Join(directory, key+rundir.ProgramSuffix), program))
	}
}

// checkProgram rejects a module other than that of the run in directory.
func (s *session) checkProgram(directory string) {
	s.snapshot = s.snapshot.findStored(directory)
	for key, program := range s.programs {
		stored, err := os.ReadFile(filepath.Join(directory, key+rundir.ProgramSuffix))
		if s.torch == nil && traced.IsOpaque(stored) {
			panic(&traced.UnsupportedError{Operation: "the run in " + directory, Reason: "it began on the torch backend"})
		}
		if err == nil && !bytes.Equal(stored, program) {
			panic(wrapInput(option.Errorf(key, "the module, its initial weights or train.loss has changed since the run in %s began; "+
				"restore them, or start a new run. To get the same initial weights, pass a function that builds the module", directory)))
		}
	}
}

// runExperiment starts or resumes a run, and returns its directory.
func (s *session) runExperiment(r request) packet {
	arguments := decodeBody[experimentArguments](r.packet)
	options := s.newOptions(r.ctx, arguments)
	options.Start = func(directory string, sim *fl.Sim) {
		s.emit(r.ctx, "start", map[string]any{
			"directory": directory, "completed_rounds": sim.Totals().Rounds, "rounds": sim.Config().Rounds,
			"settings": must(rundir.ReadSettings(directory)),
		})
	}
	if arguments.EmitsRounds {
		options.Round = func(result fl.Result) { s.emit(r.ctx, "round", flattenResult(result)) }
	}

	directory, start := arguments.Directory, (*starling.Experiment).Resume
	if arguments.Resume {
		s.checkProgram(directory)
	} else {
		var discard func()
		directory, discard = s.createDirectory(directory)
		defer discard()
		s.writeProgram(directory)
		s.snapshot = s.snapshot.store(directory)
		start = (*starling.Experiment).Run
	}
	e := s.decodeExperiment(arguments, directory)
	if arguments.Cluster != "" {
		panicOnError(wrapInput(s.checkCluster()))
		options.Cluster = must(starling.Connect(r.ctx, arguments.Cluster, options.Note))
		defer options.Cluster.Close()
	}
	return newPacket("", must(start(e, r.ctx, directory, options)).Dir, nil)
}

// createDirectory creates the directory of a new run, under runs/ if path is "". discard undoes that, and removes the
// program, unless a run has started there.
func (s *session) createDirectory(path string) (_ string, discard func()) {
	_, statErr := os.Stat(path)
	_, snapshotErr := os.Lstat(filepath.Join(path, rundir.Pretrained))
	hadSnapshot := path != "" && snapshotErr == nil // which is then the user's own
	create := rundir.Create
	if path == "" {
		create, path = rundir.CreateUnique, filepath.Join("runs", time.Now().Format("python-20060102-150405"))
	}
	d, err := create(path)
	panicOnError(wrapInput(err))
	panicOnError(d.Close())
	return d.Path(), func() {
		d, err := rundir.Create(d.Path())
		if err != nil {
			return // it holds a run
		}
		for key := range s.programs {
			_ = os.Remove(d.Path(key + rundir.ProgramSuffix))
		}
		if !hadSnapshot {
			_ = os.RemoveAll(d.Path(rundir.Pretrained))
		}
		if d.Discard(); statErr != nil {
			_ = os.Remove(d.Path())
		}
	}
}

// checkCluster rejects an experiment that calls Python during a client's task.
func (s *session) checkCluster() error {
	const reason = "is Python code, which a cluster's workers cannot run, since they have no interpreter; remove the cluster"
	_, isPythonAlgorithm := s.experiment.Algorithm.(algorithm)
	switch {
	case s.torch != nil:
		return option.Errorf("model", "on the torch backend, training "+reason)
	case isPythonAlgorithm:
		return option.Errorf("algorithm", reason)
	case slices.ContainsFunc(s.experiment.Eval.Metrics, func(m metric.Metric) bool { _, ok := m.(pythonMetric); return ok }):
		return option.Errorf("eval.metrics", "a metric "+reason)
	case s.shared != nil && s.shared.IsRandom:
		return option.Errorf("data", "a Dataset's random transform "+reason)
	}
	return nil
}

// openWithoutDirectory calls use with an experiment whose program is in a temporary directory.
func (s *session) openWithoutDirectory(r request, use func(*fl.Sim)) {
	directory := must(os.MkdirTemp("", "starling"))
	defer os.RemoveAll(directory)
	s.writeProgram(directory)
	arguments := decodeBody[experimentArguments](r.packet)
	use(must(s.decodeExperiment(arguments, directory).Open(r.ctx, s.newOptions(r.ctx, arguments))))
}

// checkConformance runs the conformance suite.
func (s *session) checkConformance(r request) packet {
	s.openWithoutDirectory(r, func(sim *fl.Sim) {
		config := sim.Config()
		panicOnError(sim.Close())
		err := fltest.Check(r.ctx, config)
		if err != nil && !errors.As(err, new(*failure)) {
			panic(cmp.Or[error](r.ctx.Err(), &failure{Kind: "conformance", Message: fmt.Sprint("the algorithm does not conform: ", err)}))
		}
		panicOnError(err)
	})
	return packet{}
}

// flattenResult returns a round's metrics under their dotted keys.
func flattenResult(result fl.Result) map[string]number {
	metrics := map[string]number{"round": number(result.Round)}
	for key, value := range result.Metrics() {
		metrics[key] = number(value)
	}
	return metrics
}
