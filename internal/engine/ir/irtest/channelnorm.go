package irtest

import "github.com/starling/starling/internal/engine/ir"

// computeMoments sets each row of out to the means and then the variances of its share of the rows of x.
func computeMoments(out, x tensor) {
	width, count := x.width(), x.rows()/out.rows()
	for i := range x.rows() {
		for c, v := range x.row(i) {
			out.row(i / count)[c] += v / float64(count)
		}
	}
	for i := range x.rows() {
		moments := out.row(i / count)
		for c, v := range x.row(i) {
			moments[width+c] += (v - moments[c]) * (v - moments[c]) / float64(count)
		}
	}
}

// rescale computes a Rescale or, given g, one of its gradients.
func rescale(op ir.Op, out, g, x, coefficients tensor) {
	width, count := x.width(), x.rows()/coefficients.rows()
	for i := range x.rows() {
		row := coefficients.row(i / count)
		for c, v := range x.row(i) {
			switch center, scale, shift := row[c], row[width+c], row[2*width+c]; op {
			case ir.Rescale:
				out.row(i)[c] = (v-center)*scale + shift
			case ir.RescaleInputGrad:
				out.row(i)[c] = g.row(i)[c] * scale
			default:
				sums := out.row(i / count)
				sums[c] -= g.row(i)[c] * scale
				sums[width+c] += g.row(i)[c] * (v - center)
				sums[2*width+c] += g.row(i)[c]
			}
		}
	}
}
