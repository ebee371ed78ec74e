package reader

import "math"

// Resample resizes 8-bit planes of the size from, [height, width], to the size to, with the filter "bilinear" or
// "bicubic". It rounds as Pillow does, whose results pretrained models were trained on: the horizontal pass is first,
// and each pass is in fixed point.
func Resample(planes []uint8, from, to []int, filter string) []uint8 {
	return resampleAxis(resampleAxis(planes, from[1], to[1], 1, filter), from[0], to[0], to[1], filter)
}

// resampleAxis resizes the middle axis of src, [any, sourceLength, inner].
func resampleAxis(src []uint8, sourceLength, length, inner int, filter string) []uint8 {
	if sourceLength == length {
		return src
	}
	const fractionBits = 22
	evaluate, support := func(x float64) float64 { return max(1-x, 0) }, 1.0
	if filter == "bicubic" {
		evaluate, support = evaluateCubic, 2
	}
	outer, scale := len(src)/(sourceLength*inner), float64(sourceLength)/float64(length)
	dst, stretch := make([]uint8, outer*length*inner), max(scale, 1)
	var weights []float64
	var fixed []int32
	for i := range length {
		center := float64((float64(i) + 0.5) * scale)
		start, total := max(int(center-support*stretch+0.5), 0), 0.0
		weights, fixed = weights[:0], fixed[:0]
		for j := start; j < min(int(center+support*stretch+0.5), sourceLength); j++ {
			weights = append(weights, evaluate(math.Abs(float64(j)+0.5-center)/stretch))
			total += weights[j-start]
		}
		for _, weight := range weights {
			fixed = append(fixed, int32(math.Round(weight/total*(1<<fractionBits))))
		}
		for o := range outer {
			for k := range inner {
				sum := int32(1) << (fractionBits - 1)
				for j, weight := range fixed {
					sum += weight * int32(src[(o*sourceLength+start+j)*inner+k])
				}
				dst[(o*length+i)*inner+k] = uint8(min(max(sum>>fractionBits, 0), math.MaxUint8))
			}
		}
	}
	return dst
}

// evaluateCubic is the Catmull-Rom kernel at the distance x.
func evaluateCubic(x float64) float64 {
	switch {
	case x < 1:
		return (1.5*x-2.5)*x*x + 1
	case x < 2:
		return -0.5 * (((x-5)*x+8)*x - 4)
	}
	return 0
}
