package atomicfile

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"
)

func listNames(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestWriteRemovesOnlyStaleStagingDirectories(t *testing.T) {
	dir := t.TempDir()
	live, err := NewStagingDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = live.Remove() }()
	stale, err := NewStagingDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	if err := stale.lock.Close(); err != nil { // as the system does when a process dies
		t.Fatal(err)
	}
	if err := os.Mkdir(filepath.Join(dir, ".partial-results"), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := WriteFile(filepath.Join(dir, "model"), nil); err != nil {
		t.Fatal(err)
	}
	expected := []string{filepath.Base(live.Path), ".partial-results", "model"}
	if names := listNames(t, dir); !slices.Equal(names, expected) {
		t.Errorf("the directory has %q, expected %q", names, expected)
	}
}

func TestConcurrentWritesToOneDirectory(t *testing.T) {
	dir := t.TempDir()
	var writers errgroup.Group
	for range 64 {
		writers.Go(func() error { return Write(filepath.Join(dir, "model"), func(io.Writer) error { return nil }) })
	}
	if err := writers.Wait(); err != nil {
		t.Fatal(err)
	}
	if names := listNames(t, dir); !slices.Equal(names, []string{"model"}) {
		t.Errorf("the directory has %q, expected only model", names)
	}
}
