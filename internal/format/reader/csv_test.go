package reader

import (
	"encoding/csv"
	"slices"
	"strings"
	"testing"
)

func FuzzCSVReaderAgreesWithEncodingCSV(f *testing.F) {
	f.Add("a,b\n1,\"2\"\r\n\n\"x\ny\",\"z\n\"\n3, 4\n\"5,6\",7\n8,9\n\"a\"\"b\",c\nbad\"quote\n")
	f.Fuzz(func(t *testing.T, text string) {
		reader, reference := newCSVReader(strings.NewReader(text), ',', false), csv.NewReader(strings.NewReader(text))
		reference.FieldsPerRecord = -1
		for {
			got, err := reader.readRow()
			expected, expectedErr := reference.Read()
			if (err == nil) != (expectedErr == nil) {
				t.Fatalf("got error %v, expected %v", err, expectedErr)
			} else if err != nil {
				return
			}
			if line, _ := reference.FieldPos(0); got.line != line || !slices.Equal(got.cells, expected) {
				t.Fatalf("got %q on line %d, expected %q on line %d", got.cells, got.line, expected, line)
			}
		}
	})
}
