package starling

import (
	"context"
	"math"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/option"
)

// checkTokenLabels rejects a causal language model whose labels are its tokens, since it would learn to copy its input.
// Hugging Face's models take such labels and shift them in their loss, which an export leaves out.
func checkTokenLabels(ctx context.Context, sim *fl.Sim) error {
	d := sim.Config().Data
	x, positions := findUnshiftedExample(d)
	if len(positions) < 3 {
		return nil
	}

	// Replacing one token changes a causal model's later outputs, and none of its earlier ones.
	middle, changed := len(positions)/2, slices.Clone(x)
	changed[positions[middle]] = float32(math.Abs(float64(x[positions[middle]] - 1)))
	pair := dataset.Dense{X: slices.Concat(x, changed), Y: make([]float32, 2*d.Targets), Count: 2, Width: len(x), Targets: d.Targets}
	p, err := sim.Predict(ctx, sim.Shared(), pair)
	if err != nil {
		return err
	}
	hasChanged := func(position int) bool {
		const tolerance = 1e-5
		var difference, magnitude float64
		for i := position * p.Width; i < (position+1)*p.Width; i++ {
			before, after := float64(p.Outputs[i]), float64(p.Outputs[d.Targets*p.Width+i])
			difference, magnitude = difference+math.Abs(after-before), magnitude+math.Abs(before)
		}
		return difference > tolerance*magnitude
	}
	if slices.ContainsFunc(positions[:middle], hasChanged) || !slices.ContainsFunc(positions[middle+1:], hasChanged) {
		return nil
	}
	return option.Errorf("data", "each label equals the token at its position, so this causal model would learn to copy its input; "+
		"give each position the next token, as in y[:, :-1] = y[:, 1:] and y[:, -1] = %d", data.IgnoredLabel)
}

// findUnshiftedExample reads some training examples. If each of their labels is ignored or equals its token, it returns
// the input that has the most labels, and their positions. Otherwise it returns nil.
func findUnshiftedExample(d *data.Dataset) (input []float32, positions []int) {
	const maxExampleCount = 32
	tokenShape := d.Shape
	if d.Inputs != nil {
		tokenShape = d.Inputs[0].Shape
	}
	if d.Vocab == 0 || d.Classes == 0 || len(tokenShape) != 1 || !slices.Equal(d.LabelShape, tokenShape) || d.Recipe.PredictsTokens() {
		return nil, nil
	}
	y, exampleCount := make([]float32, d.Targets), 0
	for client := 0; client < d.Clients.Len() && exampleCount < maxExampleCount; client++ {
		set := d.Clients.Client(client).Split(data.Train)
		for row := range min(set.Len(), maxExampleCount-exampleCount) {
			x, labeled := make([]float32, d.Width()), []int(nil)
			set.Read([]int{row}, x, y)
			for position, label := range y {
				if label == x[position] {
					labeled = append(labeled, position)
				} else if label != data.IgnoredLabel {
					return nil, nil
				}
			}
			if exampleCount++; len(labeled) > len(positions) {
				input, positions = x, labeled
			}
		}
	}
	return input, positions
}
