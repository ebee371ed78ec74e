package rundir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/starling/starling/internal/storage/atomicfile"
)

// outsideGuarantee lists the contents that differential privacy does not cover.
var outsideGuarantee = []string{Inputs, Checkpoint, Metrics, TensorBoard, Partition, Best, Clients, Divergence, Summary}

// GetMode returns the mode with which to write the named file: private if [Dir.Restrict] has been called and the file
// is outside the privacy guarantee.
func (d *Dir) GetMode(name string) atomicfile.Mode {
	return atomicfile.GetMode(d.private && slices.Contains(outsideGuarantee, name))
}

// Restrict marks the run as private, and makes its files outside the privacy guarantee accessible to their owner
// alone. It creates the checkpoint directory, whose mode protects the files that are written to it later.
func (d *Dir) Restrict() error {
	d.private = true
	if err := os.MkdirAll(d.Path(Checkpoint), 0o700); err != nil {
		return err
	}
	for _, name := range outsideGuarantee {
		if err := filepath.WalkDir(d.Path(name), restrictEntry); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func restrictEntry(path string, _ fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm()&0o077 == 0 {
		return err
	}
	return os.Chmod(path, info.Mode()&^0o077)
}
