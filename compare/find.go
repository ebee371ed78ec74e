package compare

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/sweep"
)

// A finder groups the runs in a set of directories into rows.
type finder struct {
	rows       []*Row
	runs       []*Run
	standalone []*Run // not part of a sweep
	seen       map[string]bool
}

// ReadRuns returns every run that [Read] would find, without comparing them. An error is a [*starling.InputError].
func ReadRuns(dirs []string) ([]*Run, error) {
	var f finder
	if err := f.readRuns(dirs); err != nil {
		return nil, &starling.InputError{Err: err}
	}
	return f.runs, nil
}

func findRows(dirs []string) ([]*Row, error) {
	var f finder
	if err := f.readRuns(dirs); err != nil {
		return nil, err
	}
	f.groupStandaloneRuns()
	return f.rows, nil
}

func (f *finder) readRuns(dirs []string) error {
	f.seen = map[string]bool{}
	for _, dir := range dirs {
		if err := f.search(dir); err != nil {
			return err
		}
	}
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	var hashes hashCache
	for _, r := range f.runs {
		readers.Go(func() error { return r.read(&hashes) })
	}
	return readers.Wait()
}

// search adds the run or sweep in dir, or else those in its immediate subdirectories.
func (f *finder) search(dir string) error {
	if info, err := os.Stat(dir); err != nil {
		return err
	} else if !info.IsDir() {
		return fmt.Errorf("%s is a file; name the directory of a run or a sweep", dir)
	}
	found, err := f.add(dir)
	if found || err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if info, _ := os.Stat(filepath.Join(dir, e.Name())); info != nil && info.IsDir() && err == nil {
			var here bool
			here, err = f.add(filepath.Join(dir, e.Name()))
			found = found || here
		}
	}
	if !found && err == nil {
		return fmt.Errorf("%s is not the directory of a run or a sweep: it has no %s or sweep.json, and no subdirectory has one", dir, rundir.Config)
	}
	return err
}

func (f *finder) add(dir string) (found bool, err error) {
	s, err := sweep.Read(dir)
	switch path, _ := filepath.Abs(dir); {
	case errors.Is(err, fs.ErrNotExist) && !hasFile(dir, rundir.Config):
		return false, nil
	case f.seen[path]:
	case errors.Is(err, fs.ErrNotExist):
		f.seen[path] = true
		r := &Run{Dir: dir}
		f.runs, f.standalone = append(f.runs, r), append(f.standalone, r)
	case err != nil:
		return true, err
	default:
		f.seen[path] = true
		f.addSweep(dir, s)
	}
	return true, nil
}

// addSweep makes a row for each arm and varied value, with a candidate for each tuned value.
func (f *finder) addSweep(dir string, s *sweep.Sweep) {
	var row *Row
	for _, c := range s.Trials {
		if row == nil || row.arm != c.Arm || !slices.Equal(row.varied, c.Vary) {
			row = &Row{dir: dir, arm: c.Arm, varied: c.Vary, selectionMetric: s.Choose}
			f.rows = append(f.rows, row)
		}
		if n := len(row.candidates); n == 0 || !slices.Equal(row.candidates[n-1].tuned, c.Tune) {
			row.candidates = append(row.candidates, candidate{tuned: c.Tune})
		}
		r, last := &Run{Dir: filepath.Join(dir, c.Directory), Trial: &c}, &row.candidates[len(row.candidates)-1]
		f.runs, last.runs = append(f.runs, r), append(last.runs, r)
	}
}

// groupStandaloneRuns creates one row for the standalone runs that differ only in their seed.
func (f *finder) groupStandaloneRuns() {
	first := len(f.rows)
	for _, r := range f.standalone {
		i := slices.IndexFunc(f.rows[first:], func(row *Row) bool {
			return !slices.ContainsFunc(row.candidates[0].runs, func(other *Run) bool {
				return !slices.Equal(rundir.ListDifferingKeys(r.identity, other.identity), []string{"seed"})
			})
		})
		if i < 0 {
			i, f.rows = len(f.rows)-first, append(f.rows, &Row{dir: r.Dir, standalone: true, candidates: []candidate{{}}})
		}
		repeats := &f.rows[first+i].candidates[0]
		repeats.runs = append(repeats.runs, r)
	}
}

// assignNames gives the rows the shortest names that are unique.
func assignNames(rows []*Row) {
	for detail := range 3 {
		uses := map[string]int{}
		for _, row := range rows {
			uses[row.Name]++
		}
		for _, row := range rows {
			if detail == 0 || uses[row.Name] > 1 {
				row.Name = row.formatName(detail)
			}
		}
	}
}

func (row *Row) formatName(detail int) string {
	var words []string
	switch {
	case row.standalone && detail > 0:
		return row.dir
	case row.standalone:
		words = append(words, findCommonStem(row.selectedRuns))
	case row.arm != "":
		words = append(words, row.arm)
	}
	for _, s := range row.varied {
		if detail == 0 {
			words = append(words, abbreviateSetting(s))
		} else {
			words = append(words, s.String())
		}
	}
	name := cmp.Or(strings.Join(words, ", "), row.Settings()["algorithm.name"], row.dir)
	if detail == 2 {
		name += " (" + row.dir + ")"
	}
	return name
}

// abbreviateSetting shortens a setting: fedprox for algorithm=fedprox, and lr=0.1 for train.optimizer.lr=0.1.
func abbreviateSetting(s sweep.Setting) string {
	if _, err := strconv.ParseFloat(s.Value, 64); err != nil && !slices.Contains([]string{"true", "false", "null"}, s.Value) {
		return s.Value
	}
	return s.Key[strings.LastIndexByte(s.Key, '.')+1:] + "=" + s.Value
}

// findCommonStem returns the name that the runs' directories share, without a numeric suffix, or "".
func findCommonStem(runs []*Run) string {
	base := func(r *Run) string {
		path, _ := filepath.Abs(r.Dir)
		return filepath.Base(path)
	}
	if len(runs) == 1 {
		return base(runs[0])
	}
	number := regexp.MustCompile(`[-_,. ]*(seed[-_= ]?)?\d+$`)
	stem := number.ReplaceAllString(base(runs[0]), "")
	if slices.ContainsFunc(runs, func(r *Run) bool { return number.ReplaceAllString(base(r), "") != stem }) {
		return ""
	}
	return stem
}
