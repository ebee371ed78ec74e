package rundir

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/option"
)

var pathKeyPattern = regexp.MustCompile(`^(data\.(path|central)|clock\.trace|(model|models\.[^.]+)\.(init|onnx|path|pretrained|adapter))$`)

// IsPathKey reports whether key is a built-in key of config.yaml that names a file. A checkpoint verifies the content of each.
func IsPathKey(key string) bool { return pathKeyPattern.MatchString(key) }

// ListPathKeys returns the keys that [IsPathKey] accepts, sorted.
func (s Settings) ListPathKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(key string) bool { return !IsPathKey(key) })
}

// An Input is a file or directory that a run reads: an entry of inputs.json.
type Input struct {
	Path     string `json:"path"`               // as in config.yaml
	Relative string `json:"relative,omitempty"` // to the run directory, with slashes
	Hash     string `json:"hash,omitempty"`     // from [HashContent]
}

// WriteInputs writes inputs.json into dir, with relative paths that start from finalDir, to which dir will be renamed.
func WriteInputs(dir, finalDir string, inputs []Input, mode atomicfile.Mode) error {
	for i, input := range inputs {
		relative, _ := filepath.Rel(makeAbsolute(finalDir), makeAbsolute(input.Path)) // there is none across Windows drives
		inputs[i].Relative = filepath.ToSlash(relative)
	}
	return mode.WriteJSON(filepath.Join(dir, Inputs), append([]Input{}, inputs...))
}

// ReadInputs returns the entries of inputs.json in dir, or nil if that cannot be read.
func ReadInputs(dir string) (inputs []Input) {
	text, err := os.ReadFile(filepath.Join(dir, Inputs))
	if err != nil || json.Unmarshal(text, &inputs) != nil {
		return nil
	}
	return inputs
}

func makeAbsolute(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// A Locator finds the inputs of a run whose project may have been moved or copied.
type Locator struct {
	dir    string // absolute
	inputs []Input
}

// NewLocator returns the locator of the run in dir.
func NewLocator(dir string) Locator { return Locator{makeAbsolute(dir), ReadInputs(dir)} }

func (l Locator) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(l.dir, path)
}

// GetInput returns the record of a path in config.yaml.
func (l Locator) GetInput(path string) (input Input, found bool) {
	index := slices.IndexFunc(l.inputs, func(input Input) bool { return l.resolve(input.Path) == l.resolve(path) })
	if index < 0 {
		return Input{}, false
	}
	return l.inputs[index], true
}

// Locate returns where a path in config.yaml is now: at its recorded relative path, unless the content there has
// another hash and the original path still exists.
func (l Locator) Locate(path string) string {
	path = l.resolve(path)
	input, _ := l.GetInput(path)
	moved := l.resolve(filepath.FromSlash(input.Relative))
	if input.Relative != "" && moved != path && exists(moved) && (!exists(path) || HashContent(moved) == input.Hash) {
		return moved
	}
	return path
}

// Search is [Locator.Locate] for a caller that verifies the content. If the path is missing, as after the move of a run
// without inputs.json, it looks for the longest suffix of the path in each directory above the run, nearest first.
func (l Locator) Search(path string) string {
	if path = l.Locate(path); exists(path) {
		return path
	}
	input, _ := l.GetInput(path)
	names := strings.Split(path, string(filepath.Separator))
	for parent := filepath.Dir(l.dir); parent != filepath.Dir(parent); parent = filepath.Dir(parent) {
		for i := 1; i < len(names); i++ {
			candidate := filepath.Join(parent, filepath.Join(names[i:]...))
			if exists(candidate) && (input.Hash == "" || HashContent(candidate) == input.Hash) {
				return candidate
			}
		}
	}
	return path
}

// ReadExperiment parses an experiment file. If that is a run's config.yaml, its paths follow a move of the project.
func ReadExperiment(path string) (*option.Document, error) {
	doc, err := option.ReadFile(path)
	if err == nil && filepath.Base(path) == Config {
		doc.Relocate(NewLocator(filepath.Dir(path)).Locate)
	}
	return doc, err
}
