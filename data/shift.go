package data

import (
	"math"
	"slices"
	"sync"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/option"
)

// Shift gives each client a fixed transform of its scaled inputs, drawn from the seed and its id. The transform applies
// to all of the client's splits, and not to the central test set.
type Shift struct {
	Rotation float64   `range:"[0,180]" doc:"Rotate each client's images by an angle drawn uniformly within this many degrees of 0."`
	Angles   []float64 `range:"[-360,360]" doc:"Rotate the clients' images counterclockwise by these angles, in degrees, assigned cyclically in client order."`
	Noise    float64   `range:"[0,inf)" doc:"Add Gaussian noise, with a standard deviation drawn uniformly from 0 to this for each client."`
	Color    float64   `range:"[0,1]" doc:"Multiply each channel by a gain within this distance of 1, and add an offset within half of it, drawn for each client."`
}

// Validate rejects a shift that has no effect or two rotations.
func (s *Shift) Validate() error {
	if s.Rotation > 0 && s.Angles != nil {
		return option.Errorf("angles", "cannot be given with rotation; use one or the other")
	} else if !s.hasRotation() && s.Noise == 0 && s.Color == 0 {
		return option.Errorf("rotation", "or angles, noise or color is needed")
	}
	return nil
}

func (s *Shift) hasRotation() bool { return s.Rotation > 0 || len(s.Angles) > 0 }

// A clientShift is one client's transform.
type clientShift struct {
	shape   []int // [channels, height, width]; nil if there is only noise
	hasMask bool

	sin, cos       float64
	gains, offsets []float32 // of each channel
	noiseStd       float32
	noiseSeed      uint64
}

// newShifts returns the transform of each client, which is nil without data.shift.
func (l *loader) newShifts(clients []clientRows) ([]*clientShift, error) {
	shifts, s := make([]*clientShift, len(clients)), l.Shift
	var shape []int
	var err error
	switch {
	case s == nil:
		return shifts, nil
	case l.req.Tokens:
		err = newKeyError("shift", "does not apply to tokens")
	case s.hasRotation() || s.Color > 0:
		if l.channelAxis == "" && l.req.Saved != nil { // the first run validated it
			l.channelAxis = "first"
		}
		if shape, err = l.findImageShape("shift"); err == nil && s.hasRotation() {
			err = l.checkAlignment("shift", shape)
		}
	}
	if err != nil {
		return nil, err
	}
	for i, client := range clients {
		r := rng.FromSeed(l.req.Seed).Derive("data").DeriveClient(client.id).Stream("shift")
		drawWithin := func(limit float64) float64 { return float64(limit * (float64(2*r.Float64()) - 1)) }
		c := &clientShift{shape: shape, noiseSeed: r.Uint64(), noiseStd: float32(s.Noise * r.Float64())}
		c.hasMask = dataset.IsAligned(l.recipe.GetResizedLabelShape(), shape)
		degrees := drawWithin(s.Rotation)
		if len(s.Angles) > 0 {
			degrees = s.Angles[i%len(s.Angles)]
		}
		if c.sin, c.cos = math.Sincos(degrees * (math.Pi / 180)); math.Mod(degrees, 90) == 0 {
			c.sin, c.cos = math.Round(c.sin), math.Round(c.cos)
		}
		for s.Color > 0 && len(c.gains) < shape[0] {
			c.gains, c.offsets = append(c.gains, float32(1+drawWithin(s.Color))), append(c.offsets, float32(drawWithin(s.Color/2)))
		}
		shifts[i] = c
	}
	return shifts, nil
}

// apply transforms the example in a row of the store, which seeds its noise.
func (c *clientShift) apply(row int, x, y []float32) {
	for channel, gain := range c.gains {
		plane := x[channel*len(x)/len(c.gains):][:len(x)/len(c.gains)]
		for i, v := range plane {
			plane[i] = float32(gain*v) + c.offsets[channel]
		}
	}
	if c.cos != 1 {
		if c.rotate(x, c.sampleBilinear); c.hasMask {
			c.rotate(y, c.sampleNearest)
		}
	}
	if c.noiseStd > 0 {
		r := rowStreams.Get().(*rowStream)
		defer rowStreams.Put(r)
		r.seedRow(c.noiseSeed, row)
		for i := range x {
			x[i] += float32(c.noiseStd * float32(r.NormFloat64()))
		}
	}
}

var planeBuffers = sync.Pool{New: func() any { return new([]float32) }}

// rotate rotates each plane about its center, in place.
func (c *clientShift) rotate(planes []float32, sample func(plane []float32, y, x float64) float32) {
	source := planeBuffers.Get().(*[]float32)
	defer planeBuffers.Put(source)
	height, width := c.shape[1], c.shape[2]
	centerY, centerX := float64(height-1)/2, float64(width-1)/2
	for plane := range slices.Chunk(planes, height*width) {
		*source = append((*source)[:0], plane...)
		for i := range height {
			for j := range width {
				y, x := float64(i)-centerY, float64(j)-centerX
				plane[i*width+j] = sample(*source, centerY+float64(c.cos*y)+float64(c.sin*x), centerX+float64(c.cos*x)-float64(c.sin*y))
			}
		}
	}
}

// getPixel returns the element at the integer coordinates y and x, or padding outside the plane.
func (c *clientShift) getPixel(plane []float32, y, x float64, padding float32) float32 {
	if y < 0 || x < 0 || int(y) >= c.shape[1] || int(x) >= c.shape[2] {
		return padding
	}
	return plane[int(y)*c.shape[2]+int(x)]
}

func (c *clientShift) sampleNearest(plane []float32, y, x float64) float32 {
	return c.getPixel(plane, math.Floor(y+0.5), math.Floor(x+0.5), IgnoredLabel)
}

func (c *clientShift) sampleBilinear(plane []float32, y, x float64) float32 {
	top, left := math.Floor(y), math.Floor(x)
	interpolate := func(a, b float32, weight float64) float32 { return a + float32(float32(weight)*(b-a)) }
	sampleRow := func(row float64) float32 {
		return interpolate(c.getPixel(plane, row, left, 0), c.getPixel(plane, row, left+1, 0), x-left)
	}
	return interpolate(sampleRow(top), sampleRow(top+1), y-top)
}
