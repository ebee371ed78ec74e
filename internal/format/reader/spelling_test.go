package reader

import (
	"slices"
	"testing"
)

func TestBooleansIgnoreLetterCase(t *testing.T) {
	c, err := readFiles(t, map[string]string{"a.csv": "flag,y\nTRUE,FALSE\nTRUE,FALSE\n", "b.csv": "flag,y\nTrue,False\n"}, Options{})
	requireNoError(t, err)
	if values, label := c.Columns[0].Values, c.Blocks[1].Label.At(0); len(slices.Compact(values)) != 1 || label != "FALSE" {
		t.Errorf("got the categories %q and the label %q, expected one category and FALSE", values, label)
	}
	_, err = readFiles(t, map[string]string{"a.csv": "flag,y\nTRUE,0\nTrue,0\nmaybe,0\nMaybe,0\n"}, Options{})
	assertError(t, "other strings", err, `holds "maybe" and "Maybe"`)
}
