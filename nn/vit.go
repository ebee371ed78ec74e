package nn

import (
	"cmp"
	"math"
	"strconv"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

func init() {
	Models.Register("vit", ViT{}, "torchvision's vision transformer, for images of any size that the patches divide.")
}

// ViT is torchvision's VisionTransformer. Its tensors have torchvision's names under encoder, with heads.head as head.
type ViT struct {
	Patch            int     `default:"4" range:"[1,inf)" doc:"Height and width of a patch, in pixels."`
	Hidden           int     `default:"192" range:"[1,inf)" doc:"Features of each token."`
	Layers           int     `default:"6" range:"[1,100]" doc:"Number of transformer blocks."`
	Heads            int     `default:"3" range:"[1,inf)" doc:"Number of attention heads, which divides hidden."`
	MLP              int     `yaml:"mlp" range:"[1,inf)" doc:"Width of each block's MLP; by default, 4 times hidden."`
	Dropout          float64 `range:"[0,1)" doc:"Dropout rate of the embeddings, inside each MLP and after each branch."`
	AttentionDropout float64 `range:"[0,1)" doc:"Dropout rate of the attention weights."`
}

// Validate checks that the heads divide the features.
func (m ViT) Validate() error {
	if m.Hidden%m.Heads != 0 {
		return option.Errorf("heads", "%d heads do not divide hidden, %d", m.Heads, m.Hidden)
	}
	return nil
}

// DescribeInput declares images.
func (ViT) DescribeInput() Input { return Input{ChannelAxis: "first"} }

// Build implements [Model].
func (m ViT) Build(t Task) (Network, error) {
	switch {
	case len(t.Shape) != 3:
		return Network{}, option.Errorf("name", "vit reads images of shape [channels, height, width], but an example has shape %v (see data.shape)", t.Shape)
	case t.Shape[1]%m.Patch != 0 || t.Shape[2]%m.Patch != 0:
		return Network{}, option.Errorf("patch", "patches of %d pixels do not divide images of %dx%d", m.Patch, t.Shape[1], t.Shape[2])
	}
	net := t.WithHead(m.encode)
	net.StateDict.convert = func(w Weights, layers []string) (Weights, []string) {
		if !w.Has("class_token") {
			return w, layers
		}
		w = w.Rename("", "encoder.").Rename("encoder.heads.head.", "head.")
		return w, omitMismatchedHead(w, layers, t.Outputs)
	}
	return net, nil
}

func (m ViT) encode(p Params, images graph.Value) graph.Value {
	classToken := p.Tensor("class_token", Init{}, 1, 1, m.Hidden)
	size := [2]int{m.Patch, m.Patch}
	filters := p.Tensor("conv_proj.weight", Init{StdDev: 1 / math.Sqrt(float64(images.Dim(1)*m.Patch*m.Patch))}, m.Hidden, images.Dim(1), m.Patch, m.Patch)
	patches := ImageToSequence(images.Conv(filters, graph.Window{Stride: size})).Add(p.Tensor("conv_proj.bias", Init{}, m.Hidden))
	x := graph.Concat(1, classToken.Broadcast(images.Dim(0), 1, m.Hidden), patches)

	p = p.In("encoder")
	x = Dropout(p, x.Add(p.Tensor("pos_embedding", Init{StdDev: 0.02}, 1, x.Dim(1), m.Hidden)), m.Dropout)
	for i := range m.Layers {
		x = m.applyBlock(p.In("layers.encoder_layer_"+strconv.Itoa(i)), x)
	}
	return m.normalize(p.In("ln"), x).Slice(1, 0, 1).Flatten()
}

func (m ViT) applyBlock(p Params, x graph.Value) graph.Value {
	linear := func(p Params, x graph.Value, width int) graph.Value {
		weight := p.Tensor("weight", xavierInit(width, x.Dim(-1)), width, x.Dim(-1))
		return x.MatMul(weight.Transpose()).Add(p.Tensor("bias", Init{StdDev: 1e-6}, width))
	}
	attended := SelfAttention(p.In("self_attention"), m.normalize(p.In("ln_1"), x), AttentionSpec{Heads: m.Heads, Dropout: m.AttentionDropout})
	x = x.Add(Dropout(p, attended, m.Dropout))
	hidden := linear(p.In("mlp.0"), m.normalize(p.In("ln_2"), x), cmp.Or(m.MLP, 4*m.Hidden)).GELU()
	return x.Add(Dropout(p, linear(p.In("mlp.3"), Dropout(p, hidden, m.Dropout), m.Hidden), m.Dropout))
}

func (ViT) normalize(p Params, x graph.Value) graph.Value {
	weight, bias := scaleAndShift(p, x.Dim(-1))
	return x.LayerNorm(weight, bias, 1e-6)
}
