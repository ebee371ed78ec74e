package pretrained

import (
	"fmt"

	"github.com/starling/starling/nn"
)

// outputName is the layer that gives a language model's logits.
const outputName = "lm_head"

// A network is the modules of a model for one task. A nil module is one that its family lacks.
type network struct {
	*source
	parameters []*parameter // all, once each
	linears    []*linear

	tokens, positions, tokenTypes *parameter
	classToken                    *parameter
	patches                       *linear // a convolution
	embeddingNorm, finalNorm      *norm
	blocks                        []block
	pooler, hiddenClassifier      *linear
	output                        *linear // the classifier, or the language model's head

	checkpoint *checkpoint // which stays cached while a network refers to it
	sourceHash string
	warnings   []string
}

type block struct {
	attentionNorm, mlpNorm           *norm
	query, key, value, queryKeyValue *linear
	output, gate, up, down           *linear
}

// A parameter is a tensor of a network.
type parameter struct {
	name       string
	storedName string // in the checkpoint; empty if it is not read from there
	shape      []int
	isTrained  bool
	init       nn.Init   // with the row-major Values of a tensor that a file has
	base       nn.Tensor // unless it is trained
}

type norm struct{ weight, bias *parameter }

type linear struct {
	name            string
	inputs, outputs int
	layerIndex      int // -1 outside the blocks
	isTransposed    bool
	weight, bias    *parameter
	adapter         *adapter
}

type adapter struct {
	nn.Adapter
	a, b *parameter
}

// newNetwork declares the modules of s for a task, with all parameters trained and without values.
func newNetwork(s *source, t nn.Task) *network {
	n, c := &network{source: s}, s.config
	names, prefix := c.names, c.names.prefix
	addTable := func(name string, rowCount int) *parameter {
		if name == "" {
			return nil
		}
		return n.addParameter(prefix+name+".weight", rowCount, c.width)
	}
	n.tokens, n.positions, n.tokenTypes = addTable(names.tokens, c.vocab), addTable(names.positions, c.positionCount), addTable(names.tokenTypes, c.typeCount)
	if c.readsImages() {
		patchCount, projection := (c.imageSize[0]/c.patchSize[0])*(c.imageSize[1]/c.patchSize[1]), prefix+"embeddings.patch_embeddings.projection"
		n.classToken = n.addParameter(prefix+"embeddings.cls_token", 1, 1, c.width)
		n.positions = n.addParameter(prefix+"embeddings.position_embeddings", 1, 1+patchCount, c.width)
		n.patches = &linear{
			weight: n.addParameter(projection+".weight", c.width, c.channelCount, c.patchSize[0], c.patchSize[1]),
			bias:   n.addParameter(projection+".bias", c.width),
		}
	}
	n.embeddingNorm = n.addNorm(prefix, names.embeddingNorm)
	for i := range c.layerCount {
		n.addBlock(i)
	}
	n.finalNorm = n.addNorm(prefix, names.finalNorm)
	switch {
	case t.LabelShape == nil:
		n.pooler = n.addLinear(prefix, names.pooler, -1, c.width, c.width, true)
		n.hiddenClassifier = n.addLinear("", names.hiddenClassifier, -1, c.width, c.width, true)
		n.output = n.addLinear("", names.classifier, -1, c.width, t.Outputs, !c.isCausal)
	case c.isTied:
		n.output = &linear{name: outputName, inputs: c.width, outputs: c.vocab, layerIndex: -1, weight: n.tokens}
		n.linears = append(n.linears, n.output)
	default:
		n.output = n.addLinear("", outputName, -1, c.width, c.vocab, false)
	}
	return n
}

func (n *network) addBlock(index int) {
	c, names := n.config, n.config.names
	prefix := fmt.Sprintf("%s%s.%d.", names.prefix, names.layers, index)
	queryWidth, keyWidth := c.headCount*c.headWidth, c.groupCount*c.headWidth
	n.blocks = append(n.blocks, block{
		attentionNorm: n.addNorm(prefix, names.attentionNorm),
		queryKeyValue: n.addLinear(prefix, names.queryKeyValue, index, c.width, 3*queryWidth, c.hasQKVBias),
		query:         n.addLinear(prefix, names.query, index, c.width, queryWidth, c.hasQKVBias),
		key:           n.addLinear(prefix, names.key, index, c.width, keyWidth, c.hasQKVBias),
		value:         n.addLinear(prefix, names.value, index, c.width, keyWidth, c.hasQKVBias),
		output:        n.addLinear(prefix, names.output, index, queryWidth, c.width, c.hasOutputBias),
		mlpNorm:       n.addNorm(prefix, names.mlpNorm),
		gate:          n.addLinear(prefix, names.gate, index, c.width, c.mlpWidth, c.hasMLPBias),
		up:            n.addLinear(prefix, names.up, index, c.width, c.mlpWidth, c.hasMLPBias),
		down:          n.addLinear(prefix, names.down, index, c.mlpWidth, c.width, c.hasMLPBias),
	})
}

func (n *network) addParameter(name string, shape ...int) *parameter {
	p := &parameter{name: name, storedName: name, shape: shape, isTrained: true}
	n.parameters = append(n.parameters, p)
	return p
}

func (n *network) addNorm(prefix, name string) *norm {
	if name == "" {
		return nil
	}
	m := &norm{weight: n.addParameter(prefix+name+".weight", n.config.width)}
	if !n.config.hasRMSNorm {
		m.bias = n.addParameter(prefix+name+".bias", n.config.width)
	}
	return m
}

func (n *network) addLinear(prefix, name string, layerIndex, inputs, outputs int, hasBias bool) *linear {
	if name == "" {
		return nil
	}
	l := &linear{name: prefix + name, inputs: inputs, outputs: outputs, layerIndex: layerIndex, isTransposed: n.config.isTransposed && layerIndex >= 0}
	if l.weight = n.addParameter(l.name+".weight", outputs, inputs); l.isTransposed {
		l.weight.shape = []int{inputs, outputs}
	}
	if hasBias {
		l.bias = n.addParameter(l.name+".bias", outputs)
	}
	n.linears = append(n.linears, l)
	return l
}

func (n *network) isLanguageModel() bool { return n.output.name == outputName }

func (n *network) hasTiedOutput() bool { return n.output.weight == n.tokens }

// listBase returns the tensors that are not trained.
func (n *network) listBase() nn.Weights {
	var tensors []nn.Tensor
	for _, p := range n.parameters {
		if !p.isTrained {
			tensors = append(tensors, p.base)
		}
	}
	return nn.Of(tensors...)
}
