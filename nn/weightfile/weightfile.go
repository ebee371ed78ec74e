// Package weightfile reads and writes [nn.Weights] as safetensors files that PyTorch's load_state_dict accepts.
package weightfile

import (
	"io"

	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/nn"
)

// Save writes w to path atomically.
func Save(path string, w nn.Weights) error {
	return atomicfile.Write(path, func(out io.Writer) error { return Write(out, w) })
}

// Write is [Save] for a stream.
func Write(out io.Writer, w nn.Weights) error {
	tensors := make([]safetensors.Tensor, len(w.Tensors()))
	for i, t := range w.Tensors() {
		tensors[i] = safetensors.Tensor{Name: t.Name, Shape: t.Shape, Values: t.Values(), Integer: t.Role == nn.Counter}
	}
	return safetensors.Write(out, tensors)
}

// Load reads a safetensors file, or the index of a sharded one. The format has no tensor roles, so integer tensors
// become counters and all others are trainable.
func Load(path string) (nn.Weights, error) {
	stored, err := safetensors.ReadFile(path)
	if err != nil {
		return nn.Weights{}, err
	}
	tensors := make([]nn.Tensor, len(stored))
	for i, t := range stored {
		tensors[i] = nn.New(t.Name, t.Values, t.Shape...).Tensors()[0]
		if t.Integer {
			tensors[i].Role = nn.Counter
		}
	}
	return nn.Of(tensors...), nil
}
