// Package pretrained fine-tunes Hugging Face models, in full or with LoRA: BERT, DistilBERT, RoBERTa, GPT-2, Llama,
// Qwen2 and ViT.
//
// It reads a model's JSON files and safetensors, and executes nothing in its directory. Tensors have the names of the
// state_dict in transformers. With LoRA, the frozen ones are the network's Base, of which a process holds one copy.
package pretrained

import (
	"context"
	"io"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() {
	nn.Models.Register("pretrained", Model{}, "A Hugging Face transformer, fine-tuned in full or with LoRA.")
}

// Model is a pretrained transformer with the head that the task needs.
type Model struct {
	Source  string `yaml:"pretrained" path:"or-name" required:"" doc:"A Hugging Face model directory, or a name on its hub, optionally followed by @REVISION."`
	LoRA    *LoRA  `yaml:"lora" doc:"Freeze the model, and train low-rank adapters and a classifier's head. Default: full fine-tuning."`
	Adapter string `path:"or-name" doc:"A PEFT directory, or a name on the hub, whose LoRA weights and settings training continues from."`
}

// Validate checks that the options are compatible.
func (m Model) Validate() error {
	if m.LoRA != nil && m.Adapter != "" {
		return option.Errorf("lora", "cannot be given with adapter, which has its own settings; remove one")
	}
	return nil
}

// Fetch downloads the files that are not in Hugging Face's cache, and returns m with each hub name pinned to its
// commit. progress, if not nil, is called as a download starts; its result receives the bytes, and is then closed.
func (m Model) Fetch(ctx context.Context, progress func(name string, size int64) io.WriteCloser) (Model, error) {
	s, err := m.open(ctx, progress)
	if err != nil {
		return m, err
	}
	if m.Source = s.base.getPinnedName(); s.adapter != nil {
		m.Adapter = s.adapter.getPinnedName()
	}
	return m, nil
}

// Files are the files that are read from one directory.
type Files struct {
	Directory string
	Names     []string
}

// ListFiles returns the files of Source and of Adapter, with those values as keys.
func (m Model) ListFiles() (map[string]Files, error) {
	s, err := m.open(context.Background(), nil)
	if err != nil {
		return nil, err
	}
	files := map[string]Files{m.Source: s.base.Files}
	if s.adapter != nil {
		files[m.Adapter] = Files{s.adapter.Directory, append(files[m.Adapter].Names, s.adapter.Names...)}
	}
	return files, nil
}

// Build implements [nn.Model]. Labels with a position for each token select next-token prediction, and any others a
// classification head. It downloads what [Model.Fetch] has not.
func (m Model) Build(t nn.Task) (nn.Network, error) {
	n, err := m.load(t)
	if err != nil {
		return nn.Network{}, err
	}
	net := nn.Network{
		Encoder: n.encode, Head: n.applyHead, ClassesLast: true,
		Base: n.listBase(), Warnings: n.warnings, SourceHash: n.sourceHash,
	}
	for _, l := range n.linears {
		if l.adapter != nil {
			net.Adapters = append(net.Adapters, l.adapter.Adapter)
		}
	}
	if n.hasTiedOutput() && n.tokens.isTrained {
		net.StateDict.Aliases = map[string]string{outputName + ".weight": n.tokens.name}
	}
	return net, nil
}

// load returns the network for a task, with its tensors.
func (m Model) load(t nn.Task) (*network, error) {
	s, err := m.open(context.Background(), nil)
	if err != nil {
		return nil, err
	}
	if err := s.config.checkTask(t); err != nil {
		return nil, option.Errorf("pretrained", "%w", err)
	}
	n := newNetwork(s, t)
	return n, n.loadTensors()
}
