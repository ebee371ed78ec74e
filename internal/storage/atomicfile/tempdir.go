package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// StagingPrefix starts the name of a directory from [NewStagingDir].
const StagingPrefix = ".partial-"

const lockName = ".lock"

// A TempDir is a temporary directory that only its owner can access. It is locked while its process runs, which is how
// a later process recognizes one that a crash has left.
type TempDir struct {
	Path string
	lock *flock.Flock
}

// NewStagingDir returns a temporary directory in parent, for outputs that are renamed into parent once complete.
func NewStagingDir(parent string) (*TempDir, error) { return NewTempDir(parent, StagingPrefix) }

// NewTempDir creates a directory in parent whose name is prefix and a number, after it has called [RemoveStale].
func NewTempDir(parent, prefix string) (*TempDir, error) {
	RemoveStale(parent, prefix)
	for {
		path, err := os.MkdirTemp(parent, prefix)
		if err != nil {
			return nil, err
		}
		d := newTempDir(path)
		// A concurrent RemoveStale can delete the directory before it is locked. A file system without locks is no error.
		locked, err := d.lock.TryLock()
		if _, statErr := os.Stat(d.lock.Path()); locked && statErr == nil || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return d, nil
		}
		_ = d.lock.Close()
	}
}

func newTempDir(path string) *TempDir {
	return &TempDir{path, flock.New(filepath.Join(path, lockName))}
}

// Remove deletes the directory with its contents.
func (d *TempDir) Remove() error {
	_ = os.RemoveAll(d.Path)
	_ = d.lock.Close()
	return os.RemoveAll(d.Path) // Windows and NFS keep the lock file while it is open
}

// RemoveStale deletes the directories that [NewTempDir] created in parent with prefix, and whose processes have died.
func RemoveStale(parent, prefix string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		number, found := strings.CutPrefix(entry.Name(), prefix)
		if !found || !entry.IsDir() || number == "" || strings.Trim(number, "0123456789") != "" {
			continue
		}
		d := newTempDir(filepath.Join(parent, entry.Name()))
		if os.Remove(d.Path) == nil { // it was empty, and creating its lock file would race with its creator
			continue
		}
		if locked, _ := d.lock.TryLock(); locked {
			_ = d.Remove()
		}
	}
}
