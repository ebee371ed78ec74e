package compare

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/sweep"
)

// Keys of metrics that are derived from metrics.jsonl.
const (
	Bytes         = "traffic.bytes"    // upload plus download
	Branches      = "branches.count"   // that have a client
	LargestBranch = "branches.largest" // its fraction of the clients
)

// A Run is the current content of a run directory.
type Run struct {
	Dir      string
	Trial    *sweep.Trial      // nil outside a sweep
	Settings map[string]string // config.yaml, by dotted key; nil if the run has not started
	Hashes   map[string]string // content hashes of the paths in Settings, by key
	Finished bool
	Failure  string // the divergence error, or ""

	// Curves has each number of metrics.jsonl by its dotted key, and by line. Where a line lacks it, it is NaN.
	Curves map[string][]float64

	identity rundir.Settings // Settings, with Hashes in place of paths
	caveats  []string        // on its privacy guarantee

	bestRoundKey     string // the metric that selects its reported round, if that is not simply the last
	ignoredLineCount int    // after the reported round
}

func (r *Run) isPrivate() bool {
	for key := range r.Settings {
		if strings.HasPrefix(key, "privacy.") {
			return true
		}
	}
	return false
}

// Rounds returns the rounds that were evaluated.
func (r *Run) Rounds() []float64 { return r.Curves["round"] }

// meanOverLast returns the mean of a metric over the last rounds up to the reported one, or NaN.
func (r *Run) meanOverLast(last int, key string) float64 {
	rounds, values := r.Rounds(), r.Curves[key]
	if values != nil {
		rounds, values = rounds[:len(rounds)-r.ignoredLineCount], values[:len(values)-r.ignoredLineCount]
	}
	sum, n := 0.0, 0.0
	for i, v := range slices.Backward(values) {
		if rounds[i] <= rounds[len(rounds)-1]-float64(last) {
			break
		}
		if !math.IsNaN(v) {
			sum, n = sum+v, n+1
		}
	}
	return sum / n
}

func (r *Run) read(hashes *hashCache) (err error) {
	if r.Settings, err = rundir.ReadSettings(r.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if r.Settings["seed"] == "" || r.Settings["algorithm.name"] == "" {
		return fmt.Errorf("%s is not the directory of a run: its %s has no seed or no algorithm", r.Dir, rundir.Config)
	}
	r.identifyInputs(hashes)
	r.Finished = hasFile(r.Dir, rundir.Summary) // before the log, which is then complete
	if !r.Finished {
		r.Failure = sweep.ReadFailure(r.Dir)
	}
	path := filepath.Join(r.Dir, rundir.Metrics)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) && !r.Finished {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	if err := r.readLog(f); err != nil {
		return fmt.Errorf("%s:%w", path, err)
	}
	return nil
}

func hasFile(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}
