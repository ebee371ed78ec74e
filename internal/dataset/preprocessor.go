package dataset

// A Preprocessor is the preprocessing that a pretrained model prescribes. At most one of its pointers is set.
type Preprocessor struct {
	Tokenizer  *Tokenizer
	Images     *ImageProcessor
	ClassNames []string // of the model's existing classifier, in order; may be nil
}

// A Tokenizer describes how a pretrained model reads text.
type Tokenizer struct {
	Path      string // of tokenizer.json
	JSON      string // its content; empty if it is missing
	Vocab     int    // the number of tokens that the model embeds
	MaxLength int    // of a sequence that the model reads
	EndID     int    // the end-of-sequence token, or -1
	IsCausal  bool   // the model can predict the next token
}

// An ImageProcessor describes how a pretrained model reads images.
type ImageProcessor struct {
	Shape     []int     // [channels, height, width] to resize to; nil to keep the size
	Filter    string    // "bilinear" or "bicubic"
	Mean, Std []float64 // of each channel, for pixels in 0..1
}

// Text is the part of a [Recipe] for text that a pretrained tokenizer encodes.
type Text struct {
	PredictsTokens bool `json:"predicts_tokens,omitempty"` // the labels are the next tokens
	// Tokenizer belongs to the model, so it is not saved. It must be set before the recipe reads files.
	Tokenizer *Tokenizer `json:"-"`
}

// PredictsTokens reports whether the labels are the next tokens of a text.
func (r *Recipe) PredictsTokens() bool { return r.Text != nil && r.Text.PredictsTokens }
