package kernel

import "math"

// A Rectifier maps z to z if it is positive and to Slope·z otherwise, and limits the result to Ceiling.
// The zero value is the identity.
type Rectifier struct {
	IsEnabled      bool
	Slope, Ceiling float32
}

// A RescaleMode is what a [Rescaling] computes from d = x − Center, z = d·Scale + Shift, and the gradient h of z, which
// is that of the rectifier's output, G, times the rectifier's derivative.
type RescaleMode int

// The modes of a rescaling.
const (
	SumMoments       RescaleMode = iota // Out[j] += d, and Products[j] += d²
	SumGradients                        // Out[j] += h, and Products[j] += h·d
	Rescale                             // Out = the rectified z
	RescaleInputGrad                    // Out = h·Scale + the z of the Addend's coefficients
)

// Coefficients hold a value for each column of a [Rescaling].
type Coefficients struct{ Center, Scale, Shift []float32 }

// A Rescaling is one pass of a batch or group norm over X, a matrix of Width columns j whose last row may be short.
// X is not empty.
type Rescaling struct {
	Mode                RescaleMode
	X, G, Out, Products []float32
	Main, Addend        Coefficients
	Width               int
	Rectifier           Rectifier
}

// Run executes the pass.
func (r *Rescaling) Run() {
	if !r.Rectifier.IsEnabled {
		r.Rectifier = Rectifier{true, 1, float32(math.Inf(1))}
	}
	r.run()
}

func (r *Rescaling) portable() {
	slope, ceiling := r.Rectifier.Slope, r.Rectifier.Ceiling
	for i, x := range r.X {
		j := i % r.Width
		d := x - r.Main.Center[j]
		if r.Mode == SumMoments {
			r.Out[j] += d
			r.Products[j] += d * d
			continue
		}
		z := d*r.Main.Scale[j] + r.Main.Shift[j]
		if r.Mode == Rescale {
			r.Out[i] = min(where(z > 0, z, slope*z), ceiling)
			continue
		}
		h := where(z < ceiling, where(z > 0, r.G[i], slope*r.G[i]), 0)
		if r.Mode == SumGradients {
			r.Out[j] += h
			r.Products[j] += h * d
		} else {
			r.Out[i] = h*r.Main.Scale[j] + ((x-r.Addend.Center[j])*r.Addend.Scale[j] + r.Addend.Shift[j])
		}
	}
}
