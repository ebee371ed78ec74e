package starling

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// listFiles returns an input's path, followed by the files that it refers to: a model's external data, or the shards
// of model.init. After an error, it still returns the first.
func (e *Experiment) listFiles(path string) ([]string, error) {
	sections := e.ListModelsInUse()
	for _, section := range sections {
		if slices.Contains(option.ListPaths(section.Net), path) {
			if paths, err := nn.ListFiles(section.Net); slices.Index(paths, path) == 0 {
				return paths, err
			}
		}
	}
	paths := []string{path}
	if !slices.ContainsFunc(sections, func(m fl.Model) bool { return m.Init == path }) {
		return paths, nil
	}
	shards, err := safetensors.ListShards(path)
	for _, name := range shards {
		paths = append(paths, filepath.Join(filepath.Dir(path), name))
	}
	return paths, err
}

// CheckOutput returns an [*InputError] if writing outputPath would replace a file of any run, or an input of the run
// in one of runDirectories, by any path or link.
func CheckOutput(outputPath string, runDirectories ...string) error {
	if rundir.IsRunFile(outputPath) {
		return &InputError{fmt.Errorf("%s belongs to a run; choose another name", outputPath)}
	}
	output, err := os.Stat(outputPath)
	if err != nil {
		return nil // there is no file to replace
	}
	for _, directory := range runDirectories {
		var inputs []string
		entries, _ := os.ReadDir(directory)
		for _, entry := range entries {
			if path := filepath.Join(directory, entry.Name()); rundir.IsRunFile(path) {
				inputs = append(inputs, path)
			}
		}
		e, err := loadStored(directory)
		if err != nil {
			return &InputError{fmt.Errorf("%s exists, and may be an input of the run; remove it, or choose another name: %w", outputPath, err)}
		}
		for _, path := range option.ListPaths(e) {
			paths, _ := e.listFiles(path) // a missing or corrupt file refers to no others
			inputs = append(inputs, paths...)
		}
		inputs = append(inputs, e.listPretrainedPaths()...)
		for _, input := range inputs {
			if containsFile(input, output) {
				return &InputError{fmt.Errorf("the run in %s reads %s, and still needs it; choose another name", directory, outputPath)}
			}
		}
	}
	return nil
}

// outputExtensions are those of exports and reports. No reader loads such a file from a data directory.
var outputExtensions = []string{".onnx", ".safetensors", ".html", ".svg", ".pdf"}

// containsFile reports whether input is file, or a directory from which file is read.
func containsFile(input string, file fs.FileInfo) (found bool) {
	isFile := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, file)
	}
	_ = fs.WalkDir(os.DirFS(input), ".", func(name string, _ fs.DirEntry, _ error) error {
		found = found || !slices.Contains(outputExtensions, strings.ToLower(filepath.Ext(name))) && isFile(filepath.Join(input, name))
		return nil
	})
	return found || isFile(input)
}

// loadStored reads the experiment of the run in dir, with the current paths of its inputs. The caller verifies their
// content against the checkpoint or the summary.
func loadStored(dir string, overrides ...string) (*Experiment, error) {
	path := filepath.Join(dir, rundir.Config)
	doc, err := option.ReadFile(path)
	if err != nil {
		return nil, &InputError{err}
	}
	doc.Relocate(rundir.NewLocator(dir).Search)
	e, err := Decode(path, doc, overrides...)
	if err != nil {
		return nil, err
	}
	if model, ok := e.Model.Net.(nn.FileModel); ok {
		e.Model.Net = model.Migrate(func(key string) bool { return doc.Has("model." + key) })
	}
	return e, nil
}

// hashInputs returns the files and directories that the experiment reads, with their content hashes.
func (e *Experiment) hashInputs() (inputs []rundir.Input) {
	for _, path := range option.ListPaths(e) {
		input := rundir.Input{Path: path}
		if e.Data.Source == nil || path != e.Data.Path { // a built-in dataset is identified by its name
			input.Hash = rundir.HashContent(path)
		}
		inputs = append(inputs, input)
	}
	return inputs
}

// writeInputs writes inputs.json, by which a moved run finds its inputs and a table identifies its data.
func (r *run) writeInputs() error {
	return rundir.WriteInputs(r.dir.Path(), r.dir.Path(), r.hashInputs(), r.dir.GetMode(rundir.Inputs))
}
