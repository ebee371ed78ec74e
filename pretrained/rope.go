package pretrained

import (
	"math"

	"github.com/starling/starling/graph"
)

// A rope is a rotary position embedding.
type rope struct {
	frequencies []float32 // in radians per position, for each pair of a head's features
	amplitude   float64
}

// readRope reads rope_scaling and rope_theta of transformers 4, or rope_parameters of transformers 5.
func readRope(top settings, headWidth, positionCount int) *rope {
	s := top.getObject("rope_scaling")
	if len(s.values) == 0 {
		s = top.getObject("rope_parameters")
	}
	top.require("partial_rotary_factor", 1.0)
	top.require("rope_interleaved", false)
	s.require("partial_rotary_factor", 1.0)
	s.requireUnset("mrope_section", "full_attention", "sliding_attention")
	if headWidth%2 != 0 {
		top.reject("head_dim", "rotary embeddings need an even head width, not %d", headWidth)
	}
	typeKey := "rope_type"
	if s.values[typeKey] == nil {
		typeKey = "type"
	}
	theta := s.getPositive("rope_theta", top.getPositive("rope_theta", 10000))
	const lengthKey = "original_max_position_embeddings"
	originalLength := top.getPositive(lengthKey, s.getPositive(lengthKey, float64(positionCount)))
	r, factor := &rope{amplitude: 1}, 1.0

	// getScaledShare returns the weight with which a frequency is divided by factor.
	getScaledShare := func(int, float64) float64 { return 1 }
	switch getSetting(s, typeKey, "default") {
	case "default", "dynamic": // which scales only beyond max_position_embeddings
	case "linear":
		factor = s.getPositive("factor", 0)
	case "llama3":
		low, high := s.getPositive("low_freq_factor", 0), s.getPositive("high_freq_factor", 0)
		if factor = s.getPositive("factor", 0); high <= low {
			s.reject("high_freq_factor", "it must exceed low_freq_factor")
		}
		getScaledShare = func(_ int, frequency float64) float64 {
			return 1 - clampToUnit((originalLength*frequency/(2*math.Pi)-low)/(high-low))
		}
	case "yarn":
		factor = s.getPositive("factor", float64(positionCount)/originalLength)
		s.requireUnset("mscale", "mscale_all_dim")
		r.amplitude = s.getPositive("attention_factor", 1+0.1*math.Log(max(factor, 1)))
		findIndex := func(rotationCount float64) float64 {
			return float64(headWidth) * math.Log(originalLength/(2*math.Pi*rotationCount)) / (2 * math.Log(theta))
		}
		low, high := findIndex(s.getPositive("beta_fast", 32)), findIndex(s.getPositive("beta_slow", 1))
		if getSetting(s, "truncate", true) {
			low, high = math.Floor(low), math.Ceil(high)
		}
		if low, high = max(low, 0), min(high, float64(headWidth-1)); low == high {
			high += 0.001
		}
		getScaledShare = func(index int, _ float64) float64 { return clampToUnit((float64(index) - low) / (high - low)) }
	default:
		s.reject(typeKey, "the supported values are default, dynamic, linear, llama3 and yarn")
	}
	for i := range headWidth / 2 {
		frequency := math.Pow(theta, -2*float64(i)/float64(headWidth))
		share := getScaledShare(i, frequency)
		r.frequencies = append(r.frequencies, float32(frequency*(1-share+share/factor)))
	}
	return r
}

func clampToUnit(x float64) float64 { return min(max(x, 0), 1) }

// newRotation returns the function that rotates heads, [...tokens, heads, width], for their positions, [...tokens].
func (r *rope) newRotation(positions graph.Value) func(graph.Value) graph.Value {
	half := len(r.frequencies)
	angles := positions.Unsqueeze(-1).Unsqueeze(-1).Mul(positions.Graph().Read(r.frequencies, half))
	cos, sin := angles.Cos().Scale(r.amplitude), angles.Sin().Scale(r.amplitude)
	return func(x graph.Value) graph.Value {
		a, b := x.Slice(-1, 0, half), x.Slice(-1, half, 2*half)
		return graph.Concat(-1, a.Mul(cos).Sub(b.Mul(sin)), b.Mul(cos).Add(a.Mul(sin)))
	}
}
