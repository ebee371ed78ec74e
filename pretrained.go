package starling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/fileset"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/option"
	"github.com/starling/starling/pretrained"
)

// DefaultMaxNewTokens is the limit on the length of each text that [Predict] generates.
const DefaultMaxNewTokens = 128

// pinModel downloads a pretrained model, and returns a copy of e in which its hub names are pinned to their commits.
// For any other model it returns e.
func (e *Experiment) pinModel(ctx context.Context, o Options) (*Experiment, error) {
	model, ok := e.Model.Net.(pretrained.Model)
	if !ok {
		return e, nil
	}
	model, err := model.Fetch(ctx, o.Download)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), e.newInputError(option.Under("model", err)))
	}
	pinned := *e
	pinned.Model.Net = model
	return &pinned, nil
}

// describePreprocessing adds the preprocessing of a pretrained model to req. For any other model it does nothing.
func (e *Experiment) describePreprocessing(req *data.Request) (err error) {
	model, ok := e.Model.Net.(pretrained.Model)
	if !ok {
		return nil
	}
	if req.Preprocessor, err = model.ReadPreprocessor(); err != nil {
		return option.Under("model", err)
	}
	req.Input.ChannelAxis = "first"
	if t := req.Preprocessor.Tokenizer; t != nil {
		req.Tokens, req.Input = true, data.ModelInput{Vocab: t.Vocab}
	}
	return nil
}

// listPretrainedPaths returns the files of a pretrained model and its adapter, or nil if they cannot be listed.
func (e *Experiment) listPretrainedPaths() (paths []string) {
	model, ok := e.Model.Net.(pretrained.Model)
	if !ok {
		return nil
	}
	directories, _ := model.ListFiles()
	for _, directory := range directories {
		for _, name := range directory.Names {
			paths = append(paths, filepath.Join(directory.Directory, name))
		}
	}
	return paths
}

// bundlePretrained returns the files of a pretrained model and its adapter, by their paths or hub names.
func (e *Experiment) bundlePretrained() (map[string]bundledFile, error) {
	inputs := map[string]bundledFile{}
	model, ok := e.Model.Net.(pretrained.Model)
	if !ok {
		return inputs, nil
	}
	directories, err := model.ListFiles()
	for name, directory := range directories {
		files, err := fileset.Read(directory.Directory, directory.Names...)
		if err != nil {
			return nil, err
		}
		inputs[name] = bundledFile{".", files}
	}
	return inputs, err
}

// exportDirectory writes a pretrained model of the run as a new directory.
func (r *run) exportDirectory(ctx context.Context, pick Pick, directory string) error {
	if entries, err := os.ReadDir(directory); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &InputError{fmt.Errorf("%s exists, and is not an empty directory; remove it, or choose another name", directory)}
	}
	predictor, recipe, err := r.predictor(ctx, pick)
	if err != nil {
		return inputError(ctx, err)
	}
	if directory, err = filepath.Abs(directory); err != nil {
		return err
	} else if err := os.MkdirAll(filepath.Dir(directory), 0o777); err != nil {
		return err
	}
	staging, err := atomicfile.NewStagingDir(filepath.Dir(directory))
	if err != nil {
		return err
	}
	staged, mode := filepath.Join(staging.Path, "model"), fs.FileMode(0o777)
	if r.getExportMode(pick) == atomicfile.Private {
		mode = 0o700
	}
	if err = os.Mkdir(staged, mode); err == nil {
		err = r.Model.Net.(pretrained.Model).Save(staged, predictor.Weights, predictor.Task, recipe.Labels.Names)
	}
	if err == nil {
		_ = os.Remove(directory) // which is empty or absent
		err = os.Rename(staged, directory)
	}
	return errors.Join(err, staging.Remove())
}

// exportsDirectory reports whether the run in dir has a pretrained model, and extension is not that of a weight file.
func exportsDirectory(dir, extension string) bool {
	if slices.Contains([]string{".safetensors", ".onnx", ".pt", ".pth", ".bin", ".ckpt", ".gguf"}, extension) {
		return false
	}
	doc, err := option.ReadFile(filepath.Join(dir, rundir.Config))
	return err == nil && doc.Has("model.pretrained")
}

// attachTokenizer gives a stored recipe the tokenizer of the run's model, if it reads text with one.
func (r *run) attachTokenizer(recipe *data.Recipe) error {
	model, ok := r.Model.Net.(pretrained.Model)
	if !ok || recipe.Text == nil {
		return nil
	}
	preprocessor, err := model.ReadPreprocessor()
	if err == nil {
		recipe.Text.Tokenizer = preprocessor.Tokenizer
	}
	return err
}

// generate writes the continuation of each prompt at path, as CSV.
func (r *run) generate(ctx context.Context, predictor *fl.Predictor, recipe *data.Recipe, path string, maxNewTokens int, out io.Writer) error {
	names, prompts, err := data.ReadPrompts(ctx, recipe, path)
	if err != nil {
		return inputError(ctx, err)
	}
	texts, err := r.Model.Net.(pretrained.Model).Generate(ctx, predictor.Weights, prompts, maxNewTokens)
	if err != nil {
		return inputError(ctx, fmt.Errorf("%s: %w", path, err))
	}
	err = rundir.EncodeCSV(out, func(yield func([]any) bool) {
		if !yield([]any{"example", "prediction"}) {
			return
		}
		for text := range texts {
			if !yield([]any{names[0], text}) {
				return
			}
			names = names[1:]
		}
	})
	return cmp.Or(err, ctx.Err())
}
