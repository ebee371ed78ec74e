package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWriteIsAtomic(t *testing.T) {
	for _, tc := range []struct {
		name     string
		err      error
		expected string
	}{
		{"success", nil, "new"},
		{"failure", errors.New("disk full"), "old"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "file")
			if err := WriteFile(path, []byte("old")); err != nil {
				t.Fatal(err)
			}
			err := Write(path, func(w io.Writer) error {
				_, _ = io.WriteString(w, "new")
				return tc.err
			})
			if !errors.Is(err, tc.err) {
				t.Errorf("error = %v, expected %v", err, tc.err)
			}
			if got, _ := os.ReadFile(path); string(got) != tc.expected {
				t.Errorf("file holds %q, expected %q", got, tc.expected)
			}
			if files, _ := os.ReadDir(dir); len(files) != 1 {
				t.Errorf("directory holds %v, expected one file", files)
			}
		})
	}
}

func TestErrorNamesTheTargetFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent", "file")
	err := WriteFile(path, nil)
	if !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(err.Error(), "write "+path+": ") || strings.Contains(err.Error(), ".tmp") {
		t.Errorf("error = %v", err)
	}
}
