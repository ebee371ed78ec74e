package atomicfile

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"
)

// SanitizeName converts any string to a file name. If that changes the string, a hash suffix keeps the name unique.
func SanitizeName(full string) string {
	const maxBytes = 160
	name := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(",.=+-_", r) {
			return r
		}
		return '_'
	}, strings.TrimLeft(full, ".-"))
	if name == full && len(name) <= maxBytes {
		return name
	}
	hash := sha256.Sum256([]byte(full))
	return fmt.Sprintf("%s,%x", strings.ToValidUTF8(name[:min(len(name), maxBytes)], ""), hash[:4])
}
