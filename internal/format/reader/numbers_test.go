package reader

import (
	"math"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestNumbersAgreeWithStrconv(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`-?[0-9]{1,24}(\.0{0,24}[0-9]{1,24})?([eE][-+]?[0-9])?`).Draw(t, "text")
		expected, _ := strconv.ParseFloat(text, 64)
		style := decimalSeparator('.')
		inCell, err := style.parse(text)
		inList, size := parseJSONNumber([]byte(text + "], 1"))
		if err != nil || size != len(text) || math.Abs(inCell-expected) > 3e-16*math.Abs(expected) || math.Abs(inList-expected) > 3e-16*math.Abs(expected) {
			t.Fatalf("got %v (%v) and %v (%d bytes), expected %v", inCell, err, inList, size, expected)
		}
	})
}
