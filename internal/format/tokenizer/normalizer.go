package tokenizer

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

type normalizerConfig struct {
	Type        string
	Normalizers []*normalizerConfig

	CleanText          bool  `json:"clean_text"`
	HandleChineseChars bool  `json:"handle_chinese_chars"`
	StripAccents       *bool `json:"strip_accents"` // by default, as Lowercase
	Lowercase          bool
}

var plainNormalizers = map[string]func(string) string{
	"NFC": norm.NFC.String, "NFD": norm.NFD.String, "NFKC": norm.NFKC.String, "NFKD": norm.NFKD.String,
	"Lowercase":    toLower,
	"StripAccents": func(text string) string { return removeCategory(text, unicode.M) },
}

func (t *Tokenizer) addNormalizer(c *normalizerConfig) error {
	switch {
	case c == nil:
	case c.Type == "Sequence":
		for _, step := range c.Normalizers {
			if err := t.addNormalizer(step); err != nil {
				return err
			}
		}
	case c.Type == "BertNormalizer":
		t.normalizers = append(t.normalizers, c.normalizeAsBERT)
	case plainNormalizers[c.Type] != nil:
		t.normalizers = append(t.normalizers, plainNormalizers[c.Type])
	default:
		return newUnsupportedError("normalizer", c.Type, "BertNormalizer, NFC, NFD, NFKC, NFKD, Lowercase and StripAccents")
	}
	return nil
}

func (t *Tokenizer) normalize(text string) string {
	for _, normalize := range t.normalizers {
		text = normalize(text)
	}
	return text
}

func (c *normalizerConfig) normalizeAsBERT(text string) string {
	var cleaned strings.Builder
	for _, r := range text {
		isControl := r == unicode.ReplacementChar || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co) && !strings.ContainsRune("\t\n\r", r)
		switch {
		case c.CleanText && isControl:
		case c.CleanText && unicode.IsSpace(r):
			cleaned.WriteByte(' ')
		case c.HandleChineseChars && unicode.Is(bertIdeographs, r):
			cleaned.WriteString(" " + string(r) + " ")
		default:
			cleaned.WriteRune(r)
		}
	}
	text = cleaned.String()
	if c.StripAccents == nil && c.Lowercase || c.StripAccents != nil && *c.StripAccents {
		text = removeCategory(norm.NFD.String(text), unicode.Mn)
	}
	if c.Lowercase {
		text = toLower(text)
	}
	return text
}

// bertIdeographs are the characters that BERT treats as words. They are not quite Unicode's.
var bertIdeographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4DBF, Stride: 1}, {Lo: 0x4E00, Hi: 0x9FFF, Stride: 1}, {Lo: 0xF900, Hi: 0xFAFF, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1}, {Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, {Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}

// toLower maps each character regardless of its context. İ is the only one that becomes two.
func toLower(text string) string { return strings.ToLower(strings.ReplaceAll(text, "İ", "i\u0307")) }

func removeCategory(text string, category *unicode.RangeTable) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(category, r) {
			return -1
		}
		return r
	}, text)
}
