package safetensors

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func isIndex(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

// ListShards returns the sorted names of the files that the index at path refers to, relative to its directory. It
// returns nil if path is a single safetensors file.
func ListShards(path string) ([]string, error) {
	if !isIndex(path) {
		return nil, nil
	}
	_, shards, err := readIndex(path)
	return shards, err
}

// readIndex reads a Hugging Face index, such as model.safetensors.index.json.
func readIndex(path string) (shardByTensor map[string]string, shards []string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(text, &index); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	shards = slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(shards) == 0 {
		return nil, nil, fmt.Errorf("%s has no weight_map; expected a safetensors file or its model.safetensors.index.json", path)
	}
	for _, shard := range shards {
		if !filepath.IsLocal(shard) {
			return nil, nil, fmt.Errorf("%s: shard %q is outside the directory of the index", path, shard)
		}
	}
	return index.WeightMap, shards, nil
}

func readShards(indexPath string) (tensors []Tensor, err error) {
	shardByTensor, shards, err := readIndex(indexPath)
	if err != nil {
		return nil, err
	}
	for _, shard := range shards {
		stored, err := readSingleFile(filepath.Join(filepath.Dir(indexPath), shard))
		if err != nil {
			return nil, err
		}
		for _, t := range stored {
			if shardByTensor[t.Name] != shard {
				return nil, fmt.Errorf("%s: shard %s has tensor %q, which weight_map does not assign to it", indexPath, shard, t.Name)
			}
			delete(shardByTensor, t.Name)
		}
		tensors = append(tensors, stored...)
	}
	if missing := slices.Sorted(maps.Keys(shardByTensor)); len(missing) > 0 {
		return nil, fmt.Errorf("%s: shard %s lacks tensor %q", indexPath, shardByTensor[missing[0]], missing[0])
	}
	return tensors, nil
}
