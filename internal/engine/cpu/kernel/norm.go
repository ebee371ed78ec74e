package kernel

import "math"

// normGroupRows is the number of rows that the norm kernels process together.
const normGroupRows = 4

// A Norm is a layer norm, or without IsCentered an RMS norm, of dense rows as long as Weight.
type Norm struct {
	Weight, Bias []float32
	Eps          float32
	IsCentered   bool
}

// Apply sets normalized to (x − mean)·inverse, out to normalized·Weight + Bias, and inverses to 1/√(variance + Eps) of
// each row. normalized may be out, and then holds only the latter. Neither overlaps x.
func (n *Norm) Apply(out, normalized, inverses, x []float32) {
	cols := len(n.Weight)
	size, grouped := len(inverses)*cols, len(inverses)&^(normGroupRows-1)
	k := normalizing{
		out: out[:size], normalized: normalized[:size], x: x[:size], inverses: inverses, weight: n.Weight, bias: n.Bias[:cols],
		cols: cols, stride: cols, groupCount: grouped / normGroupRows, eps: n.Eps, reciprocal: 1 / float32(cols), isCentered: n.IsCentered,
	}
	if grouped > 0 {
		k.run()
	}
	var repeated [normGroupRows]float32
	for row := grouped; row < len(inverses); row++ { // with stride 0, a group is one row
		first := row * cols
		k.out, k.normalized, k.x, k.inverses, k.stride, k.groupCount = out[first:], normalized[first:], x[first:], repeated[:], 0, 1
		k.run()
		inverses[row] = repeated[0]
	}
}

type normalizing struct {
	out, normalized, x, inverses, weight, bias []float32
	cols, stride, groupCount                   int
	eps, reciprocal                            float32
	isCentered                                 bool
	sums, roots                                [MaxLanes]float32 //nolint:unused // the assembly's scratch memory
}

func (k *normalizing) portable() {
	for row := range k.groupCount * normGroupRows {
		first := row * k.stride
		x := k.x[first:][:k.cols]
		var mean, variance float64
		if k.isCentered {
			mean = Sum(x) / float64(k.cols)
		}
		for _, value := range x {
			variance += (float64(value) - mean) * (float64(value) - mean) / float64(k.cols)
		}
		k.inverses[row] = float32(1 / math.Sqrt(variance+float64(k.eps)))
		for j, value := range x {
			k.normalized[first+j] = (value - float32(mean)) * k.inverses[row]
			k.out[first+j] = k.normalized[first+j]*k.weight[j] + k.bias[j]
		}
	}
}

// Grad sets out to the gradient of x plus addend, which may be empty, given the gradient of the output and the other
// results of [Norm.Apply]. out overlaps no operand.
func (n *Norm) Grad(out, gradient, normalized, inverses, addend []float32) {
	cols := len(n.Weight)
	size, grouped := len(inverses)*cols, len(inverses)&^(normGroupRows-1)
	k := normalizingGrad{
		out: out[:size], gradient: gradient[:size], normalized: normalized[:size], inverses: inverses, weight: n.Weight,
		cols: cols, stride: cols, groupCount: grouped / normGroupRows, projectionFactor: -1 / float32(cols), hasAddend: len(addend) > 0,
	}
	if n.IsCentered {
		k.meanFactor = k.projectionFactor
	}
	if k.hasAddend {
		k.addend = addend[:size]
	}
	if grouped > 0 {
		k.run()
	}
	for row := grouped; row < len(inverses); row++ { // with stride 0, a group is one row
		first, inverse := row*cols, inverses[row]
		k.out, k.gradient, k.normalized, k.addend = out[first:], gradient[first:], normalized[first:], skip(addend, first)
		k.inverses, k.stride, k.groupCount = []float32{inverse, inverse, inverse, inverse}, 0, 1
		k.run()
	}
}

type normalizingGrad struct {
	out, gradient, normalized, inverses, weight, addend []float32
	cols, stride, groupCount                            int
	meanFactor, projectionFactor                        float32
	hasAddend                                           bool
	sums                                                [normGroupRows]float32 //nolint:unused // the assembly's scratch memory
}

func (k *normalizingGrad) portable() {
	for row := range k.groupCount * normGroupRows {
		first := row * k.stride
		gradient, normalized := k.gradient[first:], k.normalized[first:]
		var sum, projection float32
		for j, weight := range k.weight {
			sum += gradient[j] * weight
			projection += gradient[j] * weight * normalized[j]
		}
		for j, weight := range k.weight {
			k.out[first+j] = (gradient[j]*weight + sum*k.meanFactor + normalized[j]*projection*k.projectionFactor) * k.inverses[row]
			if k.hasAddend {
				k.out[first+j] += k.addend[first+j]
			}
		}
	}
}
