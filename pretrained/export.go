package pretrained

import (
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/nn"
)

// Save writes the weights w, trained for task t, into an existing directory that from_pretrained opens: a PEFT
// directory with LoRA, and otherwise a model directory. If w changes the base, as [nn.Adapter.Delta] does, the adapters
// are merged into a model directory. classNames, which may be nil, label a classifier's outputs.
func (m Model) Save(directory string, w nn.Weights, t nn.Task, classNames []string) error {
	n, err := m.load(t)
	if err != nil {
		return err
	}
	for _, file := range []string{tokenizerFile, tokenizerConfigFile, specialTokensFile, preprocessorFile} {
		if !n.base.has(file) {
			continue
		}
		contents, err := os.ReadFile(n.base.getPath(file))
		if err == nil {
			err = atomicfile.WriteFile(filepath.Join(directory, file), contents)
		}
		if err != nil {
			return err
		}
	}
	if n.lora == nil || slices.ContainsFunc(n.linears, func(l *linear) bool { return l.adapter != nil && w.Has(l.adapter.Delta()) }) {
		return writeFiles(directory, configFile, n.describeModel(t, classNames), weightsFile, n.mergeTensors(w))
	}
	if err := n.writeTokenizerClass(directory); err != nil {
		return err
	}
	var tensors []safetensors.Tensor
	for _, p := range n.parameters {
		if p.isTrained {
			tensors = append(tensors, safetensors.Tensor{Name: peftPrefix + p.name, Shape: p.shape, Values: w.Tensor(p.name).Values()})
		}
	}
	return writeFiles(directory, adapterConfigFile, n.describeAdapter(), adapterWeightsFile, tensors)
}

// writeTokenizerClass names the class in tokenizer_config.json, since AutoTokenizer otherwise infers it from
// config.json, which a PEFT directory lacks.
func (n *network) writeTokenizerClass(directory string) error {
	const key = "tokenizer_class"
	options, err := n.readOptionalSettings(tokenizerConfigFile)
	if err != nil || !n.base.has(tokenizerFile) || options.values[key] != nil {
		return err
	}
	values := map[string]any{}
	maps.Copy(values, options.values)
	values[key] = getSetting(n.config.settings, key, n.config.className+"Tokenizer")
	return atomicfile.WriteJSON(filepath.Join(directory, tokenizerConfigFile), values)
}

func writeFiles(directory, settingsName string, values map[string]any, tensorsName string, tensors []safetensors.Tensor) error {
	text, err := json.MarshalIndent(values, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.WriteFile(filepath.Join(directory, settingsName), append(text, '\n')); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(directory, tensorsName), func(out io.Writer) error { return safetensors.Write(out, tensors) })
}

// getClassName returns the network's class in transformers.
func (n *network) getClassName() string {
	switch c := n.config; {
	case c.readsImages():
		return c.className + "ForImageClassification"
	case !n.isLanguageModel():
		return c.className + "ForSequenceClassification"
	case c.modelType == "gpt2":
		return "GPT2LMHeadModel"
	default:
		return c.className + "ForCausalLM"
	}
}

var problemTypes = map[nn.Target]string{
	nn.Classes: "single_label_classification", nn.Binary: "multi_label_classification", nn.Real: "regression", nn.Survival: "regression",
}

// describeModel returns the content of config.json.
func (n *network) describeModel(t nn.Task, classNames []string) map[string]any {
	values := maps.Clone(n.config.settings.values)
	values["architectures"], values["dtype"], values["torch_dtype"] = []string{n.getClassName()}, "float32", "float32"
	if n.isLanguageModel() {
		values["tie_word_embeddings"] = n.hasTiedOutput() && n.output.adapter == nil
		return values
	}
	if len(classNames) != t.Outputs {
		classNames = dataset.IndexNames(t.Outputs)
	}
	labels, classes := map[string]string{}, map[string]int{}
	for class, name := range classNames {
		labels[strconv.Itoa(class)], classes[name] = name, class
	}
	values["id2label"], values["label2id"], values["problem_type"] = labels, classes, problemTypes[t.Target]
	delete(values, "num_labels")
	return values
}

// describeAdapter returns the content of adapter_config.json.
func (n *network) describeAdapter() map[string]any {
	values, c := maps.Clone(n.lora.values), n.config
	name, commit := n.base.splitName()
	if values["base_model_name_or_path"], values["revision"] = name, nil; commit != "" {
		values["revision"] = commit
	}
	values["inference_mode"], values["fan_in_fan_out"], values["modules_to_save"] = true, c.isTransposed, n.listSavedModules()
	switch targets := n.lora.targets; targets.Pattern {
	case "":
		values["target_modules"] = targets.Names
	case allLinear:
		for _, l := range n.linears {
			if l.adapter != nil {
				targets.Names = append(targets.Names, l.name)
			}
		}
		values["target_modules"] = targets.Names
	default:
		values["target_modules"] = targets.Pattern
	}
	switch {
	case c.readsImages(): // for which PEFT has no task type
		values["task_type"] = nil
		values["auto_mapping"] = map[string]string{"base_model_class": n.getClassName(), "parent_library": "transformers.models.vit.modeling_vit"}
	case n.isLanguageModel():
		values["task_type"] = "CAUSAL_LM"
	default:
		values["task_type"] = "SEQ_CLS"
	}
	return values
}

// mergeTensors returns the tensors of the whole model, with each adapter added to its layer's weight.
func (n *network) mergeTensors(w nn.Weights) (tensors []safetensors.Tensor) {
	isMerged := map[string]bool{}
	for _, l := range n.linears {
		if a := l.adapter; a != nil {
			tensors = append(tensors, safetensors.Tensor{Name: l.name + ".weight", Shape: l.weight.shape, Values: mergeAdapter(l, w)})
			isMerged[l.name+".weight"], isMerged[a.A()], isMerged[a.B()] = true, true, true
		}
	}
	for _, p := range n.parameters {
		values := p.init.Values
		if p.isTrained {
			values = w.Tensor(p.name).Values()
		}
		if !isMerged[p.name] {
			tensors = append(tensors, safetensors.Tensor{Name: p.name, Shape: p.shape, Values: values})
		}
	}
	return tensors
}

// mergeAdapter returns W + Δ + scale·B·A, in the layout of W.
func mergeAdapter(l *linear, w nn.Weights) []float32 {
	merged, row := slices.Clone(l.weight.init.Values), make([]float32, l.inputs)
	a, b := w.Tensor(l.adapter.A()), w.Tensor(l.adapter.B())
	rank := a.Shape[0]
	for output := range l.outputs {
		if clear(row); w.Has(l.adapter.Delta()) {
			copy(row, w.Tensor(l.adapter.Delta()).Data[output*l.inputs:])
		}
		for k, factor := range b.Data[output*rank:][:rank] {
			for input, x := range a.Data[k*l.inputs:][:l.inputs] {
				row[input] += float32(l.adapter.Scale) * factor * x
			}
		}
		for input, change := range row {
			if l.isTransposed {
				merged[input*l.outputs+output] += change
			} else {
				merged[output*l.inputs+input] += change
			}
		}
	}
	return merged
}
