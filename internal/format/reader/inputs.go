package reader

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/npy"
)

// maxExactInteger is the magnitude up to which float32 holds every integer.
const maxExactInteger = 1 << 24

// A NamedInput holds one of the model's inputs after the first, for each example of a block.
type NamedInput struct {
	dataset.Input
	Values *Values
}

// An inputKey identifies the array that feeds an input in a split. The split is empty if the array's name has none.
type inputKey struct{ name, split string }

// extractInputs removes the arrays of the model's named inputs from loaders, and returns them. An array with the name
// of the first input is renamed to x, unless there is an x.
func (o Options) extractInputs(loaders map[string]arrayLoader) map[inputKey]arrayLoader {
	inputs := map[inputKey]arrayLoader{}
	for _, arrayName := range slices.Sorted(maps.Keys(loaders)) {
		for i, name := range o.InputNames {
			split, ok := strings.CutPrefix(arrayName, strings.ToLower(name))
			if !ok {
				split, ok = strings.CutSuffix(arrayName, strings.ToLower(name))
			}
			split = strings.Trim(split, wordSeparators)
			if _, isSplit := o.findSplit(split); !ok || split != "" && !isSplit {
				continue
			}
			if i > 0 {
				inputs[inputKey{name, split}] = loaders[arrayName]
				delete(loaders, arrayName)
			} else if o.pairArrays(slices.Collect(maps.Keys(loaders)))[split][0] == "" {
				loaders["x"+split] = loaders[arrayName]
			}
		}
	}
	return inputs
}

// readInputs fills b.Inputs from the arrays of a split.
func (b *Block) readInputs(inputs map[inputKey]arrayLoader, split string, o Options) error {
	for _, name := range o.InputNames[min(1, len(o.InputNames)):] {
		load := inputs[inputKey{name, split}]
		if load == nil {
			return fmt.Errorf("there is no array named %q; the model has the inputs %q, and x, of shape %v, feeds only the first",
				strings.TrimSuffix(name+"_"+split, "_"), o.InputNames, append([]int{b.Len}, b.Shape...))
		}
		array, err := load()
		if err != nil {
			return err
		} else if len(array.Shape) == 0 || array.Shape[0] != b.Len || slices.Contains(array.Shape[1:], 0) {
			return fmt.Errorf("x has shape %v and %s has %v; each needs one non-empty row for each example", append([]int{b.Len}, b.Shape...), name, array.Shape)
		}
		values, err := convertToValues(array)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		b.Inputs = append(b.Inputs, NamedInput{dataset.Input{Name: name, Shape: array.Shape[1:], IsInteger: array.Kind() != 'f'}, values})
	}
	return nil
}

// convertToValues rejects an array with a value that is not finite, or an integer that float32 may not hold.
func convertToValues(array *npy.Array) (*Values, error) {
	numbers, err := convertNumbers[float32](array)
	if err != nil {
		return nil, err
	}
	for i, v := range numbers {
		if IsNonFinite(v) || array.Kind() != 'f' && max(v, -v) >= maxExactInteger {
			return nil, fmt.Errorf("example %d holds %v; values must be finite, and integers below 2^24 in magnitude", i/CountElements(array.Shape[1:])+1, v)
		}
	}
	return NewValues(numbers), nil
}

// IsGrid reports whether a shape has several axes longer than 1.
func IsGrid(shape []int) bool {
	return len(shape) > 1 && CountElements(shape) > slices.Max(shape)
}
