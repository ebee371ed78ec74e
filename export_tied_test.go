package starling_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/nn/weightfile"
)

// The first release trained separate copies of tied ONNX weights. testdata/tied has such a run, and that release's
// predictions for its global model and for client a.
func TestReleasedRunWithTiedWeights(t *testing.T) {
	root := t.TempDir()
	requireNoError(t, os.CopyFS(root, os.DirFS("testdata/tied")))
	run := filepath.Join(root, "run")
	isClose := func(a, b string) bool {
		x, _ := strconv.ParseFloat(a, 64)
		y, err := strconv.ParseFloat(b, 64)
		return a == b || err == nil && math.Abs(x-y) < 1e-5
	}
	splitCells := func(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }
	for _, state := range []string{"finished", "unfinished"} {
		if state == "unfinished" {
			requireNoError(t, os.Remove(filepath.Join(run, "summary.json")))
		}
		for file, client := range map[string]string{"global.csv": "", "client.csv": "a"} {
			expected, err := os.ReadFile(filepath.Join(root, file))
			requireNoError(t, err)
			var actual strings.Builder
			requireNoError(t, starling.Predict(t.Context(), run, starling.Pick{Client: client}, filepath.Join(root, "data.json"), &actual, starling.Options{}))
			if !slices.EqualFunc(splitCells(actual.String()), splitCells(string(expected)), isClose) {
				t.Errorf("%s run: got\n%s\nexpected %s", state, &actual, file)
			}
			output := filepath.Join(t.TempDir(), "model")
			for _, extension := range []string{".onnx", ".safetensors"} {
				requireNoError(t, starling.Export(t.Context(), run, starling.Pick{Client: client}, output+extension, starling.Options{}))
			}
			if w, err := weightfile.Load(output + ".safetensors"); err != nil || !w.Has("decoder.1.weight#2") {
				t.Errorf("%s run, client %q: exported %v, %v; expected both copies of decoder.1.weight", state, client, w, err)
			}
		}
	}
	if _, err := starling.Resume(t.Context(), run, 4, starling.Options{}); !strings.Contains(fmt.Sprint(err), "separate copies") {
		t.Errorf("got %v, expected a rejection that names the separate copies", err)
	}
}
