package reader

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestTextReaderDecodesUnicode(t *testing.T) {
	const expected, repeatCount = "é€\n", 5000 // enough to split characters across buffers
	for name, content := range map[string]string{
		"UTF-8":          strings.Repeat(expected, repeatCount),
		"UTF-8 with BOM": "\xef\xbb\xbf" + strings.Repeat(expected, repeatCount),
		"UTF-16LE":       "\xff\xfe" + strings.Repeat("\xe9\x00\xac\x20\n\x00", repeatCount),
		"UTF-16BE":       "\xfe\xff" + strings.Repeat("\x00\xe9\x20\xac\x00\n", repeatCount),
	} {
		for _, r := range []io.Reader{strings.NewReader(content), iotest.OneByteReader(strings.NewReader(content))} {
			if decoded, err := io.ReadAll(newTextReader(r)); err != nil || string(decoded) != strings.Repeat(expected, repeatCount) {
				t.Errorf("%s: got %.20q and error %v, expected %q repeated", name, decoded, err, expected)
			}
		}
	}
}

func TestInvalidEncodingIsRejected(t *testing.T) {
	for _, c := range []struct{ name, content, expected string }{
		{"t.csv", "x,y\n1,caf\xe9\n", "t.csv: line 2 is not UTF-8 text"},
		{"t.csv", "x,y\n1,caf\xe9", "t.csv: line 2 is not UTF-8 text"},
		{"t.csv", "x\x00,\x00y\x00\n\x00", "t.csv: line 1 is not UTF-8 text, since it has a NUL byte"},
		{"t.csv", "x,y\n" + strings.Repeat("1,0\n", 300_000) + "\"1\xe9\",0\n", "t.csv: line 300002 is not UTF-8 text"},
		{"t.jsonl", "{\"x\": 1, \"y\": 0}\n{\"x\": 1, \"y\": \"caf\xe9\"}\n", "t.jsonl: line 2 is not UTF-8 text"},
		{"t.json", "{\n\"users\": [\"caf\xe9\"]}", "line 2 is not UTF-8 text"},
	} {
		_, err := readFiles(t, map[string]string{c.name: c.content}, Options{})
		assertError(t, c.name, err, c.expected)
	}
}
