package pretrained_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/memlimit"
)

// copyDirectory returns a copy of a directory. edit is empty, or a file's name, a string in it, and its replacement.
func copyDirectory(t *testing.T, source string, edit ...string) string {
	t.Helper()
	directory := t.TempDir()
	requireNoError(t, os.CopyFS(directory, os.DirFS(source)))
	if len(edit) > 0 {
		contents := readFile(t, directory, edit[0])
		if !strings.Contains(contents, edit[1]) {
			t.Fatalf("%s does not contain %s", edit[0], edit[1])
		}
		requireNoError(t, os.WriteFile(filepath.Join(directory, edit[0]), []byte(strings.Replace(contents, edit[1], edit[2], 1)), 0o600))
	}
	return directory
}

func requireInputError(t *testing.T, err error, expected string) {
	t.Helper()
	if !errors.As(err, new(*starling.InputError)) || !strings.Contains(err.Error(), expected) {
		t.Errorf("the error is %v; expected an input error with %q", err, expected)
	}
}

func findError(t *testing.T, name string, overrides ...string) error {
	e, err := starling.Load(filepath.Join("testdata", name, "experiment.yaml"), overrides...)
	if err != nil {
		return err
	}
	sim, err := e.Open(t.Context(), starling.Options{})
	if err == nil {
		_ = sim.Close()
	}
	return err
}

func TestInvalidFilesAreRejected(t *testing.T) {
	for _, c := range []struct{ path, old, replacement, expected string }{
		{"bert/base/config.json", `"model_type": "bert"`, `"model_type": "t5"`, `model_type is "t5"`},
		{"bert/base/config.json", `"gelu"`, `"mish"`, "hidden_act"},
		{"bert/base/config.json", "{", `{"position_embedding_type": "relative_key",`, "position_embedding_type"},
		{"bert/base/config.json", `"is_decoder": false`, `"is_decoder": true`, "is_decoder"},
		{"bert/base/config.json", "{", `{"pruned_heads": {"0": [1]},`, "pruned_heads"},
		{"bert/base/config.json", "{", `{"auto_map": {"AutoModel": "code.Model"},`, "auto_map"},
		{"bert/base/config.json", "{", `{"quantization_config": {"bits": 4},`, "quantization_config"},
		{"bert/base/config.json", `"hidden_size": 8`, `"hidden_size": "8"`, "hidden_size"},
		{"bert/base/config.json", `"num_attention_heads": 2`, `"num_attention_heads": 0`, "num_attention_heads"},
		{"bert/base/config.json", `"num_hidden_layers": 2`, `"num_hidden_layers": 3`, "has no tensor bert.encoder.layer.2."},
		{"bert/base/config.json", `"intermediate_size": 12`, `"intermediate_size": 13`, "has shape [12 8], but the model needs [13 8]"},
		{"bert/base/tokenizer.json", `"WordPiece"`, `"Unigram"`, "Unigram"},
		{"llama/base/config.json", `"llama3"`, `"longrope"`, "rope_parameters.rope_type"},
		{"llama/base/config.json", `"tie_word_embeddings": true`, `"tie_word_embeddings": false`, "has no tensor lm_head.weight"},
		{"qwen2/base/config.json", `"tie_word_embeddings": false`, `"tie_word_embeddings": true`, "tie_word_embeddings"},
		{"qwen2/base/config.json", `"use_sliding_window": false`, `"use_sliding_window": true`, "use_sliding_window"},
		{"vit/base/preprocessor_config.json", "{", `{"do_center_crop": true,`, "do_center_crop"},
		{"bert/adapter/adapter_config.json", `"use_dora": false`, `"use_dora": true`, "use_dora"},
		{"bert/adapter/adapter_config.json", `"bias": "none"`, `"bias": "all"`, "bias"},
		{"bert/adapter/adapter_config.json", `"LORA"`, `"IA3"`, "peft_type"},
		{"bert/adapter/adapter_config.json", `"init_lora_weights": true`, `"init_lora_weights": "pissa"`, "init_lora_weights"},
		{"bert/adapter/adapter_config.json", `"r": 2`, `"r": 4`, "lora_A.weight has shape [2 8], but the model needs [4 8]"},
		{"bert/adapter/adapter_config.json", `"dense"`, `"query"`, "that this model and task lack"},
	} {
		parts := strings.Split(c.path, "/")
		key := map[string]string{"base": "model.pretrained=", "adapter": "model.adapter="}[parts[1]]
		requireInputError(t, findError(t, parts[0], key+copyDirectory(t, filepath.Join("testdata", parts[0], parts[1]), parts[2], c.old, c.replacement)), c.expected)
	}
}

func TestInvalidOptionsAreRejected(t *testing.T) {
	pickled := copyDirectory(t, "testdata/bert/base")
	requireNoError(t, os.Rename(filepath.Join(pickled, "model.safetensors"), filepath.Join(pickled, "pytorch_model.bin")))
	long := filepath.Join(t.TempDir(), "long.csv")
	requireNoError(t, os.WriteFile(long, []byte("site,text\na,train\nb,"+strings.Repeat("the data ", 100)+"\n"), 0o600))
	for _, c := range [][]string{ // the expected message, the case, and overrides
		{"pickled weights", "bert", "model.pretrained=" + pickled},
		{"no such file", "bert", "model.pretrained=./absent"},
		{`"q_proj" matches no layer`, "bert", "model.lora={targets: [query, q_proj]}"},
		{"not a linear layer", "bert", "model.lora={targets: [word_embeddings]}"},
		{"parsing regexp", "bert", "model.lora={targets: '('}"},
		{"matches no module", "bert", "model.lora={modules_to_save: [absent]}"},
		{"cannot be given with adapter", "bert", "model.lora={}", "model.adapter=testdata/bert/adapter"},
		{"needs a causal language model", "bert", "data.label=null"},
		{"data.text: must name", "bert", "data.text=null"},
		{`no column is named "body"`, "bert", "data.text=body"},
		{"needs the tokenizer", "bert", "model={name: lstm}"},
		{"special tokens", "bert", "data.max_length=2"},
		{"data.response: is missing", "llama", "data.response=null"},
		{"leaves no example a token", "llama", "data.max_length=2"},
		{"long.csv:3", "gpt2", "data.path=" + long, "data.max_length=null"},
		{"train.loss", "gpt2", "train.loss=mse"},
	} {
		requireInputError(t, findError(t, c[1], c[2:]...), c[0])
	}
}

func TestAModelThatExceedsTheMemoryIsRejected(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("HF_HUB_OFFLINE", "1")
	commit := strings.Repeat("a", 40)
	snapshot := filepath.Join(cache, "models--a--b/snapshots", commit)
	requireNoError(t, os.MkdirAll(snapshot, 0o700))
	requireNoError(t, os.WriteFile(filepath.Join(snapshot, "config.json"), []byte(`{"model_type": "llama"}`), 0o600))
	defer memlimit.Override(1 << 30)()
	requireInputError(t, findError(t, "llama", "model.pretrained=a/b@"+commit), "use a smaller model")
}
