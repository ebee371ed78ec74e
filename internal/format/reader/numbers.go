package reader

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

var (
	errNotNumber = errors.New("which is not a number")
	errAmbiguous = errors.New("whose separator may denote decimals or thousands; write it without a thousands separator, or add a final 0 to its decimals")
)

// A decimalSeparator is a file's '.' or ',', or 0 until a number has determined it.
type decimalSeparator byte

func isMissing(cell string) bool {
	switch strings.ToLower(strings.TrimSpace(cell)) {
	case "", "na", "n/a", "#n/a", "<na>", "nan", "null", "?":
		return true
	}
	return false
}

// parseDecimalPrefix parses the sign, digits and decimal separator at the start of text, and returns their length in bytes. It
// is exact for integers. Other values can differ from strconv's in the last bit of a float64, which is far below float32
// precision.
func parseDecimalPrefix[T string | []byte](text T, mark byte) (v float64, size int) {
	const maxMantissa = 1e18 // one more digit still fits in uint64
	var mantissa uint64
	digits, scale, sign := 0, 0, 1.0
	if len(text) > 0 && text[0] == '-' {
		sign, size = -1, 1
	}
	for ; size < len(text) && text[size]-'0' <= 9 && mantissa < maxMantissa; size++ {
		mantissa, digits = mantissa*10+uint64(text[size]-'0'), digits+1
	}
	if size < len(text) && text[size] == mark {
		for size++; size < len(text) && text[size]-'0' <= 9 && mantissa < maxMantissa && scale < 22; size++ {
			mantissa, scale = mantissa*10+uint64(text[size]-'0'), scale+1
		}
	}
	if digits+scale == 0 {
		return 0, 0
	}
	return sign * float64(mantissa) / math.Pow10(scale), size
}

// parsePlain parses a number without thousands separators, currency or percent signs.
func (s decimalSeparator) parsePlain(cell string) (float64, bool) {
	v, size := parseDecimalPrefix(cell, byte(s))
	if size == 0 || size == len(cell) || s != '.' || cell[size]|0x20 != 'e' {
		return v, size == len(cell) && size > 0
	}
	v, err := strconv.ParseFloat(cell, 64)
	return v, err == nil && !IsNonFinite(float32(v))
}

// parse parses a number as a program or a spreadsheet writes it.
func (s *decimalSeparator) parse(cell string) (float64, error) {
	if v, ok := s.parsePlain(cell); ok {
		return v, nil
	}
	return s.parseExactly(cell)
}

// parseExactly is parse without its fast path, so the result is the nearest float64.
func (s *decimalSeparator) parseExactly(cell string) (float64, error) {
	digits, divisor := stripNumberFormatting(cell)
	if *s == 0 {
		mark, isCertain := inferSeparator(digits)
		if mark != 0 && !isCertain {
			return 0, errAmbiguous
		}
		*s = mark
	}
	v, err := s.parseDigits(digits)
	return v / divisor, err
}

// stripNumberFormatting removes surrounding spaces, a currency symbol and a percent sign.
func stripNumberFormatting(cell string) (digits string, divisor float64) {
	digits, divisor = strings.Map(func(r rune) rune {
		switch {
		case r == '−':
			return '-'
		case unicode.Is(unicode.Sc, r):
			return -1
		case unicode.IsSpace(r), r == '’', r == '\'':
			return ' '
		}
		return r
	}, width.Fold.String(cell)), 1
	if rest, ok := strings.CutSuffix(strings.TrimSpace(digits), "%"); ok {
		digits, divisor = rest, 100
	}
	return strings.TrimSpace(digits), divisor
}

// inferSeparator returns the decimal separator of a number, if it has one. For 1,234 and 1.234, isCertain is false.
func inferSeparator(digits string) (mark decimalSeparator, isCertain bool) {
	if !strings.ContainsAny(digits, ".,") {
		return 0, false
	}
	_, pointErr := decimalSeparator('.').parseDigits(digits)
	_, commaErr := decimalSeparator(',').parseDigits(digits)
	switch {
	case pointErr == nil:
		return '.', commaErr != nil
	case commaErr == nil:
		return ',', true
	}
	return 0, false
}

// parseDigits accepts thousands separators only between groups of three digits.
func (s decimalSeparator) parseDigits(digits string) (float64, error) {
	mark, separator := ".", ","
	if s == ',' {
		mark, separator = separator, mark
	}
	integerPart, fraction, found := strings.Cut(digits, mark)
	if integerPart = strings.ReplaceAll(integerPart, " ", separator); strings.Contains(integerPart, separator) {
		for i, group := range strings.Split(strings.TrimLeft(integerPart, "+-"), separator) {
			if i > 0 && len(group) != 3 || i == 0 && (group == "" || len(group) > 3 || group[0] == '0') {
				return 0, errNotNumber
			}
		}
		integerPart = strings.ReplaceAll(integerPart, separator, "")
	}
	if found {
		integerPart += "." + fraction
	}
	v, err := strconv.ParseFloat(integerPart, 64)
	if errors.Is(err, strconv.ErrSyntax) || math.IsNaN(v) || strings.ContainsAny(integerPart, "xX_") {
		return 0, errNotNumber
	}
	return v, nil
}

// canonicalize trims a label or category, and converts a plain number to its shortest form, unless it is listed.
func (s decimalSeparator) canonicalize(cell string, listed map[string]bool) string {
	if cell = normalizeNFC(cell); listed[cell] {
		return cell
	}
	if v, err := s.parseDigits(cell); err == nil && math.Abs(v) < 1<<53 && !strings.ContainsAny(cell, "eE") {
		return strconv.FormatFloat(v+0, 'f', -1, 64)
	}
	return cell
}
