package pretrained

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// A config is a config.json, in the terms of the one block that serves all families.
type config struct {
	settings  settings
	modelType string
	className string // the start of the class names in transformers
	names     moduleNames

	layerCount, width, mlpWidth        int
	headCount, groupCount, headWidth   int // groupCount is that of key and value heads
	vocab, positionCount, typeCount    int
	channelCount                       int // 0 for text
	imageSize, patchSize               [2]int
	paddingID                          int // -1 if there is none
	hasPositionOffset, hasPaddingIndex bool

	isCausal, isNormFirst, hasRMSNorm, isTied bool
	isTransposed                              bool // a block's weights are [inputs, outputs]
	hasQKVBias, hasOutputBias, hasMLPBias     bool
	epsilon, initStdDev                       float64
	activation                                activation
	getAttentionScale                         func(layerIndex int) float64 // nil for 1/√headWidth
	rope                                      *rope

	// The rates after the embeddings, of the attention weights, after each branch, and in the head.
	embeddingDropout, attentionDropout, outputDropout, mlpDropout, headDropout float64

	// A classifier may have a hidden layer, with dropout before it too.
	headActivation      activation
	hasHeadInputDropout bool

	defaultTargets []string // of LoRA
}

// moduleNames are a family's names for the parts of a network. An empty name is a part that it lacks.
type moduleNames struct {
	prefix string // of all but the head, with its dot; a checkpoint without a head omits it

	tokens, positions, tokenTypes, embeddingNorm, layers, finalNorm, pooler string
	hiddenClassifier, classifier                                            string

	// Within a layer:
	attentionNorm, query, key, value, queryKeyValue, output, mlpNorm, gate, up, down string
}

type activation = func(graph.Value) graph.Value

var activations = map[string]activation{
	"gelu": graph.Value.GELU, "gelu_python": graph.Value.GELU,
	"gelu_new": graph.Value.GELUTanh, "gelu_fast": graph.Value.GELUTanh, "gelu_pytorch_tanh": graph.Value.GELUTanh,
	"relu": graph.Value.ReLU, "silu": graph.Value.SiLU, "swish": graph.Value.SiLU, "tanh": graph.Value.Tanh,
	"quick_gelu": func(x graph.Value) graph.Value { return x.Mul(x.Scale(1.702).Sigmoid()) },
}

// getChoice returns the entry of choices that the value of key names.
func getChoice[T any](s settings, key, fallback string, choices map[string]T) T {
	choice, ok := choices[getSetting(s, key, fallback)]
	if !ok {
		s.reject(key, "the supported values are %s", strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return choice
}

func readConfig(path string) (*config, error) {
	s, err := readSettings(path)
	if err != nil {
		return nil, err
	}
	configure := getChoice(s, "model_type", "", families)
	if *s.err != nil {
		return nil, *s.err
	}
	c := &config{settings: s, modelType: getSetting(s, "model_type", ""), initStdDev: getSetting(s, "initializer_range", 0.02)}
	configure(c, s)
	s.requireUnset("auto_map", "quantization_config", "pruned_heads", "add_cross_attention", "is_encoder_decoder")
	s.require("is_causal", c.isCausal)
	if !c.isCausal {
		s.require("is_decoder", false)
		s.require("position_embedding_type", "absolute")
	}
	return c, *s.err
}

// readSizes reads the sizes that all families have, from their keys and with their defaults.
func (c *config) readSizes(s settings, layersKey string, layerCount int, widthKey string, width int, headsKey string, headCount int) {
	const maxLayerCount = 1024
	c.layerCount, c.width, c.headCount = s.getSize(layersKey, layerCount), s.getSize(widthKey, width), s.getSize(headsKey, headCount)
	c.groupCount, c.headWidth = c.headCount, max(c.width/c.headCount, 1)
	if c.layerCount > maxLayerCount {
		s.reject(layersKey, "the limit is %d", maxLayerCount)
	} else if c.width%c.headCount != 0 && s.values["head_dim"] == nil {
		s.reject(headsKey, "it must divide %s, %d", widthKey, c.width)
	}
}

func (c *config) readsImages() bool { return c.channelCount > 0 }

// getMaxLength returns the number of tokens in the longest sequence that the model reads.
func (c *config) getMaxLength() int {
	if c.hasPositionOffset {
		return c.positionCount - c.paddingID - 1
	}
	return c.positionCount
}

// listClassNames returns the labels of the checkpoint's classifier, in order, or nil.
func (c *config) listClassNames() (names []string) {
	labels, _ := c.settings.values["id2label"].(map[string]any)
	for class := range len(labels) {
		names = append(names, fmt.Sprint(labels[strconv.Itoa(class)]))
	}
	return names
}

func (c *config) checkTask(t nn.Task) error {
	imageShape := []int{c.channelCount, c.imageSize[0], c.imageSize[1]}
	switch {
	case t.Inputs != nil:
		return fmt.Errorf("%s reads one input, but an example has %d", c.modelType, len(t.Inputs))
	case c.readsImages() && !slices.Equal(t.Shape, imageShape):
		return fmt.Errorf("%s reads images of shape %v, but an example has shape %v; see data.resize", c.modelType, imageShape, t.Shape)
	case !c.readsImages() && (t.Vocab == 0 || len(t.Shape) != 1):
		return fmt.Errorf("%s reads text or tokens, but an example is numbers of shape %v", c.modelType, t.Shape)
	case t.Vocab > c.vocab:
		return fmt.Errorf("vocab_size is %d, but the data has %d tokens", c.vocab, t.Vocab)
	case !c.readsImages() && t.Shape[0] > c.getMaxLength():
		return fmt.Errorf("the model reads at most %d tokens, but an example has %d; set data.max_length", c.getMaxLength(), t.Shape[0])
	case t.LabelShape == nil:
	case !c.isCausal:
		return fmt.Errorf("%s needs one label for each example, but the labels have positions, of shape %v", c.modelType, t.LabelShape)
	case t.Target != nn.Classes || t.Outputs != c.vocab:
		return fmt.Errorf("next-token prediction needs a class for each of the %d tokens, but there are %d outputs; set model.classes: %[1]d, with train.loss: cross-entropy", c.vocab, t.Outputs)
	}
	return nil
}
