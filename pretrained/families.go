package pretrained

import (
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/graph"
)

// families maps each model_type to a function that reads its config.json, with the defaults of transformers.
var families = map[string]func(*config, settings){
	"bert": configureBERT, "distilbert": configureDistilBERT, "roberta": configureRoBERTa, "vit": configureViT,
	"gpt2": configureGPT2, "llama": configureLlama, "qwen2": configureQwen2,
}

// readEncoder reads the settings that BERT, RoBERTa and ViT share.
func (c *config) readEncoder(s settings, dropout float64) {
	c.readSizes(s, "num_hidden_layers", 12, "hidden_size", 768, "num_attention_heads", 12)
	c.mlpWidth, c.activation = s.getSize("intermediate_size", 3072), getChoice(s, "hidden_act", "gelu", activations)
	c.epsilon, c.attentionDropout = s.getPositive("layer_norm_eps", 1e-12), s.getRate("attention_probs_dropout_prob", dropout)
	dropout = s.getRate("hidden_dropout_prob", dropout)
	c.embeddingDropout, c.outputDropout, c.mlpDropout = dropout, dropout, dropout
	c.hasQKVBias, c.hasOutputBias, c.hasMLPBias = true, true, true
}

func configureBERT(c *config, s settings) {
	c.className, c.defaultTargets = "Bert", []string{"query", "value"}
	c.names = moduleNames{
		prefix: "bert.", tokens: "embeddings.word_embeddings", positions: "embeddings.position_embeddings",
		tokenTypes: "embeddings.token_type_embeddings", embeddingNorm: "embeddings.LayerNorm", layers: "encoder.layer",
		query: "attention.self.query", key: "attention.self.key", value: "attention.self.value", output: "attention.output.dense",
		attentionNorm: "attention.output.LayerNorm", up: "intermediate.dense", down: "output.dense", mlpNorm: "output.LayerNorm",
		pooler: "pooler.dense", classifier: "classifier",
	}
	c.readEncoder(s, 0.1)
	c.vocab, c.positionCount, c.typeCount = s.getSize("vocab_size", 30522), s.getSize("max_position_embeddings", 512), s.getSize("type_vocab_size", 2)
	c.paddingID, c.hasPaddingIndex = getSetting(s, "pad_token_id", 0), true
	c.headDropout = s.getRate("classifier_dropout", c.outputDropout)
}

func configureRoBERTa(c *config, s settings) {
	configureBERT(c, s)
	c.className, c.names.prefix = "Roberta", "roberta."
	c.names.pooler, c.names.hiddenClassifier, c.names.classifier = "", "classifier.dense", "classifier.out_proj"
	c.headActivation, c.hasHeadInputDropout = graph.Value.Tanh, true
	c.vocab, c.paddingID, c.hasPositionOffset = s.getSize("vocab_size", 50265), getSetting(s, "pad_token_id", 1), true
	if c.paddingID < 0 || c.getMaxLength() < 1 {
		s.reject("pad_token_id", "positions start after it, so it must be from 0 to max_position_embeddings - 2")
	}
}

func configureDistilBERT(c *config, s settings) {
	c.className, c.defaultTargets = "DistilBert", []string{"q_lin", "v_lin"}
	c.names = moduleNames{
		prefix: "distilbert.", tokens: "embeddings.word_embeddings", positions: "embeddings.position_embeddings",
		embeddingNorm: "embeddings.LayerNorm", layers: "transformer.layer",
		query: "attention.q_lin", key: "attention.k_lin", value: "attention.v_lin", output: "attention.out_lin",
		attentionNorm: "sa_layer_norm", up: "ffn.lin1", down: "ffn.lin2", mlpNorm: "output_layer_norm",
		hiddenClassifier: "pre_classifier", classifier: "classifier",
	}
	c.readSizes(s, "n_layers", 6, "dim", 768, "n_heads", 12)
	c.mlpWidth, c.activation, c.epsilon = s.getSize("hidden_dim", 3072), getChoice(s, "activation", "gelu", activations), 1e-12
	c.vocab, c.positionCount = s.getSize("vocab_size", 30522), s.getSize("max_position_embeddings", 512)
	c.paddingID, c.hasPaddingIndex = getSetting(s, "pad_token_id", 0), true
	c.hasQKVBias, c.hasOutputBias, c.hasMLPBias = true, true, true
	c.embeddingDropout, c.mlpDropout, c.attentionDropout = s.getRate("dropout", 0.1), s.getRate("dropout", 0.1), s.getRate("attention_dropout", 0.1)
	c.headActivation, c.headDropout = graph.Value.ReLU, s.getRate("seq_classif_dropout", 0.2)
	s.require("sinusoidal_pos_embds", false)
}

func configureViT(c *config, s settings) {
	c.className, c.defaultTargets = "ViT", []string{"q_proj", "v_proj"}
	c.names = moduleNames{
		prefix: "vit.", layers: "encoder.layer", finalNorm: "layernorm",
		query: "attention.attention.query", key: "attention.attention.key", value: "attention.attention.value", output: "attention.output.dense",
		attentionNorm: "layernorm_before", up: "intermediate.dense", down: "output.dense", mlpNorm: "layernorm_after",
		classifier: "classifier",
	}
	c.readEncoder(s, 0)
	c.isNormFirst, c.hasQKVBias, c.headWidth = true, getSetting(s, "qkv_bias", true), s.getSize("head_dim", c.headWidth)
	c.channelCount, c.imageSize, c.patchSize = s.getSize("num_channels", 3), s.getImageSize("image_size", 224), s.getImageSize("patch_size", 16)
	if c.patchSize[0] > c.imageSize[0] || c.patchSize[1] > c.imageSize[1] {
		s.reject("patch_size", "it must not exceed image_size, %v", c.imageSize)
	}
}

// renameViT translates the names in ViT's files, which earlier versions of transformers give its modules too, to the
// module names of later versions.
var renameViT = strings.NewReplacer(
	"encoder.layer.", "layers.", "attention.query", "q_proj", "attention.key", "k_proj", "attention.value", "v_proj",
	"attention.output.dense", "attention.o_proj", "intermediate.dense", "mlp.fc1", "output.dense", "mlp.fc2",
).Replace

func configureGPT2(c *config, s settings) {
	c.className, c.defaultTargets = "GPT2", []string{"c_attn"}
	c.names = moduleNames{
		prefix: "transformer.", tokens: "wte", positions: "wpe", layers: "h", finalNorm: "ln_f",
		queryKeyValue: "attn.c_attn", output: "attn.c_proj", attentionNorm: "ln_1", up: "mlp.c_fc", down: "mlp.c_proj", mlpNorm: "ln_2",
		classifier: "score",
	}
	c.readSizes(s, "n_layer", 12, "n_embd", 768, "n_head", 12)
	c.mlpWidth, c.activation = s.getSize("n_inner", 4*c.width), getChoice(s, "activation_function", "gelu_new", activations)
	c.vocab, c.positionCount, c.paddingID = s.getSize("vocab_size", 50257), s.getSize("n_positions", 1024), getSetting(s, "pad_token_id", -1)
	c.isCausal, c.isNormFirst, c.isTransposed, c.isTied = true, true, true, getSetting(s, "tie_word_embeddings", true)
	c.hasQKVBias, c.hasOutputBias, c.hasMLPBias, c.epsilon = true, true, true, s.getPositive("layer_norm_epsilon", 1e-5)
	c.embeddingDropout, c.attentionDropout = s.getRate("embd_pdrop", 0.1), s.getRate("attn_pdrop", 0.1)
	c.outputDropout, c.mlpDropout = s.getRate("resid_pdrop", 0.1), s.getRate("resid_pdrop", 0.1)
	scalesByWidth, scalesByLayer := getSetting(s, "scale_attn_weights", true), getSetting(s, "scale_attn_by_inverse_layer_idx", false)
	c.getAttentionScale = func(layerIndex int) float64 {
		scale := 1.0
		if scalesByWidth {
			scale /= math.Sqrt(float64(c.headWidth))
		}
		if scalesByLayer {
			scale /= float64(layerIndex + 1)
		}
		return scale
	}
}

// readRotaryDecoder reads the settings that Llama and Qwen2 share.
func (c *config) readRotaryDecoder(s settings, vocab, mlpWidth, positionCount int) {
	c.defaultTargets = []string{"q_proj", "v_proj"}
	c.names = moduleNames{
		prefix: "model.", tokens: "embed_tokens", layers: "layers", finalNorm: "norm",
		query: "self_attn.q_proj", key: "self_attn.k_proj", value: "self_attn.v_proj", output: "self_attn.o_proj", attentionNorm: "input_layernorm",
		gate: "mlp.gate_proj", up: "mlp.up_proj", down: "mlp.down_proj", mlpNorm: "post_attention_layernorm",
		classifier: "score",
	}
	c.readSizes(s, "num_hidden_layers", 32, "hidden_size", 4096, "num_attention_heads", 32)
	c.groupCount, c.headWidth = s.getSize("num_key_value_heads", c.headCount), s.getSize("head_dim", c.headWidth)
	if c.headCount%c.groupCount != 0 {
		s.reject("num_key_value_heads", "it must divide num_attention_heads, %d", c.headCount)
	}
	c.mlpWidth, c.activation = s.getSize("intermediate_size", mlpWidth), getChoice(s, "hidden_act", "silu", activations)
	c.vocab, c.positionCount = s.getSize("vocab_size", vocab), s.getSize("max_position_embeddings", positionCount)
	c.paddingID, c.hasPaddingIndex = getSetting(s, "pad_token_id", -1), true
	c.isCausal, c.isNormFirst, c.hasRMSNorm, c.isTied = true, true, true, getSetting(s, "tie_word_embeddings", false)
	c.epsilon, c.attentionDropout = s.getPositive("rms_norm_eps", 1e-6), s.getRate("attention_dropout", 0)
	c.rope = readRope(s, c.headWidth, c.positionCount)
	if slices.ContainsFunc(getList[string](s, "layer_types"), func(kind string) bool { return kind != "full_attention" }) {
		s.reject("layer_types", "only full_attention is supported, without use_sliding_window")
	}
}

func configureLlama(c *config, s settings) {
	c.className = "Llama"
	c.readRotaryDecoder(s, 32000, 11008, 2048)
	c.hasQKVBias, c.hasMLPBias = getSetting(s, "attention_bias", false), getSetting(s, "mlp_bias", false)
	c.hasOutputBias = c.hasQKVBias
}

func configureQwen2(c *config, s settings) {
	c.className, c.hasQKVBias = "Qwen2", true
	c.readRotaryDecoder(s, 151936, 22016, 32768)
	s.require("use_sliding_window", false)
	s.require("use_mrope", false)
}
