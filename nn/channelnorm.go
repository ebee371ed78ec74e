package nn

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

// GroupNorm normalizes each example's groups of channels, which are axis 1. Its tensors are weight and bias.
func GroupNorm(p Params, x graph.Value, groups int) graph.Value {
	weight, bias := scaleAndShift(p, x.Dim(1))
	return x.GroupNorm(weight, bias, groups, normEps)
}

// BatchNorm normalizes each channel, which is axis 1: in training over the batch, and otherwise by running
// statistics. Its tensors are weight, bias, running_mean, running_var and num_batches_tracked.
//
// A batch with one value per channel has no variance. It uses the running statistics, and does not update them.
func BatchNorm(p Params, x graph.Value) graph.Value {
	weight, bias := scaleAndShift(p, x.Dim(1))
	r := RunningStats{Mean: "running_mean", Var: "running_var", Count: "num_batches_tracked", Momentum: normMomentum, Eps: normEps}
	return ApplyBatchNorm(p, x, weight, bias, r)
}

// RunningStats names and configures the statistics of a batch norm.
type RunningStats struct {
	Mean, Var     string
	Count         string // of the batches that updated them; "" for none
	Momentum, Eps float64
}

// ByChannel applies f to x, [n, channels, ...], viewed as [n, positions, channels]. That is the engine's image layout,
// so no data is copied.
func ByChannel(x graph.Value, f func(graph.Value) graph.Value) graph.Value {
	last, first := []int{0}, []int{0, x.Rank() - 1}
	for axis := 2; axis < x.Rank(); axis++ {
		last, first = append(last, axis), append(first, axis-1)
	}
	moved := x.Transpose(append(last, 1)...)
	return f(moved.Reshape(x.Dim(0), countElements(x.Shape()[2:]), x.Dim(1))).Reshape(moved.Shape()...).Transpose(first...)
}

// InstanceNorm normalizes each channel, which is axis 1, of each example. Its tensors are weight and bias.
func InstanceNorm(p Params, x graph.Value) graph.Value { return GroupNorm(p, x, x.Dim(1)) }

// ApplyBatchNorm is [BatchNorm] with the given weight and bias, each of shape [channels] or the zero Value for none.
func ApplyBatchNorm(p Params, x, weight, bias graph.Value, r RunningStats) graph.Value {
	mean, variance := p.Declare(r.Mean, Buffer, Init{}, x.Dim(1)), p.Declare(r.Var, Buffer, Init{Mean: 1}, x.Dim(1))
	if r.Count != "" {
		p.Declare(r.Count, Counter, Init{})
	}
	y, stats := x.BatchNorm(weight, bias, mean, variance, r.Eps, p.Training())
	if p.Training() {
		p.UpdateBuffer(r.Mean, func(old graph.Value) graph.Value { return stats.UpdateMean(old, r.Momentum) })
		p.UpdateBuffer(r.Var, func(old graph.Value) graph.Value { return stats.UpdateVariance(old, r.Momentum) })
		if r.Count != "" {
			p.UpdateBuffer(r.Count, stats.HasVariance.Add)
		}
	}
	return y
}

// applyNorm applies the norm that a built-in model's options name.
func applyNorm(p Params, x graph.Value, norm string, groups int) graph.Value {
	switch norm {
	case "group":
		return GroupNorm(p, x, groups)
	case "instance":
		return InstanceNorm(p, x)
	}
	return BatchNorm(p, x)
}

// resolveGroups validates a built-in model's option groups, and sets its default.
func resolveGroups(norm string, groups *int) error {
	switch {
	case norm != "group" && *groups != 0:
		return option.Errorf("groups", "has no effect on %s norm; remove it, or set norm: group", norm)
	case norm == "group" && *groups == 0:
		*groups = 2
	}
	return nil
}
