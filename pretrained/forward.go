package pretrained

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/nn"
)

// A pass traces a network. Its layers act on each token alone, in values of shape [...tokens, features], except for
// the attention, which a layout provides.
type pass struct {
	*network
	params nn.Params
}

// A layout says how tokens form sequences.
type layout struct {
	positions graph.Value // of each token in its sequence; it broadcasts to [...tokens]
	// attend is the attention of a layer, with operands and result of shape [...tokens, heads, width].
	attend func(layerIndex int, q, k, v graph.Value, o graph.AttentionOptions) graph.Value
}

func (n *network) newPass(p nn.Params) pass { return pass{n, p} }

// encode returns a vector for each token for a language model, and otherwise one for each example.
func (n *network) encode(p nn.Params, x graph.Value) graph.Value {
	s := n.newPass(p)
	if n.config.readsImages() {
		return s.applyBlocks(s.embedImages(x), layout{attend: newPaddedAttention(graph.Value{})}).Slice(1, 0, 1).Flatten()
	}
	g := p.Graph()
	isToken := x.Greater(g.Scalar(dataset.Padding))
	isText := graph.Where(x.Equal(g.Scalar(float64(n.config.paddingID))), g.Scalar(0), isToken)
	l := layout{g.Iota(x.Dim(1)), newPaddedAttention(isToken.Reshape(x.Dim(0), 1, 1, x.Dim(1)))}
	if n.config.hasPositionOffset {
		l.positions = isText.CumulativeSum(1).Mul(isText).Shift(float64(n.config.paddingID))
	}
	if n.config.isCausal { // padding follows the tokens, so none attends to it
		l.attend = newPaddedAttention(graph.Value{})
	}
	hidden := s.applyBlocks(s.embedTokens(x, l.positions), l)
	switch {
	case n.isLanguageModel():
		return hidden
	case n.config.isCausal:
		return selectToken(hidden, isText.Mul(g.Iota(x.Dim(1))).ReduceMax(1))
	case n.pooler != nil:
		return s.applyLinear(n.pooler, hidden.Slice(1, 0, 1).Flatten()).Tanh()
	}
	return hidden.Slice(1, 0, 1).Flatten()
}

// selectToken returns, from each sequence of hidden, [n, tokens, features], the vector at its index.
func selectToken(hidden, index graph.Value) graph.Value {
	return hidden.Mask(index.OneHot(hidden.Dim(1)).Unsqueeze(-1)).Sum(1)
}

// newPaddedAttention returns the attention within each row of a batch, [n, tokens, heads, width]. mask is optional.
func newPaddedAttention(mask graph.Value) func(int, graph.Value, graph.Value, graph.Value, graph.AttentionOptions) graph.Value {
	return func(_ int, q, k, v graph.Value, o graph.AttentionOptions) graph.Value {
		o.Mask = mask
		return graph.Attention(q.Transpose(0, 2, 1, 3), k.Transpose(0, 2, 1, 3), v.Transpose(0, 2, 1, 3), o).Transpose(0, 2, 1, 3)
	}
}

func (n *network) applyHead(p nn.Params, x graph.Value) graph.Value {
	s, c := n.newPass(p), n.config
	if c.hasHeadInputDropout {
		x = nn.Dropout(p, x, c.headDropout)
	}
	if n.hiddenClassifier != nil {
		x = c.headActivation(s.applyLinear(n.hiddenClassifier, x))
	}
	return s.applyLinear(n.output, nn.Dropout(p, x, c.headDropout))
}

func (s pass) embedTokens(ids, positions graph.Value) graph.Value {
	x := s.gather(s.tokens, ids, s.config.hasPaddingIndex)
	if s.tokenTypes != nil {
		x = x.Add(s.read(s.tokenTypes).Slice(0, 0, 1))
	}
	if s.positions != nil {
		x = x.Add(s.gather(s.positions, positions, s.config.hasPositionOffset))
	}
	return nn.Dropout(s.params, s.normalize(s.embeddingNorm, x), s.config.embeddingDropout)
}

// gather is nn.Embedding, whose padding_idx, if it has one, is a row that receives no gradient.
func (s pass) gather(table *parameter, indices graph.Value, hasPaddingIndex bool) graph.Value {
	rows := s.read(table).Gather(indices)
	if !hasPaddingIndex || !table.isTrained || s.config.paddingID < 0 {
		return rows
	}
	return graph.Where(indices.Equal(indices.Graph().Scalar(float64(s.config.paddingID))).Unsqueeze(-1), rows.Detach(), rows)
}

func (s pass) embedImages(images graph.Value) graph.Value {
	patches := nn.ImageToSequence(images.Conv(s.read(s.patches.weight), graph.Window{Stride: s.config.patchSize})).Add(s.read(s.patches.bias))
	x := graph.Concat(1, s.read(s.classToken).Broadcast(images.Dim(0), 1, s.config.width), patches)
	return nn.Dropout(s.params, x.Add(s.read(s.positions)), s.config.embeddingDropout)
}

func (s pass) applyBlocks(x graph.Value, l layout) graph.Value {
	c := s.config
	rotate := func(heads graph.Value) graph.Value { return heads }
	if c.rope != nil {
		rotate = c.rope.newRotation(l.positions)
	}
	addBranch := func(m *norm, dropout float64, branch func(graph.Value) graph.Value) {
		if c.isNormFirst {
			x = x.Add(nn.Dropout(s.params, branch(s.normalize(m, x)), dropout))
		} else {
			x = s.normalize(m, x.Add(nn.Dropout(s.params, branch(x), dropout)))
		}
	}
	for i, b := range s.blocks {
		addBranch(b.attentionNorm, c.outputDropout, func(x graph.Value) graph.Value {
			q, k, v := s.projectHeads(b, x)
			attended := l.attend(i, rotate(q), rotate(k), v, s.getAttentionOptions(i))
			return s.applyLinear(b.output, attended.Reshape(replaceFeatures(x, b.output.inputs)...))
		})
		addBranch(b.mlpNorm, c.mlpDropout, func(x graph.Value) graph.Value {
			if b.gate == nil {
				return s.applyLinear(b.down, c.activation(s.applyLinear(b.up, x)))
			}
			return s.applyLinear(b.down, c.activation(s.applyLinear(b.gate, x)).Mul(s.applyLinear(b.up, x)))
		})
	}
	return s.normalize(s.finalNorm, x)
}

// replaceFeatures returns the shape of x with other axes in place of the last.
func replaceFeatures(x graph.Value, lengths ...int) []int {
	return append(x.Shape()[:x.Rank()-1], lengths...)
}

// projectHeads returns the queries, keys and values, each [...tokens, heads, width].
func (s pass) projectHeads(b block, x graph.Value) (q, k, v graph.Value) {
	if b.queryKeyValue != nil {
		all, width := s.applyLinear(b.queryKeyValue, x), b.output.inputs
		q, k, v = all.Slice(-1, 0, width), all.Slice(-1, width, 2*width), all.Slice(-1, 2*width, 3*width)
	} else {
		q, k, v = s.applyLinear(b.query, x), s.applyLinear(b.key, x), s.applyLinear(b.value, x)
	}
	split := func(y graph.Value) graph.Value {
		return y.Reshape(replaceFeatures(y, y.Dim(-1)/s.config.headWidth, s.config.headWidth)...)
	}
	return split(q), split(k), split(v)
}

func (s pass) getAttentionOptions(layerIndex int) graph.AttentionOptions {
	o := graph.AttentionOptions{Causal: s.config.isCausal}
	if s.config.getAttentionScale != nil {
		o.Scale = s.config.getAttentionScale(layerIndex)
	}
	if s.params.Training() {
		o.Dropout = s.config.attentionDropout
	}
	return o
}

func (s pass) applyLinear(l *linear, x graph.Value) graph.Value {
	weight := s.read(l.weight)
	if !l.isTransposed {
		weight = weight.Transpose()
	}
	y := x.MatMul(weight)
	if l.bias != nil {
		y = y.Add(s.read(l.bias))
	}
	if l.adapter == nil {
		return y
	}
	if !s.params.Has(l.adapter.A()) { // an algorithm may have given it another rank
		s.read(l.adapter.a)
		s.read(l.adapter.b)
	}
	return l.adapter.Apply(s.params, x, y, s.lora.dropout)
}

func (s pass) normalize(m *norm, x graph.Value) graph.Value {
	switch {
	case m == nil:
		return x
	case s.config.hasRMSNorm:
		return x.RMSNorm(s.read(m.weight), s.config.epsilon)
	}
	return x.LayerNorm(s.read(m.weight), s.read(m.bias), s.config.epsilon)
}

func (s pass) read(p *parameter) graph.Value {
	switch shape := p.shape; {
	case p.isTrained:
		return s.params.Tensor(p.name, p.init, shape...)
	case len(shape) == 4: // an [nn.Tensor] is then channels-last
		return s.params.Graph().Read(p.base.Data, shape[0], shape[2], shape[3], shape[1]).Transpose(0, 3, 1, 2)
	}
	return s.params.Graph().Read(p.base.Data, p.shape...)
}
