package kernel

import (
	"math"
	"slices"
)

// matchesPortable reports whether workload gives the results of the portable set under candidate, up to rounding.
// No kernel may be running.
func matchesPortable(candidate set, workload func() []float32) bool {
	defer func(previous set) { active = previous }(active)
	active = portable
	expected := workload()
	active = candidate
	return slices.EqualFunc(workload(), expected, func(actual, expected float32) bool {
		const tolerance = 1e-3 // Winograd's weights of up to 64 magnify rounding
		return math.Abs(float64(actual-expected)) <= tolerance*(1+math.Abs(float64(expected)))
	})
}

// The shape of the self-test's matrices.
const (
	selfTestRows    = 8
	selfTestColumns = 37 // whole vectors and a remainder
	selfTestStride  = 48 // the columns, rounded up to whole vectors of any set
)

// A selfTest holds fixed, finite input matrices, and collects the kernels' results.
type selfTest struct {
	x, y, positive         []float32
	rowOffsets, colOffsets []int32 // selfTestRows of each
	results                []float32
}

// runEveryKernel returns the results of each kernel on fixed inputs.
func runEveryKernel() []float32 {
	var s selfTest
	for i := range selfTestRows * selfTestStride {
		s.x = append(s.x, float32(i*7%23-11)/8)
		s.y = append(s.y, float32(i*5%17-8)/4)
		s.positive = append(s.positive, float32(1+i%13)/4)
	}
	for i := range int32(selfTestRows) {
		s.rowOffsets, s.colOffsets = append(s.rowOffsets, i*selfTestStride), append(s.colOffsets, i)
	}
	s.runElementwiseKernels()
	s.runMatrixKernels()
	s.runSpatialKernels()
	return s.results
}

// record calls run on a copy of y, and appends that copy to the results.
func (s *selfTest) record(run func(out []float32)) {
	out := slices.Clone(s.y)
	run(out)
	s.results = append(s.results, out...)
}

func (*selfTest) view(data []float32) View { return View{Data: data, Stride: selfTestStride} }
