package pretrained

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// peftPrefix starts the name of each tensor in an adapter's file.
const peftPrefix = "base_model.model."

// loadTensors adds the adapters, and gives each parameter its values or its initial distribution.
func (n *network) loadTensors() (err error) {
	if n.checkpoint, err = openCheckpoint(n.source); err != nil {
		return option.Errorf("pretrained", "%w", err)
	}
	for _, p := range n.parameters {
		p.storedName = n.config.normalizeName(p.name)
	}
	newLayers := n.drawMissingHead()
	if n.lora != nil {
		if err := n.addAdapters(); err != nil {
			return err
		}
	}
	if err := n.readBase(); err != nil {
		return option.Errorf("pretrained", "%w", err)
	}
	if n.sourceHash = n.checkpoint.getHash(); n.adapter != nil {
		if err := n.readAdapter(); err != nil {
			return option.Errorf("adapter", "%w", err)
		}
		n.sourceHash += hashFiles(n.adapter)
	}
	for _, l := range newLayers {
		if l.weight.init.Values == nil {
			n.warnings = append(n.warnings, fmt.Sprintf("%s has no layer %s of %d outputs, so it starts from random weights", n.base.name, l.name, l.outputs))
		}
	}
	for _, p := range n.parameters {
		if p.isTrained {
			continue
		}
		if p.base.Data = p.init.Values; len(p.shape) == 4 {
			p.base = nn.New(p.name, p.init.Values, p.shape...).Tensors()[0]
		}
		p.base.Spec = nn.Spec{Name: p.name, Shape: p.shape, Role: nn.Frozen}
	}
	return nil
}

// drawMissingHead initializes, as transformers does, the layers of a classifier that the checkpoint lacks or has for
// another number of classes. It returns them.
func (n *network) drawMissingHead() (newLayers []*linear) {
	const defaultClassCount = 2
	storedClassCount := cmp.Or(len(n.config.listClassNames()), getSetting(n.config.settings, "num_labels", defaultClassCount))
	for _, l := range []*linear{n.pooler, n.hiddenClassifier, n.output} {
		if l == nil || n.isLanguageModel() {
			continue
		}
		weight, hasWeight := n.checkpoint.stored[l.weight.storedName]
		_, hasBias := n.checkpoint.stored[n.config.normalizeName(l.name+".bias")]
		hasOtherClasses := l == n.output && l.outputs != storedClassCount && slices.Equal(weight.Shape, []int{storedClassCount, l.inputs})
		if hasOtherClasses || !hasWeight && !hasBias {
			newLayers = append(newLayers, l)
			if l.weight.storedName, l.weight.init = "", (nn.Init{StdDev: n.config.initStdDev}); l.bias != nil {
				l.bias.storedName = ""
			}
		}
	}
	return newLayers
}

func (n *network) readBase() error {
	const outputWeight = outputName + ".weight"
	stored, unused := n.checkpoint.stored, maps.Clone(n.checkpoint.stored)
	_, hasOutput := stored[outputWeight]
	var parameters []*parameter
	for _, p := range n.parameters {
		if p.storedName == "" {
			continue
		}
		if _, ok := stored[p.storedName]; !ok && n.config.isTied && hasOutput && p.storedName == n.config.names.tokens+".weight" {
			p.storedName = outputWeight // a file may store either of two tied tensors
		}
		if err := checkShape(n.weightsPath, stored, p.storedName, p); err != nil {
			return err
		}
		parameters = append(parameters, p)
		delete(unused, p.storedName)
	}
	if err := n.checkpoint.read(parameters); err != nil {
		return err
	}
	if output, ok := unused[outputWeight]; ok && n.isLanguageModel() && !holdsValues(output, n.tokens) {
		return fmt.Errorf("tie_word_embeddings is true, but tensors %s and %s differ; set it to false in %s", outputWeight, n.tokens.name, n.base.getPath(configFile))
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		isMask := len(unused[name].Shape) > 2 // in GPT-2's older files
		isParameter := strings.HasSuffix(name, ".weight") || strings.HasSuffix(name, ".bias") && !isMask
		if isParameter && strings.HasPrefix(name, n.config.normalizeName(n.config.names.layers+".")) {
			n.warnings = append(n.warnings, fmt.Sprintf("%s has tensors that its %s does not use, such as %s", n.base.name, configFile, name))
			break
		}
	}
	return nil
}

func checkShape(path string, stored map[string]safetensors.Stored, name string, p *parameter) error {
	if tensor, ok := stored[name]; !ok {
		return fmt.Errorf("%s has no tensor %s, of shape %v", path, p.name, p.shape)
	} else if !slices.Equal(tensor.Shape, p.shape) {
		return fmt.Errorf("%s: tensor %s has shape %v, but the model needs %v", path, p.name, tensor.Shape, p.shape)
	}
	return nil
}

// holdsValues reports whether a stored tensor equals the values of p.
func holdsValues(tensor safetensors.Stored, p *parameter) bool {
	if !slices.Equal(tensor.Shape, p.shape) {
		return false
	}
	values, err := readValues(p.name, tensor)
	return err == nil && slices.Equal(values, p.init.Values)
}

// readAdapter sets the trained parameters from the adapter's file. That may lack a head that its settings do not list.
func (n *network) readAdapter() error {
	path := n.adapter.getPath(adapterWeightsFile)
	stored, err := safetensors.ReadHeaders(path)
	if err != nil {
		return err
	}
	for _, p := range n.parameters {
		name := peftPrefix + p.name
		_, isStored := stored[name]
		if !p.isTrained || !isStored && !strings.Contains(name, ".lora_") && !isWithinModules(p.name, n.lora.savedModules) {
			continue
		}
		if err := checkShape(path, stored, name, p); err != nil {
			return err
		}
		if p.init.Values, err = readValues(p.name, stored[name]); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		delete(stored, name)
	}
	if name := peftPrefix + outputName + ".base_layer.weight"; holdsValues(stored[name], n.output.weight) {
		delete(stored, name) // PEFT saves a copy of this layer if it is a target
	}
	if len(stored) > 0 {
		return fmt.Errorf("%s has a tensor %s that this model and task lack", path, slices.Min(slices.Collect(maps.Keys(stored))))
	}
	return nil
}
