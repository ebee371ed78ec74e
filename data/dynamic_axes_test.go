package data

import (
	"fmt"
	"path/filepath"
	"testing"
)

func TestFitDynamicAxes(t *testing.T) {
	type arrays = map[string]integerArray
	signal := arrays{"x": {[]int{2, 2, 2}, []int64{1, 3, 10, 30, 1, 3, 10, 30}}, "y": {[]int{2}, []int64{0, 1}}}
	for name, c := range map[string]struct {
		training, other arrays
		section         string
		req             Request
		declared        []int
		expected        string
	}{
		"channels first": { // the means are 2 and 20, and the deviations 1 and 10
			signal, arrays{"x": {[]int{1, 2, 3}, []int64{2, 3, 4, 0, 10, 20}}},
			"scale: channel, channel_axis: first", Request{}, []int{2, 0}, "[2 3] [] [0 1 2 -2 -1 0] [0]",
		},
		"channels last": {
			signal, arrays{"x": {[]int{1, 3, 2}, []int64{1, 2, 3, 6, 5, 10}}},
			"mean: [1, 2], std: [2, 4], channel_axis: last", Request{}, []int{0, 2}, "[3 2] [] [0 0 1 1 2 2] [0]",
		},
		"each feature": {
			signal, arrays{"x": {[]int{1, 3, 2}, make([]int64, 6)}},
			"scale: feature", Request{}, []int{0, 2}, "each element of shape [2 2] has its own scaling",
		},
		"a fixed axis": {
			signal, arrays{"x": {[]int{1, 3, 2}, make([]int64, 6)}},
			"scale: none", Request{}, []int{2, 0}, "an example has shape [3 2], but others have [2 2]",
		},
		"a mask": {
			arrays{"x": {[]int{1, 1, 2, 2}, []int64{1, 2, 3, 4}}, "y": {[]int{1, 2, 2}, []int64{0, 1, 2, 0}}},
			arrays{"x": {[]int{1, 1, 1, 4}, []int64{5, 6, 7, 8}}, "y": {[]int{1, 1, 4}, []int64{2, 2, 1, 0}}},
			"scale: none", Request{}, []int{1, 0, 0}, "[1 1 4] [1 4] [5 6 7 8] [2 2 1 0]",
		},
		"named inputs": {
			arrays{"x": {[]int{1, 2}, []int64{3, 4}}, "mask": {[]int{1, 2}, []int64{1, 1}}, "y": {[]int{1, 2}, []int64{2, 0}}},
			arrays{"x": {[]int{1, 3}, []int64{1, 2, 0}}, "mask": {[]int{1, 3}, []int64{1, 1, 0}}},
			"", Request{Tokens: true, InputNames: []string{"ids", "mask"}}, []int{0}, "[6] [3] [1 2 0 1 1 0] [0 0 0]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := files{"train/a.npz": encodeIntegerArchive(t, c.training)}.write(t)
			d := load(t, dir, "path: ., test_fraction: 0, "+c.section, c.req)
			path := filepath.Join(files{"new.npz": encodeIntegerArchive(t, c.other)}.write(t), "new.npz")
			recipe, err := FitDynamicAxes(t.Context(), &d.Recipe, path, c.declared)
			var examples *Examples
			if err == nil {
				examples, err = recipe.Read(t.Context(), path)
			}
			if err != nil {
				assertErrorContains(t, err, c.expected)
				return
			}
			schema := recipe.Schema()
			all := readAll(examples, schema)
			assertEqual(t, "examples", fmt.Sprint(schema.Shape, schema.LabelShape, all.X, all.Y), c.expected)
		})
	}
}
