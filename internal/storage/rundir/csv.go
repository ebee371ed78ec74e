package rundir

import (
	"encoding/csv"
	"io"
	"iter"
	"strconv"
	"strings"
)

// EncodeCSV writes rows of numbers and strings. A string that a spreadsheet would evaluate as a formula gets a leading apostrophe.
func EncodeCSV(w io.Writer, rows iter.Seq[[]any]) error {
	out := csv.NewWriter(w)
	var record []string
	for row := range rows {
		record = record[:0]
		for _, value := range row {
			record = append(record, formatCell(value))
		}
		if err := out.Write(record); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

func formatCell(value any) string {
	switch v := value.(type) {
	case int:
		return strconv.Itoa(v)
	case float32:
		return strconv.FormatFloat(float64(v), 'g', -1, 32)
	case float64:
		return strconv.FormatFloat(v, 'g', -1, 64)
	case string:
		// An apostrophe is escaped too, so that removing one always restores the string.
		if strings.IndexAny(strings.TrimLeft(v, " "), "=+-@\t\r\n'") == 0 {
			return "'" + v
		}
		return v
	default:
		return ""
	}
}
