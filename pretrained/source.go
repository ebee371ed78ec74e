package pretrained

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/internal/hub"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// The files of a model and of an adapter.
const (
	configFile          = "config.json"
	weightsFile         = "model.safetensors"
	indexFile           = "model.safetensors.index.json"
	tokenizerFile       = "tokenizer.json"
	tokenizerConfigFile = "tokenizer_config.json"
	specialTokensFile   = "special_tokens_map.json"
	preprocessorFile    = "preprocessor_config.json"
	adapterConfigFile   = "adapter_config.json"
	adapterWeightsFile  = "adapter_model.safetensors"
)

// A source is a model whose files are on this machine, with its settings read.
type source struct {
	base, adapter *repository // adapter may be nil
	config        *config
	lora          *loraConfig // nil for full fine-tuning
	weightsPath   string
}

func (m Model) open(ctx context.Context, progress func(string, int64) io.WriteCloser) (*source, error) {
	s := new(source)
	if err := s.openBase(ctx, m.Source, progress); err != nil {
		return nil, option.Errorf("pretrained", "%w", err)
	}
	if m.LoRA != nil {
		s.lora = m.LoRA.convert(s.config)
	} else if m.Adapter != "" {
		if err := s.openAdapter(ctx, m.Adapter, progress); err != nil {
			return nil, option.Errorf("adapter", "%w", err)
		}
	}
	return s, nil
}

func (s *source) openBase(ctx context.Context, name string, progress func(string, int64) io.WriteCloser) (err error) {
	if s.base, err = openRepository(name, progress); err != nil {
		return err
	}
	if err = s.base.fetch(ctx, configFile); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; expected a model's directory or its name on Hugging Face's hub, and a PEFT directory goes in model.adapter", err)
	} else if err != nil {
		return err
	}
	if s.config, err = readConfig(s.base.getPath(configFile)); err != nil {
		return err
	}
	optional := []string{tokenizerFile, tokenizerConfigFile, specialTokensFile}
	if s.config.readsImages() {
		optional = []string{preprocessorFile}
	}
	for _, file := range optional {
		if err := s.base.fetch(ctx, file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if remote := s.base.remote; remote != nil && !remote.IsCached(weightsFile) && !remote.IsCached(indexFile) {
		if err := checkMemory(newNetwork(s, nn.Task{Outputs: 1}).parameters); err != nil { // before a long download
			return err
		}
	}
	return s.fetchWeights(ctx)
}

func (s *source) fetchWeights(ctx context.Context) error {
	file, err := weightsFile, s.base.fetch(ctx, weightsFile)
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(s.base.fetch(ctx, indexFile), fs.ErrNotExist) {
		file, err = indexFile, s.base.fetch(ctx, indexFile)
	}
	if err != nil {
		return adviseOnPickle(err, "pytorch_model.bin")
	}
	s.weightsPath = s.base.getPath(file)
	shards, err := safetensors.ListShards(s.weightsPath)
	for i := 0; i < len(shards) && err == nil; i++ {
		err = s.base.fetch(ctx, shards[i])
	}
	return err
}

func (s *source) openAdapter(ctx context.Context, name string, progress func(string, int64) io.WriteCloser) (err error) {
	if s.adapter, err = openRepository(name, progress); err != nil {
		return err
	}
	if err := s.adapter.fetch(ctx, adapterConfigFile); err != nil {
		return err
	}
	if s.lora, err = readLoRAConfig(s.adapter.getPath(adapterConfigFile), s.config); err != nil {
		return err
	}
	return adviseOnPickle(s.adapter.fetch(ctx, adapterWeightsFile), "adapter_model.bin")
}

func adviseOnPickle(err error, pickleFile string) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; pickled weights, such as %s, can execute code and are not read, so save them as safetensors with save_pretrained", err, pickleFile)
	}
	return err
}

// A repository is a directory, or a model on the hub. Its Files are those that have been fetched.
type repository struct {
	Files
	name   string
	remote *hub.Repository // nil for a directory
}

func openRepository(name string, progress func(string, int64) io.WriteCloser) (r *repository, err error) {
	r = &repository{name: name}
	if option.IsPath(name, "") {
		info, err := os.Stat(name)
		if r.Directory = name; err == nil && !info.IsDir() {
			err = fmt.Errorf("%s is a file; give the directory that save_pretrained wrote", name)
		}
		return r, err
	}
	if r.remote, err = hub.Open(name); err != nil {
		return nil, fmt.Errorf("there is no such directory, and %w", err)
	}
	r.remote.Progress = progress
	return r, nil
}

// fetch makes a file available at getPath. If there is none, the error is [fs.ErrNotExist].
func (r *repository) fetch(ctx context.Context, file string) error {
	if r.remote != nil {
		path, err := r.remote.Get(ctx, file)
		if err != nil {
			return err
		}
		r.Directory = filepath.Clean(strings.TrimSuffix(path, filepath.Clean(file)))
	}
	if info, err := os.Stat(r.getPath(file)); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", r.getPath(file))
	}
	if !r.has(file) {
		r.Names = append(r.Names, file)
	}
	return nil
}

func (r *repository) has(file string) bool { return slices.Contains(r.Names, file) }

func (r *repository) getPath(file string) string { return filepath.Join(r.Directory, file) }

// splitName returns the directory or the hub name, and the commit of the latter.
func (r *repository) splitName() (name, commit string) {
	if r.remote == nil {
		return r.name, ""
	}
	name, _, _ = strings.Cut(r.name, "@")
	return name, r.remote.Commit()
}

func (r *repository) getPinnedName() string {
	if name, commit := r.splitName(); commit != "" {
		return name + "@" + commit
	}
	return r.name
}
