package starling_test

import (
	"archive/zip"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/format/npy"
)

// writeTokenFile writes one example as an npz file, in which labels and attention_mask have the length of tokens.
func writeTokenFile(t *testing.T, path string, tokens, labels []int64) {
	t.Helper()
	file, err := os.Create(path)
	requireNoError(t, err)
	archive, mask := zip.NewWriter(file), make([]int64, len(tokens))
	for i := range mask {
		mask[i] = 1
	}
	for name, values := range map[string][]int64{"x": tokens, "attention_mask": mask, "y": labels} {
		w, err := archive.Create(name + ".npy")
		requireNoError(t, err)
		requireNoError(t, npy.WriteHeader(w, "<i8", []int{1, len(values)}))
		requireNoError(t, binary.Write(w, binary.LittleEndian, values))
	}
	requireNoError(t, errors.Join(archive.Close(), file.Close()))
}

// createTokenExperiment trains one of package onnx's exports of a Hugging Face model on one example.
func createTokenExperiment(t *testing.T, export string, tokens, labels []int64) *starling.Experiment {
	t.Helper()
	dir := t.TempDir()
	reader, err := gzip.NewReader(strings.NewReader(readFile(t, "onnx/testdata/families", export+".onnx.gz")))
	requireNoError(t, err)
	encoded, err := io.ReadAll(reader)
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(filepath.Join(dir, "net.onnx"), encoded, 0o600))
	writeTokenFile(t, filepath.Join(dir, "a.npz"), tokens, labels)
	e, err := starling.Parse(filepath.Join(dir, "tokens.yaml"),
		[]byte("{rounds: 1, data: {path: a.npz, test_fraction: 0, partition: {clients: 1}}, model: {onnx: net.onnx, classes: 7}}"))
	requireNoError(t, err)
	return e
}

func TestUnshiftedLabelsOfCausalModelAreRejected(t *testing.T) {
	tokens := []int64{3, 1, 4, 6, 5}
	for _, export := range []string{"gpt2.dynamo", "llama.dynamo-any"} {
		_, err := createTokenExperiment(t, export, tokens, []int64{-100, 1, 4, 6, 5}).Open(t.Context(), starling.Options{})
		if _, isInputError := errors.AsType[*starling.InputError](err); !isInputError || !strings.Contains(fmt.Sprint(err), "learn to copy its input") {
			t.Errorf("%s: got %v, expected an input error about the labels", export, err)
		}
	}
}

// A causal model's outputs for a prefix do not depend on the length of the sequence.
func TestPredictChangesLengthOfDynamicAxis(t *testing.T) {
	tokens, labels := []int64{3, 1, 4, 6, 5, 2, 1}, []int64{1, 4, 6, 5, 2, 1, -100}
	run := runToCompletion(t, createTokenExperiment(t, "llama.dynamo-any", tokens[:5], labels[:5]), starling.Options{})
	predictTokens := func(length int) []string {
		path := filepath.Join(t.TempDir(), "new.npz")
		writeTokenFile(t, path, tokens[:length], labels[:length])
		var out strings.Builder
		requireNoError(t, starling.Predict(t.Context(), run, starling.Pick{}, path, &out, starling.Options{}))
		return strings.Split(strings.Fields(out.String())[1], ",")[1+length:]
	}
	expected := predictTokens(5)
	for _, length := range []int{3, 7} {
		actual, shared := predictTokens(length), min(length, 5)
		if len(actual) != length || fmt.Sprint(actual[:shared]) != fmt.Sprint(expected[:shared]) {
			t.Errorf("the predictions for %d tokens are %v, but for 5 they are %v", length, actual, expected)
		}
	}
}
