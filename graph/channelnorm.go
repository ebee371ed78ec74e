package graph

import "github.com/starling/starling/internal/engine/ir"

// BatchStats are the statistics that a [Value.BatchNorm] took from a batch in training.
type BatchStats struct {
	// HasVariance is 1 if the batch has several values in each channel. Otherwise it is 0, and no update has an effect.
	HasVariance            Value
	mean, unbiasedVariance Value
}

// UpdateMean returns the running mean that follows old.
func (s BatchStats) UpdateMean(old Value, momentum float64) Value {
	return old.Lerp(s.mean.Detach(), s.HasVariance.Scale(momentum))
}

// UpdateVariance returns the running variance that follows old.
func (s BatchStats) UpdateVariance(old Value, momentum float64) Value {
	return old.Lerp(s.unbiasedVariance.Detach(), s.HasVariance.Scale(momentum))
}

// BatchNorm normalizes each channel of v, [n, channels, ...], and then applies weight and bias, of which either may be
// the zero Value. mean and variance are the running statistics. All four have the shape [channels].
//
// In training it uses the batch's statistics and returns them, unless there is only one value in each channel, or the
// graph is under [DPSGD].
func (v Value) BatchNorm(weight, bias, mean, variance Value, eps float64, training bool) (Value, BatchStats) {
	channelCount := v.checkChannelParameters("BatchNorm", weight, bias, mean, variance)
	x := v.toChannelsLast()
	mean, variance = mean.Reshape(1, channelCount), variance.Reshape(1, channelCount)
	if !training || v.g.dpsgd != nil {
		unchanged := BatchStats{v.g.constant(0), mean.Reshape(channelCount), variance.Reshape(channelCount)}
		return x.normalizeChannels(mean, mean, variance, weight, bias, eps).toChannelsFirst(), unchanged
	}
	leadingAxes := make([]int, x.Rank()-1)
	for i := range leadingAxes {
		leadingAxes[i] = i
	}
	count, one := x.Count(leadingAxes...), v.g.constant(1)
	hasVariance := count.Greater(one)
	batchMean, batchVariance := x.computeMoments(1)
	mean, variance = Where(hasVariance, batchMean, mean), Where(hasVariance, batchVariance, variance)
	stats := BatchStats{hasVariance, mean.Reshape(channelCount), variance.Mul(count.Div(count.Sub(one).Max(one))).Reshape(channelCount)}
	return x.normalizeChannels(batchMean, mean, variance, weight, bias, eps).toChannelsFirst(), stats
}

// GroupNorm normalizes each example's groups of channels in v, [n, channels, ...], and then applies weight and bias,
// which have the shape [channels] or are the zero Value. With a group for each channel it is instance norm.
func (v Value) GroupNorm(weight, bias Value, groups int, eps float64) Value {
	channelCount := v.checkChannelParameters("GroupNorm", weight, bias)
	if groups < 1 || channelCount%groups != 0 {
		Failf("GroupNorm", "%d channels do not divide into %d groups", channelCount, groups)
	}
	x := v.toChannelsLast()
	channelMean, variance := x.computeMoments(v.Dim(0))
	mean := channelMean
	if groups < channelCount {
		grouped := []int{v.Dim(0), groups, channelCount / groups}
		averageGroups := func(u Value) Value {
			return u.Reshape(grouped...).MeanKeepDims(2).Broadcast(grouped...).reshape(u.shape())
		}
		mean = averageGroups(channelMean)
		variance = averageGroups(variance.Add(channelMean.Sub(mean).Square()))
	}
	return x.normalizeChannels(channelMean, mean, variance, weight, bias, eps).toChannelsFirst()
}

// checkChannelParameters returns the number of v's channels, which must be the length of each parameter that is set.
func (v Value) checkChannelParameters(op string, parameters ...Value) int {
	if v.Rank() < 2 || v.Dim(1) < 0 {
		Failf(op, "shape %v is not [n, channels, ...]", v.shape())
	}
	for _, p := range parameters {
		if p.g != nil && p.shape() != ir.ShapeOf(v.Dim(1)) {
			Failf(op, "a tensor of shape %v does not match the %d channels of %v", p.shape(), v.Dim(1), v.shape())
		}
	}
	return v.Dim(1)
}

// computeMoments returns the mean and the biased variance of each channel of v, [n, ..., channels], for each example
// if rowCount is n, or for all of them if it is 1. Both have the shape [rowCount, channels].
func (v Value) computeMoments(rowCount int) (mean, variance Value) {
	channelCount := v.Dim(-1)
	moments := v.g.addNode(ir.Moments, ir.ShapeOf(rowCount, 2*channelCount), ir.Attr{}, v)
	return moments.Slice(1, 0, channelCount), moments.Slice(1, channelCount, 2*channelCount)
}

// normalizeChannels returns (v − mean)/√(variance + eps)·weight + bias. It first subtracts center, which is near v's own mean,
// so that the gradient's sums do not cancel.
func (v Value) normalizeChannels(center, mean, variance, weight, bias Value, eps float64) Value {
	scale := v.g.constant(1).Div(variance.Shift(eps).Sqrt())
	if weight.g != nil {
		scale = scale.Mul(weight)
	}
	shift := v.g.constant(0).broadcast(scale.shape())
	if center != mean {
		shift = center.Sub(mean).Mul(scale)
	}
	if bias.g != nil {
		shift = shift.Add(bias)
	}
	return v.rescale(center, scale, shift)
}

func (v Value) rescale(center, scale, shift Value) Value {
	return v.g.addNode(ir.Rescale, v.shape(), ir.Attr{}, v, Concat(1, center, scale, shift))
}

// channelNormDerivative is [derivative] for Moments and Rescale.
func channelNormDerivative(y Value, i int, g Value) Value {
	x := y.operand(0)
	if y.node().Op == ir.Rescale {
		return y.g.addNode([...]ir.Op{ir.RescaleInputGrad, ir.RescaleCoefficientGrad}[i], y.operand(i).shape(), ir.Attr{}, g, x, y.operand(1))
	}
	channelCount := x.Dim(-1)
	g = g.Mul(y.Count(0).scaleByConstant(float64(channelCount)).Div(x.Count()))
	return x.rescale(y.Slice(1, 0, channelCount), g.Slice(1, channelCount, 2*channelCount).scaleByConstant(2), g.Slice(1, 0, channelCount))
}

// ReLU6 returns min(max(v, 0), 6). Its gradient at either bound is 0.
func (v Value) ReLU6() Value {
	y := v.ReLU()
	return v.g.constant(6).Min(y)
}

// LeakyReLU returns v where it is positive and slope·v elsewhere. The slope is compiled into the plan.
func (v Value) LeakyReLU(slope float64) Value {
	return v.Mul(Where(v.Detach(), v.g.constant(1), v.g.constant(slope)))
}
