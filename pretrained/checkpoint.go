package pretrained

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/storage/rundir"
)

// A checkpoint is the weights of a model, of which each tensor is read once, and then shared.
type checkpoint struct {
	stored  map[string]safetensors.Stored // by the names that normalizeName returns
	getHash func() string                 // of all files of the model

	mutex  sync.Mutex
	values map[string][]float32
}

// checkpoints lets the networks of a process, such as a sweep's, share the tensors of unchanged files.
var checkpoints = struct {
	sync.Mutex
	byVersion map[string]weak.Pointer[checkpoint]
}{byVersion: map[string]weak.Pointer[checkpoint]{}}

func openCheckpoint(s *source) (*checkpoint, error) {
	var files strings.Builder
	for _, name := range s.base.Names {
		info, err := os.Stat(s.base.getPath(name))
		if err != nil {
			return nil, err
		}
		fmt.Fprintln(&files, s.base.getPath(name), info.Size(), info.ModTime())
	}
	version := files.String()
	checkpoints.Lock()
	defer checkpoints.Unlock()
	if c := checkpoints.byVersion[version].Value(); c != nil {
		return c, nil
	}
	stored, err := safetensors.ReadHeaders(s.weightsPath)
	if err != nil {
		return nil, err
	}
	c := &checkpoint{stored: map[string]safetensors.Stored{}, values: map[string][]float32{}}
	c.getHash = sync.OnceValue(func() string { return hashFiles(s.base) })
	for name, tensor := range stored {
		if _, isRepeated := c.stored[s.config.normalizeName(name)]; isRepeated {
			return nil, fmt.Errorf("%s has tensor %s under two names", s.weightsPath, s.config.normalizeName(name))
		}
		c.stored[s.config.normalizeName(name)] = tensor
	}
	checkpoints.byVersion[version] = weak.Make(c)
	return c, nil
}

func hashFiles(r *repository) string {
	hash := xxhash.New()
	for _, name := range r.Names {
		fmt.Fprintln(hash, name, rundir.HashContent(r.getPath(name)))
	}
	return fmt.Sprintf("%016x", hash.Sum64())
}

var renameLegacyNorm = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias").Replace

// normalizeName maps all the names under which a checkpoint may store a tensor to one.
func (c *config) normalizeName(name string) string {
	if c.readsImages() {
		name = renameViT(name)
	}
	return renameLegacyNorm(strings.TrimPrefix(name, c.names.prefix))
}

// read sets the initial values of parameters, whose storedName the checkpoint has.
func (c *checkpoint) read(parameters []*parameter) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	unread := slices.DeleteFunc(slices.Clone(parameters), func(p *parameter) bool { return c.values[p.storedName] != nil })
	if err := checkMemory(unread); err != nil {
		return err
	}
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for _, p := range unread {
		readers.Go(func() (err error) {
			p.init.Values, err = readValues(p.name, c.stored[p.storedName])
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return err
	}
	for _, p := range unread {
		c.values[p.storedName] = p.init.Values
	}
	for _, p := range parameters {
		p.init.Values = c.values[p.storedName]
	}
	return nil
}

func readValues(name string, tensor safetensors.Stored) ([]float32, error) {
	if tensor.Integer {
		return nil, fmt.Errorf("tensor %s has an integer dtype; quantized weights are not supported", name)
	}
	values := make([]float32, dataset.CountElements(tensor.Shape))
	if err := tensor.ReadValues(values); err != nil {
		return nil, err
	} else if !kernel.IsFinite(values) {
		return nil, fmt.Errorf("tensor %s holds NaN or an infinity", name)
	}
	return values, nil
}

func checkMemory(parameters []*parameter) error {
	total := 0.0 // which cannot overflow
	for _, p := range parameters {
		count := 1.0
		for _, length := range p.shape {
			count *= float64(length)
		}
		total += count
	}
	if err := memlimit.Check(fmt.Sprintf("loading %.0f weights as float32", total), 4*total); err != nil {
		return fmt.Errorf("%w; use a smaller model", err)
	}
	return nil
}
