package starling_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	files, _ := filepath.Glob(pattern)
	if len(files) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return files
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	requireNoError(t, err)
	return string(text)
}

func readJSON(t *testing.T, path ...string) (object map[string]any) {
	t.Helper()
	requireNoError(t, json.Unmarshal([]byte(readFile(t, path...)), &object))
	return object
}
