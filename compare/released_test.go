package compare

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/starling/starling"
)

func TestReleasedAndNewSeedsShareARow(t *testing.T) {
	for _, name := range []string{"scaffold-server-adam", "onnx-batch-norm-ditto"} {
		project := t.TempDir()
		requireNoError(t, os.CopyFS(project, os.DirFS(filepath.Join("..", "testdata", "released", name))))
		e, err := starling.Load(filepath.Join(project, "experiment.yaml"), "seed=9", "rounds=2")
		requireNoError(t, err)
		_, err = e.Run(t.Context(), filepath.Join(project, "new"), starling.Options{})
		requireNoError(t, err)
		c, err := Read([]string{filepath.Join(project, "run"), filepath.Join(project, "new")}, Options{})
		requireNoError(t, err)
		if len(c.Rows) != 1 {
			t.Errorf("%s: got %d rows, expected 1\n%v\n%v", name, len(c.Rows), c.Rows[0].getIdentity(), c.Rows[1].getIdentity())
		}
	}
}

func TestAbsentKeysEqualTheirDefaults(t *testing.T) {
	for _, tt := range []struct {
		first, second    string
		expectedRowCount int
	}{
		{"data: {name: synthetic}", "data: {name: synthetic, pixel_max: 0}", 1},
		{"data: {name: unregistered}", "data: {name: unregistered, pixel_max: 0}", 1},
		{"train: {schedule: {name: cosine, rounds: 3}}", "train: {schedule: {name: cosine}}", 1},
		{"train: {schedule: {name: cosine, rounds: 2}}", "train: {schedule: {name: cosine}}", 2},
		{"data: {name: synthetic}", "data: {name: synthetic, seed: 0}", 2},
	} {
		b := newFixture(t)
		b.writeRun("a", 1, tt.first, formatMetricLines("shared", 0.5)...)
		b.writeRun("b", 2, tt.second, formatMetricLines("shared", 0.5)...)
		if rowCount := len(b.readTable(Options{}).Columns[0].Cells); rowCount != tt.expectedRowCount {
			t.Errorf("%s and %s give %d rows, expected %d", tt.first, tt.second, rowCount, tt.expectedRowCount)
		}
	}
}
