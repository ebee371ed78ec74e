package starling

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/option"
)

// runState is what a checkpoint holds besides the simulation. Its JSON is part of the checkpoint format.
type runState struct {
	Settings string `json:"settings"` // config.yaml
	Inputs          // without Trace, which the simulation verifies

	BuildInfo BuildInfo   `json:"engine"`
	Earlier   []BuildInfo `json:"earlier"`

	Log     rundir.LogOffset `json:"log"`
	Best    fl.Best          `json:"best"`
	Reached int              `json:"reached"`
}

// A Fingerprint identifies everything that a result depends on, besides the settings of its experiment.
type Fingerprint struct {
	BuildInfo
	Inputs
}

// Inputs are the content hashes of an experiment's data, initial weights, model file and device trace.
type Inputs struct {
	Data    string `json:"data"`
	Init    string `json:"init,omitempty"`
	Network string `json:"network,omitempty"`
	Models  string `json:"models,omitempty"`
	Trace   string `json:"trace,omitempty"`
}

// ComputeFingerprint returns the fingerprint of a simulation that e has opened.
func (e *Experiment) ComputeFingerprint(sim *fl.Sim) (Fingerprint, error) {
	inputs, err := e.fingerprintInputs(sim)
	if err == nil && e.Clock != nil && e.Clock.Trace != "" {
		inputs.Trace, err = hashFiles(e.Clock.Trace)
	}
	return Fingerprint{BuildInfo{Build(), sim.Kernels()}, inputs}, err
}

// fingerprintInputs hashes all inputs but the trace. A client may load model.init in any round, so that is among them.
func (e *Experiment) fingerprintInputs(sim *fl.Sim) (inputs Inputs, err error) {
	inputs = Inputs{Data: data.Fingerprint(sim.Config().Data), Network: sim.Network().SourceHash}
	if inputs.Models, err = e.hashNamedModels(sim); err == nil && e.Model.Init != "" {
		inputs.Init, err = e.hashInitialWeights(e.Model.Init)
	}
	return inputs, err
}

// hashFiles returns the SHA-256 of the files' concatenation.
func hashFiles(paths ...string) (string, error) {
	h := sha256.New()
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(h, f)
		if err = errors.Join(err, f.Close()); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(h.Sum(nil)), nil
}

var errNetworkChanged = option.Errorf("model", "the network's file has changed since the run began; restore it, or start a new run")

// validateCheckpoint takes the state of a checkpoint, after verifying that the settings and the inputs are unchanged.
func (r *run) validateCheckpoint(old runState) error {
	if err := r.checkSettings(old.Settings); err != nil {
		return err
	}
	switch now := r.state; {
	case old.Data != now.Data:
		return option.Errorf("data", "the examples have changed since the run began; restore them, or start a new run")
	case old.Init != now.Init:
		return option.Errorf("model.init", "%s has changed since the run began; restore it, or start a new run", r.Model.Init)
	case old.Models != now.Models:
		return option.Errorf("models", "a network's file or initial weights have changed since the run began; restore them, or start a new run")
	case old.Network != now.Network:
		return errNetworkChanged
	case old.BuildInfo != now.BuildInfo:
		r.options.warn(fmt.Sprintf("the run was made by %s, and this is %s; its results may not be bitwise identical to an uninterrupted run's", old.BuildInfo, now.BuildInfo))
		old.Earlier, old.BuildInfo = append(old.Earlier, old.BuildInfo), now.BuildInfo
	}
	old.Settings = r.state.Settings
	r.state = old
	return nil
}

// checkSettings compares the experiment with a checkpoint's settings. It decodes those first, to fill in the defaults
// of keys that the build that wrote them did not have.
func (r *run) checkSettings(settings string) error {
	path := r.dir.Path(rundir.Checkpoint)
	doc, err := option.Parse(path, []byte(settings))
	if err != nil {
		return err
	}
	doc.Relocate(rundir.NewLocator(r.dir.Path()).Locate)
	old, err := Decode(path, doc)
	if err != nil {
		return err
	}
	old.FillDefaults(r.sim.Config().Data)
	old.Rounds, old.Device = r.Rounds, r.Device // a resumed run may change these
	before, beforeErr := rundir.MarshalSettings(old)
	now, err := rundir.MarshalSettings(r.Experiment)
	if err = cmp.Or(beforeErr, err); err != nil {
		return err
	}
	for _, key := range now.ListPathKeys() { // files may move, since their content is verified
		if before[key] != "" && now[key] != "" {
			before[key] = now[key]
		}
	}
	if change := rundir.DescribeChange(before, now); change != "" {
		return fmt.Errorf("%s has changed since the checkpoint: %s; undo that, or start a new run", r.dir.Path(rundir.Config), change)
	}
	return nil
}

// checkSerializable rejects an experiment that config.yaml does not fully describe, since a resumed run and a cluster's
// workers have only that file.
func (e *Experiment) checkSerializable() error {
	const consequence = "so a resumed run or a cluster's worker would not have"
	if !e.Model.Start.Empty() {
		return option.Errorf("model.init", "the initial weights are set in Go, %s them; save them to a file, and name it here", consequence)
	}
	if e.Stages != nil {
		return fmt.Errorf("Config.Stages is set, %s those stages; register them with fl.Stages and list them in OwnStages", consequence)
	}
	config, err := option.Marshal(e)
	if err != nil {
		return err
	}
	decoded, err := Parse(rundir.Config, config)
	if err != nil {
		return err
	}
	if field := option.FindUnserializedField(e, decoded); field != "" {
		return fmt.Errorf("%s is not an option, %s it; export the field, or register the type with this value", field, consequence)
	}
	return nil
}
