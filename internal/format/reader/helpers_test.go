package reader

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// readFiles writes the contents to a temporary directory, by relative path, and reads it in the detected format.
func readFiles(t *testing.T, contents map[string]string, o Options) (*RawDataset, error) {
	t.Helper()
	directory := t.TempDir()
	for name, content := range contents {
		path := filepath.Join(directory, name)
		requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		requireNoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	format, err := DetectFormat(directory)
	requireNoError(t, err)
	if err := CheckMixedFormats(format, directory, o); err != nil {
		return nil, err
	}
	o.Warnf = t.Logf
	return Read(t.Context(), format, directory, o)
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertError checks that err contains expected, or is nil if expected is empty.
func assertError(t *testing.T, subject string, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
		t.Errorf("%s: got error %v, expected %q", subject, err, expected)
	}
}
