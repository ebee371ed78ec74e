package starling

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
	"github.com/starling/starling/onnx"
)

// onCPU is the override that lets any machine read a run that was trained on a GPU.
const onCPU = "device={name: cpu}"

// A Pick selects one of a run's models. Its zero value selects the global model of the last round.
type Pick struct {
	Client string // the id of the client whose personalized model to select
	Best   bool   // of the round that eval.best chose
}

// Export writes a model of the run in dir to a safetensors or an ONNX file, or a pretrained one to a new directory for
// from_pretrained. It does not modify the run. Only the global model of a finished run can be exported without the dataset.
func Export(ctx context.Context, dir string, pick Pick, file string, o Options) error {
	ext := strings.ToLower(filepath.Ext(file))
	isDirectory := exportsDirectory(dir, ext)
	if ext != ".safetensors" && ext != ".onnx" && !isDirectory {
		return &InputError{fmt.Errorf("cannot export to %s: the name must end in .safetensors or .onnx, or be a directory for a run with model.pretrained", file)}
	}
	d, err := rundir.View(dir)
	if err != nil {
		return &InputError{err}
	}
	r := &run{options: o, dir: d}
	defer r.close()
	if isDirectory {
		return r.exportDirectory(ctx, pick, file)
	}
	if err := CheckOutput(file, dir); err != nil {
		return err
	}
	if ext == ".onnx" {
		return r.exportNetwork(ctx, pick, file)
	}
	model, err := r.model(ctx, pick)
	if err != nil {
		return inputError(ctx, err)
	}
	if r.partial(pick) {
		o.warn("the part of this model that stays on the clients has its initial weights; --client exports a complete personalized model")
	}
	if r.sim != nil { // a finished run's file is complete already
		model = r.pickModel(pick).Net.StateDict.Expand(model)
	}
	var recipe data.Recipe
	if readJSON(d.Path(rundir.Data), &recipe) == nil && recipe.Schema().TargetScaling.Std != nil {
		o.warn(fmt.Sprintf("the outputs are standardized, as labels.scaling in %s says; an ONNX export gives the original units", d.Path(rundir.Data)))
	}
	return r.getExportMode(pick).Write(file, func(out io.Writer) error { return weightfile.Write(out, model) })
}

// getExportMode hides a personalized model, which is outside the privacy guarantee, from other users.
func (r *run) getExportMode(pick Pick) atomicfile.Mode {
	return atomicfile.GetMode(pick.Client != "" && r.Privacy != nil)
}

// partial reports whether the selected model, once it has been loaded, lacks a part that stays on the clients.
func (r *run) partial(pick Pick) bool {
	if r.sim != nil {
		return pick.Client == "" && !r.sim.HasCompleteGlobalModel()
	}
	summary, err := ReadSummary(r.dir.Path())
	return err == nil && summary.Partial
}

// inputError wraps err in an [*InputError], unless ctx was canceled.
func inputError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return &InputError{err}
}

func (r *run) exportNetwork(ctx context.Context, pick Pick, file string) error {
	model, recipe, err := r.predictor(ctx, pick)
	if err != nil {
		return inputError(ctx, err)
	}
	text, err := json.Marshal(recipe)
	if err != nil {
		return err
	}
	encoded, err := onnx.Encode(restoreUnits(model.Forward, recipe.Schema().TargetScaling), model.Weights, model.Task, map[string]string{"starling.data": string(text)})
	if err != nil {
		return &InputError{err}
	}
	if s := recipe.Scaling; s.Mean != nil || s.Pixels > 1 || s.Rule == "image" || recipe.Features != nil {
		r.options.warn(fmt.Sprintf("the network reads examples that are encoded and scaled as %s says", r.dir.Path(rundir.Data)))
	}
	return r.getExportMode(pick).WriteFile(file, encoded)
}

// restoreUnits returns forward with its outputs in the targets' original units.
func restoreUnits(forward nn.Layer, scaling data.TargetScaling) nn.Layer {
	if scaling.Std == nil {
		return forward
	}
	return func(p nn.Params, x graph.Value) graph.Value {
		readVector := func(values []float64) graph.Value {
			storage := make([]float32, len(values))
			for i, value := range values {
				storage[i] = float32(value)
			}
			return p.Graph().Read(storage, len(storage))
		}
		return forward(p, x).Mul(readVector(scaling.Std)).Add(readVector(scaling.Mean))
	}
}

// predictor returns a model of the run, and the preprocessing of its inputs.
func (r *run) predictor(ctx context.Context, pick Pick) (*fl.Predictor, *data.Recipe, error) {
	w, err := r.model(ctx, pick)
	if err != nil {
		return nil, nil, err
	}
	if r.partial(pick) {
		return nil, nil, errors.New("a part of this model stays on the clients, so the global model cannot predict; name a client")
	}
	recipe := new(data.Recipe)
	if err := readJSON(r.dir.Path(rundir.Data), recipe); err != nil {
		return nil, nil, err
	}
	if recipe.Shape == nil && r.sim == nil { // the schema is not stored, so load the dataset
		if err := r.restore(ctx, "", onCPU); err != nil {
			return nil, nil, err
		}
	}
	if r.sim != nil {
		if m := r.pickModel(pick); m.Name != "" {
			r.Experiment = new(*r.Experiment)
			r.Model = m.Section
		}
		p, err := fl.NewPredictor(r.Config, r.sim.Config().Data.Schema, w)
		return p, recipe, err
	}
	summary, err := ReadSummary(r.dir.Path())
	if err != nil {
		return nil, nil, err
	}
	if r.Experiment, err = loadStored(r.dir.Path()); err != nil {
		return nil, nil, err
	}
	p, err := fl.NewPredictor(r.Config, recipe.Schema(), w)
	if err == nil && p.Network.SourceHash != summary.Network {
		err = errNetworkChanged
	}
	if err != nil {
		return nil, nil, r.newInputError(err)
	}
	return p, recipe, nil
}

func (r *run) model(ctx context.Context, pick Pick) (model nn.Weights, err error) {
	name, finished := rundir.Model, r.dir.Has(rundir.Summary)
	if pick.Best {
		name = rundir.Best
	}
	if pick.Client == "" && finished && r.dir.Has(name) {
		return weightfile.Load(r.dir.Path(name))
	}
	if err := r.restore(ctx, "", onCPU); err != nil { // the directory may be read-only
		return model, err
	}
	if !finished {
		r.options.warn(fmt.Sprintf("the run is not finished; its checkpoint is of round %d", r.checkpointRound))
	}
	switch {
	case pick.Best && r.state.Best.Round == 0:
		return model, errors.New("the run has chosen no best round; that needs eval.best")
	case pick.Client != "" && pick.Best:
		return r.sim.BestPersonalized(ctx, pick.Client)
	case pick.Client != "":
		return r.sim.Personal(ctx, pick.Client)
	case pick.Best:
		model = r.sim.BestGlobal()
	default:
		model = r.sim.Shared()
	}
	if model.Empty() {
		return model, fmt.Errorf("the run has no global model; name a client, such as %s", r.sim.Clients().Name(0))
	}
	return model, nil
}
