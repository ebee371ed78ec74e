package starling_test

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/engine/gpu/xla/xlatest"
	"github.com/starling/starling/internal/format/safetensors"
)

const tolerance = 1e-4

// TestGolden compares each case's global model, personalized models and summary with the PyTorch reference's.
//
// STARLING_DEVICE=cuda runs them on the GPU, and STARLING_DEVICE=jax on JAX's CPU client instead.
func TestGolden(t *testing.T) {
	device := cmp.Or(os.Getenv("STARLING_DEVICE"), "cpu")
	if device == "jax" {
		xlatest.Install(t)
		device = "cuda"
	}
	for _, file := range glob(t, "testdata/golden/*/experiment.yaml") {
		t.Run(filepath.Base(filepath.Dir(file)), func(t *testing.T) {
			t.Parallel()
			expectedDir, dir := filepath.Join(filepath.Dir(file), "expected"), t.TempDir()
			e, err := starling.Load(file, "device="+device)
			requireNoError(t, err)
			_, err = e.Run(t.Context(), dir, starling.Options{})
			requireNoError(t, err)

			if expected := filepath.Join(expectedDir, "model.safetensors"); fileExists(expected) {
				assertWeightsClose(t, filepath.Join(dir, "model.safetensors"), expected)
			}
			clients, _ := filepath.Glob(filepath.Join(expectedDir, "clients", "*.safetensors"))
			for _, expected := range clients {
				id, actual := strings.TrimSuffix(filepath.Base(expected), ".safetensors"), filepath.Join(dir, "client.safetensors")
				requireNoError(t, starling.Export(t.Context(), dir, starling.Pick{Client: id}, actual, starling.Options{}))
				assertWeightsClose(t, actual, expected)
			}
			summary := readJSON(t, dir, "summary.json")
			for key, value := range readJSON(t, expectedDir, "summary.json") { // the reference has no times, traffic or build
				assertJSONClose(t, key, summary[key], value)
			}
		})
	}
}

func assertWeightsClose(t *testing.T, actualFile, expectedFile string) {
	t.Helper()
	actual, err := safetensors.ReadFile(actualFile)
	requireNoError(t, err)
	expected, err := safetensors.ReadFile(expectedFile)
	requireNoError(t, err)
	if len(actual) > len(expected) {
		t.Errorf("%s has %d tensors, expected the %d of %s", actualFile, len(actual), len(expected), expectedFile)
	}
	for _, w := range expected {
		i := slices.IndexFunc(actual, func(g safetensors.Tensor) bool { return g.Name == w.Name && slices.Equal(g.Shape, w.Shape) })
		if i < 0 {
			t.Errorf("%s: no tensor %s of shape %v", expectedFile, w.Name, w.Shape)
			continue
		}
		var maxDifference float64
		for j, x := range w.Values {
			maxDifference = max(maxDifference, math.Abs(float64(actual[i].Values[j]-x)))
		}
		if !(maxDifference <= tolerance) {
			t.Errorf("%s: %s differs by %.2g", expectedFile, w.Name, maxDifference)
		}
	}
}

// assertJSONClose checks that got has the keys of expected and no others, with numbers within the tolerance.
func assertJSONClose(t *testing.T, key string, actual, expected any) {
	t.Helper()
	switch expected := expected.(type) {
	case map[string]any:
		object, _ := actual.(map[string]any)
		for name, w := range expected {
			assertJSONClose(t, key+"."+name, object[name], w)
		}
		for name := range object {
			if _, found := expected[name]; !found {
				t.Errorf("%s has the unexpected key %s", key, name)
			}
		}
	case []any:
		list, _ := actual.([]any)
		if len(list) != len(expected) {
			t.Fatalf("%s is %v, expected %v", key, actual, expected)
		}
		for i, w := range expected {
			assertJSONClose(t, fmt.Sprintf("%s[%d]", key, i), list[i], w)
		}
	case float64:
		if x, isNumber := actual.(float64); !isNumber || math.Abs(x-expected) > tolerance {
			t.Errorf("%s is %v, expected %v", key, actual, expected)
		}
	default:
		if actual != expected {
			t.Errorf("%s is %v, expected %v", key, actual, expected)
		}
	}
}
