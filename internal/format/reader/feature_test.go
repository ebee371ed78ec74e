package reader

import (
	"fmt"
	"testing"
	"time"
)

// readColumn reads a table of 120 rows whose first column has the given name and cells.
func readColumn(t *testing.T, name string, getCell func(i int) any) error {
	t.Helper()
	content := fmt.Appendf(nil, "%s,x,y\n", name)
	for i := range 120 {
		content = fmt.Appendf(content, "%v,0.5,%d\n", getCell(i), i/60)
	}
	_, err := readFiles(t, map[string]string{"t.csv": string(content)}, Options{})
	return err
}

func TestLargeAndRepeatedIDs(t *testing.T) {
	const rejection = "looks like an id or a row number"
	for _, c := range []struct {
		name     string
		getCell  func(i int) any
		expected string
	}{
		{"record", func(i int) any { return 20240000 + i }, rejection},
		{"MRN", func(i int) any { return 100_000_000 + 7*i }, rejection},
		{"account", func(i int) any { return int64(90_000_000_000) + int64(7*i%120) }, rejection},
		{"patientid", func(i int) any { return i / 2 }, rejection},
		{"age", func(i int) any { return 18 + i/2 }, ""},
		{"lipid", func(i int) any { return 7 * i % 60 }, ""},
		{"time", func(i int) any { return 1_700_000_000 + 60*i }, ""},
	} {
		assertError(t, c.name, readColumn(t, c.name, c.getCell), c.expected)
	}
}

func TestCompactDateFormats(t *testing.T) {
	const rejection = "holds dates or times"
	for _, layout := range []string{"02Jan2006", "02Jan2006:15:04:05", "02 Jan", "01/02", "02/01", "2006-W02-1"} {
		getCell := func(i int) any { return time.Date(2024, 1, 15+i%10, 0, 0, 0, 0, time.UTC).Format(layout) }
		assertError(t, layout, readColumn(t, "day", getCell), rejection)
	}
}

func TestFewFrequentValuesAreCategories(t *testing.T) {
	for _, values := range [][]string{{"1:10", "1:20", "1:40", "1:80"}, {"1.2.10", "1.3.11", "2.0.12"}} {
		assertError(t, values[0], readColumn(t, "kind", func(i int) any { return values[i%len(values)] }), "")
	}
}
