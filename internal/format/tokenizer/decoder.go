package tokenizer

import "strings"

type decoderConfig struct {
	Type    string
	Prefix  string
	Cleanup bool
}

// spaceRemover removes the space that WordPiece puts before punctuation and English contractions.
var spaceRemover = strings.NewReplacer(" .", ".", " ?", "?", " !", "!", " ,", ",", " n't", "n't", " 'm", "'m", " 's", "'s", " 've", "'ve", " 're", "'re")

func (t *Tokenizer) setDecoder(c *decoderConfig) error {
	switch {
	case c == nil:
		t.decoder = func(tokens []string) string { return strings.Join(tokens, " ") }
	case c.Type == "ByteLevel":
		t.decoder = joinBytes
	case c.Type == "WordPiece":
		t.decoder = c.joinWordPieces
	default:
		return newUnsupportedError("decoder", c.Type, "ByteLevel and WordPiece")
	}
	return nil
}

func joinBytes(tokens []string) string {
	var text strings.Builder
	for _, token := range tokens {
		text.WriteString(decodeBytes(token))
	}
	return strings.ToValidUTF8(text.String(), "\uFFFD")
}

func (c *decoderConfig) joinWordPieces(tokens []string) string {
	var text strings.Builder
	for i, token := range tokens {
		if rest, continuesWord := strings.CutPrefix(token, c.Prefix); i > 0 && continuesWord {
			token = rest
		} else if i > 0 {
			token = " " + token
		}
		if c.Cleanup {
			token = spaceRemover.Replace(token)
		}
		text.WriteString(token)
	}
	return text.String()
}
