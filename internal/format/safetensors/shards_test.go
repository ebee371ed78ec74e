package safetensors

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadShards(t *testing.T) {
	directory := t.TempDir()
	for shard, tensor := range map[string]Tensor{
		"1.safetensors": {Name: "weight", Values: []float32{2}},
		"2.safetensors": {Name: "mask", Values: []float32{float32(math.Inf(-1))}},
	} {
		if err := writeFile(filepath.Join(directory, shard), []Tensor{tensor}); err != nil {
			t.Fatal(err)
		}
	}
	for weightMap, expected := range map[string]string{
		`"weight": "1.safetensors", "mask": "2.safetensors"`: "[{weight [] [2] false} {mask [] [-Inf] false}] <nil>",
		`"weight": "1.safetensors", "bias": "1.safetensors"`: `lacks tensor "bias"`,
		`"weight": "2.safetensors"`:                          "does not assign",
		`"weight": "3.safetensors"`:                          "3.safetensors",
		`"weight": "../1.safetensors"`:                       "outside the directory",
		``:                                                   "has no weight_map",
	} {
		path := filepath.Join(directory, "model.safetensors.index.json")
		if err := os.WriteFile(path, []byte(`{"metadata": {}, "weight_map": {`+weightMap+`}}`), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(ReadFile(path)); !strings.Contains(got, expected) {
			t.Errorf("weight_map {%s}: got %s, expected %s", weightMap, got, expected)
		}
	}
}
