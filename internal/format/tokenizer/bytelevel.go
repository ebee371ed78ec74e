package tokenizer

import (
	"strings"
	"unicode"
)

// byteCharacters gives each byte a visible character: its own in Latin-1, or else the next from U+0100.
// characterBytes is the inverse.
var byteCharacters, characterBytes = func() (characters [256]rune, inverse map[rune]byte) {
	inverse = map[rune]byte{}
	next := rune(len(characters))
	for b := range characters {
		if characters[b] = rune(b); b == ' ' || !unicode.IsPrint(rune(b)) {
			characters[b], next = next, next+1
		}
		inverse[characters[b]] = byte(b)
	}
	return characters, inverse
}()

func encodeBytes(text string) string {
	var encoded strings.Builder
	encoded.Grow(2 * len(text))
	for i := range len(text) {
		encoded.WriteRune(byteCharacters[text[i]])
	}
	return encoded.String()
}

// decodeBytes inverts [encodeBytes]. An added token need not be encoded, and is then returned as it is.
func decodeBytes(token string) string {
	var decoded []byte
	for _, r := range token {
		b, ok := characterBytes[r]
		if !ok {
			return token
		}
		decoded = append(decoded, b)
	}
	return string(decoded)
}
