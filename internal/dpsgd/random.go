package dpsgd

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/starling/starling/internal/rng"
)

// AppendPoissonBatch appends each of the rows below rowCount with probability rate, in time proportional to the result.
func AppendPoissonBatch(rows []int, rowCount int, rate float64, r *rand.Rand) []int {
	scale := -1 / math.Log1p(-rate) // the gaps are geometric
	for row := 0.0; ; row++ {
		if row += math.Floor(r.ExpFloat64() * scale); row >= float64(rowCount) {
			return rows
		}
		rows = append(rows, int(row))
	}
}

// Noise is a cryptographic stream of Gaussian samples. It applies the ziggurat method (Marsaglia and Tsang 2000) to
// AES-CTR, which is several times faster than [rand.Rand.NormFloat64].
type Noise struct {
	keystream cipher.Stream
	fallback  *rand.Rand // for the samples that 32 bits do not decide
	bytes     [4 * chunkLength]byte
}

const (
	chunkLength = 1024
	layerCount  = 256
	tailStart   = 3.6541528853610088
	layerArea   = 0.004928673233992336
	maxAbscissa = 1 << 24
)

// The layers of the ziggurat, from the bottom: their half-widths, the density there, and the abscissa up to which a layer
// is under the density.
var layerWidths, layerDensities, layerLimits = func() (widths, densities [layerCount + 1]float64, limits [layerCount]int32) {
	widths[1], densities[1], densities[layerCount] = tailStart, math.Exp(-tailStart*tailStart/2), 1
	widths[0] = layerArea / densities[1]
	for i := 2; i < layerCount; i++ {
		densities[i] = densities[i-1] + layerArea/widths[i-1]
		widths[i] = math.Sqrt(-2 * math.Log(densities[i]))
	}
	for i := range limits {
		limits[i] = int32(maxAbscissa * widths[i+1] / widths[i])
	}
	return widths, densities, limits
}()

// NewNoise returns the stream of a key.
func NewNoise(key rng.Key) *Noise {
	cipherKey := key.Derive("keystream")
	block, _ := aes.NewCipher(cipherKey[:]) // it fails only for a key of another length
	return &Noise{keystream: cipher.NewCTR(block, make([]byte, aes.BlockSize)), fallback: key.Stream("fallback")}
}

// Fill sets dst to independent samples with mean 0 and the given standard deviation.
func (n *Noise) Fill(dst []float32, stdDev float64) {
	var scales [layerCount]float32
	for i := range scales {
		scales[i] = float32(stdDev * layerWidths[i] / maxAbscissa)
	}
	for chunk := range slices.Chunk(dst, chunkLength) {
		bytes := n.bytes[:4*len(chunk)]
		clear(bytes)
		n.keystream.XORKeyStream(bytes, bytes)
		for i := 0; ; i++ {
			if i += n.fillInterior(chunk[i:], i, &scales); i == len(chunk) {
				break
			}
			chunk[i] = float32(stdDev * n.sampleEdge(n.getPoint(i)))
		}
	}
}

// getPoint returns the layer and the abscissa, which is odd and so symmetric around 0, of a sample of the chunk.
func (n *Noise) getPoint(index int) (layer uint8, abscissa int32) {
	bits := binary.LittleEndian.Uint32(n.bytes[4*(index&(chunkLength-1)):])
	return uint8(bits), int32(bits)>>7 | 1
}

// fillInterior fills dst from the chunk's sample at offset, until one is on the edge of its layer. It returns their number.
func (n *Noise) fillInterior(dst []float32, offset int, scales *[layerCount]float32) int {
	for i := range dst {
		layer, abscissa := n.getPoint(offset + i)
		if limit := layerLimits[layer]; uint32(abscissa+limit) >= uint32(2*limit) {
			return i
		}
		dst[i] = float32(abscissa) * scales[layer]
	}
	return len(dst)
}

// sampleEdge returns a standard normal sample for a point that may be above the density.
func (n *Noise) sampleEdge(layer uint8, abscissa int32) float64 {
	x, r := float64(abscissa)/maxAbscissa*layerWidths[layer], n.fallback
	for layer == 0 {
		if excess := r.ExpFloat64() / tailStart; 2*r.ExpFloat64() >= excess*excess {
			return math.Copysign(tailStart+excess, x)
		}
	}
	if low, high := layerDensities[layer], layerDensities[int(layer)+1]; low+r.Float64()*(high-low) < math.Exp(-x*x/2) {
		return x
	}
	return r.NormFloat64()
}
