// Package compress compresses client updates to reduce communication cost.
//
// A [Config] is an [fl.Stage], and its [Method] is the encoding. It covers an update's trained tensors; running
// statistics and the rest of a reply are sent uncompressed. Traffic counts the bytes that each method documents.
package compress

import (
	"math/rand/v2"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// Config is the compression section of an experiment file.
type Config struct {
	Method        Method `yaml:"name,inline" required:"" doc:"How an update is encoded."`
	ErrorFeedback bool   `doc:"Whether a client keeps the compression error, and adds it to its next update."`
}

// A Method is a lossy encoding. Its exported fields are its options.
type Method interface {
	// Compress replaces w by what the server would decode, and returns the size of the encoding. With feedback, the
	// error must have a smaller norm than w, or it would grow every round; without, it should be unbiased.
	Compress(w nn.Weights, r *rand.Rand, feedback bool) (bytes int)
}

// Methods holds the compressors that an experiment file can name.
var Methods = option.NewRegistry[Method]("compressor")

func init() {
	Methods.Register("top-k", TopK{}, "Top-k sparsification: sends the values of largest magnitude and their indices.")
	Methods.Register("random-k", RandomK{}, "Random-k sparsification: sends a random subset of the values and its seed.")
	Methods.Register("quantize", Quantize{}, "Stochastic uniform quantization with one scale per bucket (QSGD, Alistarh et al. 2017).")
	Methods.Register("sign", Sign{}, "Scaled sign compression: one bit per value and one scale per tensor (Karimireddy et al. 2019).")
}

// Prepare implements [fl.Stage].
func (c Config) Prepare(*fl.Setup) (fl.Hooks, error) {
	err := option.Complete(&c)
	return fl.Hooks{Name: "compression", Compress: c.compress}, option.Under("compression", err)
}

// compress is Seide et al. (2014) under error feedback: p = Δ + e is compressed, and e becomes p − C(p).
func (c Config) compress(u *fl.Upload) {
	var residual nn.Weights
	if c.ErrorFeedback {
		residual = u.Memory().Add(u.Value)
		u.Value.Set(residual)
	}
	u.Bytes = c.Method.Compress(u.Value, u.Rand(), c.ErrorFeedback)
	residual.Sub(u.Value)
}

const floatBytes = 4

// packedSize returns the size in bytes of n bit fields of the given width.
func packedSize(n, bits int) int { return (n*bits + 7) / 8 }
