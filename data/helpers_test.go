package data

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/option"
)

// files maps names to contents.
type files map[string]string

// write puts the files in a new directory.
func (f files) write(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range f {
		requireNoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		requireNoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

// decodeConfig reads a data section, given without its braces, whose paths start from dir.
func decodeConfig(t testing.TB, dir, section string) (Config, error) {
	t.Helper()
	var experiment struct{ Data Config }
	doc, err := option.Parse(filepath.Join(dir, "experiment.yaml"), []byte("data: {"+section+"}"))
	requireNoError(t, err)
	err = doc.Decode(&experiment)
	return experiment.Data, err
}

// tryLoad loads a data section. It also checks that the section, once completed, gives the same again, and that
// the dataset can be packed.
func tryLoad(t testing.TB, dir, section string, req Request) (*Dataset, error) {
	t.Helper()
	c, err := decodeConfig(t, dir, section)
	if err != nil {
		return nil, err
	}
	d, err := Load(t.Context(), c, req)
	if _, testing := t.(*testing.T); err == nil && testing {
		req.Note, req.Download = nil, nil
		again, err := Load(t.Context(), c.Complete(d), req)
		requireNoError(t, err)
		assertEqual(t, "completed "+section, []any{Fingerprint(again), again.Recipe, c.Complete(again)}, []any{Fingerprint(d), d.Recipe, c.Complete(d)})
		checkPacking(t, d)
	}
	return d, err
}

func load(t testing.TB, dir, section string, req Request) *Dataset {
	t.Helper()
	d, err := tryLoad(t, dir, section, req)
	requireNoError(t, err)
	return d
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T any](t testing.TB, what string, got, expected T) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("%s:\n got %v\nexpected %v", what, got, expected)
	}
}

func assertErrorContains(t testing.TB, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(filepath.ToSlash(err.Error()), expected) {
		t.Errorf("got error %v\nexpected one with %q", err, expected)
	}
}

// formatSet formats a set as "inputs>label", for each example.
func formatSet(set Set, s Schema) string {
	all := readAll(set, s)
	var examples []string
	for i := range all.Count {
		text := fmt.Sprintf("%.4g>%.4g", all.X[i*all.Width:][:all.Width], all.Y[i*all.Targets:][:all.Targets])
		examples = append(examples, strings.NewReplacer("[", "", "]", "").Replace(text))
	}
	return strings.Join(examples, ", ")
}

// formatDataset formats a dataset, with a line for each split that is not empty.
func formatDataset(d *Dataset) string {
	var lines []string
	for i := range d.Clients.Len() {
		for _, s := range splits {
			if c := d.Clients.Client(i); c.Split(s).Len() > 0 {
				lines = append(lines, fmt.Sprintf("%s %v: %s", strings.TrimSuffix(c.ID+"/"+c.Group, "/"), s, formatSet(c.Split(s), d.Schema)))
			}
		}
	}
	if d.Central != nil {
		lines = append(lines, "central: "+formatSet(d.Central, d.Schema))
	}
	return strings.Join(lines, "\n")
}

// createNumberedTable is a table whose one feature is the row's number, with labels 0 to classes-1 in turn.
func createNumberedTable(from, to, classes int) string {
	var table strings.Builder
	table.WriteString("x,label\n")
	for i := from; i < to; i++ {
		fmt.Fprintf(&table, "%d,%d\n", i, i%classes)
	}
	return table.String()
}

// countLabels counts the examples of each class.
func countLabels(set Set, s Schema) []int {
	counts := make([]int, s.Classes)
	for _, y := range readAll(set, s).Y {
		counts[int(y)]++
	}
	return counts
}

// formatLEAF is a LEAF file with one client.
func formatLEAF(x, y string) string {
	return `{"users": ["a"], "user_data": {"a": {"x": ` + x + `, "y": ` + y + `}}}`
}

var (
	binary = Request{Labels: BinaryLabels}
	values = Request{Labels: RealLabels}
	tokens = Request{Tokens: true}
)

// assertTrainingExamples compares the first client's training examples, in any order, since a partition shuffles them.
func assertTrainingExamples(t *testing.T, name string, d *Dataset, expected string) {
	t.Helper()
	sortExamples := func(text string) []string { return slices.Sorted(strings.SplitSeq(text, ", ")) }
	assertEqual(t, name, sortExamples(formatSet(d.Clients.Client(0).Train, d.Schema)), sortExamples(expected))
}
