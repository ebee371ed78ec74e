package sweep

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/rundir"
)

// recordFile is in each trial's directory.
const recordFile = "cell.json"

// A record identifies the build and inputs that started a trial, and says whether it diverged. It is written before any of the run's own files.
type record struct {
	starling.Fingerprint
	Failure string `json:"failure,omitempty"`
}

// Read returns the sweep that last ran in dir, for inspection; it cannot be run. If there is none, the error is
// [fs.ErrNotExist].
func Read(dir string) (*Sweep, error) {
	var s Sweep
	path := filepath.Join(dir, rundir.SweepManifest)
	if err := readJSON(path, &s); err != nil {
		return nil, err
	}
	for _, c := range s.Trials {
		if !filepath.IsLocal(c.Directory) {
			return nil, fmt.Errorf("%s: %q is not a directory within the sweep's", path, c.Directory)
		}
	}
	return &s, nil
}

// WriteManifest makes dir the directory of s, for [Read]. [Sweep.Run] calls it.
func (s *Sweep) WriteManifest(dir string) error {
	if err := checkDirectory(dir); err != nil {
		return err
	}
	return writeJSON(dir, rundir.SweepManifest, s, atomicfile.Public)
}

func checkDirectory(dir string) error {
	if rundir.CheckUnused(dir) != nil {
		return fmt.Errorf("%s holds a single run; give the sweep a separate directory", dir)
	}
	return nil
}

// ReadFailure returns the divergence error of the run in dir, or "" if it did not diverge.
func ReadFailure(dir string) string {
	var r record
	_ = readJSON(filepath.Join(dir, recordFile), &r) // a run outside a sweep has no record
	divergence, _ := os.ReadFile(filepath.Join(dir, rundir.Divergence))
	return cmp.Or(r.Failure, strings.TrimSpace(string(divergence)))
}

func readJSON(path string, v any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, v); err != nil {
		return fmt.Errorf("%s is corrupt: %w", path, err)
	}
	return nil
}

// writeRecord writes the job's record into dir. It holds a hash of the clients' data, and may name a client.
func (j *job) writeRecord(dir string) error {
	return writeJSON(dir, recordFile, j.record, j.getFileMode())
}

func (c *Trial) getFileMode() atomicfile.Mode { return atomicfile.GetMode(c.experiment.Privacy != nil) }

func writeJSON(dir, name string, v any, mode atomicfile.Mode) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return mode.WriteJSON(filepath.Join(dir, name), v)
}
