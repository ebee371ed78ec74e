package onnx

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// Channel dropout and stochastic depth are exported as a random mask that is divided by its mean. A mask is sampled in
// training and is its mean in evaluation, where the layer is then the identity.

func init() {
	operators["RandomUniform"] = func(n node) *value { return n.describeUniform(&value{shape: attr(n, "shape", []int(nil))}) }
	operators["RandomUniformLike"] = func(n node) *value { return n.describeUniform(n.in(0)) }
	operators["Bernoulli"] = func(n node) *value { return n.emitMask(n.describeUniform(n.in(0)).uniform, getFillValue(n.in(0))) }
}

// A uniformSample describes samples from [offset, offset + 1), which are drawn only as part of a mask.
type uniformSample struct {
	like   *value // has its shape and batch axis
	offset float64
}

func (n node) describeUniform(like *value) *value {
	requireAttr(n, "low", 0.0)
	requireAttr(n, "high", 1.0)
	if countElements(like.shape); !like.isBatched() && like.rank() > 0 && like.shape[0]%n.batchSize == 0 {
		like = &value{shape: like.shape, batchAxis: batchAxis{like.rank(), max(like.shape[0]/n.batchSize, 1)}}
	}
	return &value{shape: like.shape, uniform: &uniformSample{like: like}}
}

func getFillValue(v *value) float64 {
	if len(v.data) == 0 || !v.isFilledWith(v.data[0]) {
		failf("the probability of a random mask must be one constant")
	}
	return v.data[0]
}

// findUniformInput returns the index of the first input whose random elements the node reads, or -1.
func (n node) findUniformInput() int {
	slot := slices.IndexFunc(n.proto.Inputs, func(name string) bool { return n.values[name] != nil && n.values[name].uniform != nil })
	if n.proto.Op == "Shape" || n.proto.Op == "CastLike" && slot == 1 {
		return -1
	}
	return slot
}

// lowerMask lowers a node that reads uniform samples in the given slot.
func (n node) lowerMask(slot int) *value {
	x := n.in(slot)
	sample := *x.uniform
	switch op := n.proto.Op; op {
	case "Identity":
		return x
	case "Add":
		sample.offset += getFillValue(n.in(1 - min(slot, 1)))
		return &value{shape: x.shape, uniform: &sample}
	case "Floor":
		return n.emitMask(&sample, sample.offset)
	case "Less", "LessOrEqual", "Greater", "GreaterOrEqual":
		probability := getFillValue(n.in(1-min(slot, 1))) - sample.offset
		if isLess := op == "Less" || op == "LessOrEqual"; isLess != (slot == 0) {
			probability = 1 - probability
		}
		return n.emitMask(&sample, probability)
	}
	failf("random numbers are supported only as a mask, as in dropout and stochastic depth")
	return nil
}

// emitMask returns a mask whose elements are 1 with the given probability.
func (n node) emitMask(sample *uniformSample, probability float64) *value {
	if !(probability >= 0 && probability <= 1) {
		failf("a random mask has the probability %v; expected 0 to 1", probability)
	}
	shape := sample.like.shape
	if sample.like.isBatched() {
		shape = stackedShape(n.exampleShape(sample.like))
	}
	n.dropoutCount++
	return n.emit(sample.like.batchAxis, func(p nn.Params, _ []graph.Value) graph.Value {
		mean := p.Graph().Scalar(probability)
		if !p.Training() {
			return mean.Broadcast(shape...)
		}
		return mean.Greater(p.Graph().Uniform(shape...))
	})
}
