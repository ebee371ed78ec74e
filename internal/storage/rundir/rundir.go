// Package rundir manages the directory of one run: its files, its lock and its logs.
package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/fileset"
)

// The contents of a run directory. Config is written first and Summary last, so they mark a run and a finished run.
const (
	Config      = "config.yaml"
	Inputs      = "inputs.json"
	Checkpoint  = "checkpoint"
	Metrics     = "metrics.jsonl"
	TensorBoard = "tensorboard"
	Data        = "data.json"
	Partition   = "partition.json"
	Model       = "model.safetensors"
	Best        = "best.safetensors"
	Clients     = "clients.csv"
	Divergence  = "diverged.txt"
	Summary     = "summary.json"

	// ProgramSuffix follows a section's key, such as model, in the name of a traced PyTorch module. It is an input, which is written before the run starts.
	ProgramSuffix = ".program.safetensors"
	// Pretrained is the directory that holds a transformers module instead.
	Pretrained = "pretrained"

	lockFile = ".lock"
)

// SweepManifest marks the directory of a sweep.
const SweepManifest = "sweep.json"

var contents = []string{Config, Inputs, Checkpoint, Metrics, TensorBoard, Data, Partition, Model, Best, Clients, Divergence, Summary}

// A Dir is a run directory that this process has locked. The system releases the lock if the process dies.
type Dir struct {
	path    string
	lock    *flock.Flock
	created bool // by this process

	private bool
}

// Create locks the directory for a new run, creating it if necessary. It may hold other files, but none of a run's.
func Create(path string) (*Dir, error) {
	d := &Dir{path: path, created: !exists(path)}
	if err := CheckUnused(path); err != nil { // before the lock, which would leave a file
		return nil, err
	}
	if err := os.MkdirAll(path, 0o777); err != nil {
		return nil, err
	}
	if err := d.acquire((*flock.Flock).TryLock); err != nil {
		return nil, err
	}
	if err := CheckUnused(path); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// CreateUnique creates a directory named base, or else base-2, base-3 and so on, and locks it for a new run.
func CreateUnique(base string) (*Dir, error) {
	if err := os.MkdirAll(filepath.Dir(base), 0o777); err != nil {
		return nil, err
	}
	path := base
	for n := 2; ; n++ {
		err := os.Mkdir(path, 0o777)
		if err == nil {
			d := &Dir{path: path, created: true}
			return d, d.acquire((*flock.Flock).TryLock)
		}
		if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		path = fmt.Sprintf("%s-%d", base, n)
	}
}

// Open locks an earlier run's directory, to continue the run.
func Open(path string) (*Dir, error) {
	atomicfile.RemoveStale(path, atomicfile.StagingPrefix) // resuming a finished run writes no file, which would do this
	return open(path, (*flock.Flock).TryLock)
}

// View locks an earlier run's directory for reading, which several processes can do at once.
func View(path string) (*Dir, error) { return open(path, (*flock.Flock).TryRLock) }

// IsReadOnly reports whether [View] has opened the directory.
func (d *Dir) IsReadOnly() bool { return d.lock.RLocked() }

func open(path string, try func(*flock.Flock) (bool, error)) (*Dir, error) {
	d := &Dir{path: path}
	if !d.Has(Config) {
		return nil, fmt.Errorf("%s is not a run directory: it has no %s", path, Config)
	}
	return d, d.acquire(try)
}

func (d *Dir) acquire(try func(*flock.Flock) (bool, error)) error {
	d.lock = flock.New(d.Path(lockFile), flock.SetPermissions(0o666))
	ok, err := try(d.lock)
	if err == nil && !ok {
		return fmt.Errorf("%s is in use by another process; wait for it to end, or stop it", d.path)
	}
	return err
}

// CheckUnused returns an error if the directory holds any of a run's files.
func CheckUnused(path string) error {
	for _, name := range contents {
		if exists(filepath.Join(path, name)) {
			return fmt.Errorf("%s already holds %s, and a run is never overwritten; resume it, or choose another directory", path, name)
		}
	}
	return nil
}

// IsRunFile reports whether path is, or would be, one of some run's own files.
func IsRunFile(path string) bool {
	return slices.Contains(contents, filepath.Base(path)) && exists(filepath.Join(filepath.Dir(path), Checkpoint))
}

// Path returns the path of a file in the directory, or without a name that of the directory.
func (d *Dir) Path(name ...string) string { return filepath.Join(d.path, filepath.Join(name...)) }

// Has reports whether the directory holds the named file.
func (d *Dir) Has(name string) bool { return exists(d.Path(name)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// ReadFiles returns the run's files, with the summary last.
func (d *Dir) ReadFiles() (fileset.Files, error) {
	return fileset.Read(d.path, slices.DeleteFunc(slices.Clone(contents), func(name string) bool { return !d.Has(name) })...)
}

// WriteFiles writes the files of a run that a cluster's worker has executed.
func (d *Dir) WriteFiles(files fileset.Files) error {
	for _, f := range files {
		if top, _, _ := strings.Cut(filepath.ToSlash(filepath.Clean(f.Name)), "/"); !slices.Contains(contents, top) {
			return fmt.Errorf("%q is not one of a run's files", f.Name)
		}
	}
	return files.Write(d.path)
}

// Discard undoes [Create] or [CreateUnique] for a run that could not start.
func (d *Dir) Discard() {
	for _, name := range contents {
		_ = os.RemoveAll(d.Path(name))
	}
	_ = d.Close()
	_ = os.Remove(d.Path(lockFile))
	if d.created {
		_ = os.Remove(d.path)
	}
}

// Close releases the lock.
func (d *Dir) Close() error { return d.lock.Close() }
