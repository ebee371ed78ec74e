package pretrained

import (
	"context"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/tokenizer"
	"github.com/starling/starling/option"
)

// ReadPreprocessor returns the model's tokenizer or image preprocessing, as a data.Preprocessor for a data.Request.
func (m Model) ReadPreprocessor() (*dataset.Preprocessor, error) {
	s, err := m.open(context.Background(), nil)
	if err != nil {
		return nil, err
	}
	p := &dataset.Preprocessor{ClassNames: s.config.listClassNames()}
	if s.config.readsImages() {
		p.Images, err = s.readImageProcessor()
	} else {
		p.Tokenizer, _, err = s.readTokenizer()
	}
	if err != nil {
		return nil, option.Errorf("pretrained", "%w", err)
	}
	return p, nil
}

// readOptionalSettings returns no settings for a file that the model lacks.
func (s *source) readOptionalSettings(file string) (settings, error) {
	if !s.base.has(file) {
		return settings{err: new(error)}, nil
	}
	return readSettings(s.base.getPath(file))
}

// readTokenizer returns the description of the tokenizer, and the tokenizer itself, or nil if the model has none.
func (s *source) readTokenizer() (*dataset.Tokenizer, *tokenizer.Tokenizer, error) {
	c, path := s.config, s.base.getPath(tokenizerFile)
	t := &dataset.Tokenizer{Path: path, Vocab: c.vocab, MaxLength: c.getMaxLength(), IsCausal: c.isCausal, EndID: -1}
	if !s.base.has(tokenizerFile) { // token ids need none
		return t, nil, nil
	}
	contents, err := readLimited(path, tokenizer.MaxFileBytes)
	if err != nil {
		return nil, nil, err
	}
	parsed, err := tokenizer.Parse(contents)
	if t.JSON = string(contents); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, id := range slices.Backward(getList[int](c.settings, "eos_token_id")) {
		t.EndID = id
	}
	if id, ok := parsed.FindID("<|endoftext|>"); ok && (t.EndID < 0 || t.EndID >= c.vocab) { // the default of GPT-2's and Qwen2's tokenizers
		t.EndID = id
	}
	for _, file := range []string{specialTokensFile, tokenizerConfigFile} {
		options, err := s.readOptionalSettings(file)
		if err != nil {
			return nil, nil, err
		}
		options.require("truncation_side", "right")
		options.require("split_special_tokens", false)
		endToken := options.values["eos_token"]
		if object, ok := endToken.(map[string]any); ok {
			endToken = object["content"]
		}
		if name, ok := endToken.(string); ok && c.isCausal {
			if t.EndID, ok = parsed.FindID(name); !ok {
				options.reject("eos_token", "%s has no such token", tokenizerFile)
			}
		}
		if *options.err != nil {
			return nil, nil, *options.err
		}
	}
	return t, parsed, *c.settings.err
}

// readImageProcessor reads the settings of ViTImageProcessor, or returns nil if the model has none.
func (s *source) readImageProcessor() (*dataset.ImageProcessor, error) {
	if !s.base.has(preprocessorFile) {
		return nil, nil
	}
	options, err := readSettings(s.base.getPath(preprocessorFile))
	if err != nil {
		return nil, err
	}
	options.requireUnset("do_center_crop", "do_pad", "do_flip_channel_order", "crop_pct", "auto_map")
	channelCount, p := s.config.channelCount, new(dataset.ImageProcessor)
	if getSetting(options, "do_resize", true) {
		var size [2]int
		if _, isObject := options.values["size"].(map[string]any); isObject {
			object := options.getObject("size")
			object.requireUnset("shortest_edge", "longest_edge")
			size = [2]int{object.getSize("height", 0), object.getSize("width", 0)}
		} else {
			size = options.getImageSize("size", 224)
		}
		if p.Shape = []int{channelCount, size[0], size[1]}; size != s.config.imageSize {
			options.reject("size", "it must equal image_size in %s, %v", configFile, s.config.imageSize)
		}
		const bilinear, bicubic = 2, 3 // as Pillow numbers them
		if p.Filter = map[int]string{bilinear: "bilinear", bicubic: "bicubic"}[getSetting(options, "resample", bilinear)]; p.Filter == "" {
			options.reject("resample", "only 2 (bilinear) and 3 (bicubic) are supported")
		}
	}
	fullScale := 255.0 // the value of a white pixel after rescaling
	if getSetting(options, "do_rescale", true) {
		fullScale *= options.getPositive("rescale_factor", 1.0/255)
	}
	getStatistic := func(key string, neutral float64) []float64 {
		values := []float64{neutral}
		if getSetting(options, "do_normalize", true) {
			values = getList(options, key, 0.5)
		}
		if len(values) == 1 {
			values = slices.Repeat(values, channelCount)
		} else if len(values) != channelCount {
			options.reject(key, "expected one value, or one for each of the %d channels", channelCount)
		}
		for i := range values {
			values[i] /= fullScale
		}
		return values
	}
	if p.Mean, p.Std = getStatistic("image_mean", 0), getStatistic("image_std", 1); slices.ContainsFunc(p.Std, func(x float64) bool { return x <= 0 }) {
		options.reject("image_std", "expected positive numbers")
	}
	return p, *options.err
}
