package hub

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	testCommit = "0123456789012345678901234567890123456789"
	contents   = "hello\n"
	gitSHA1    = "ce013625030ba8dba906f756967f9e9ca394464a"                         // from git hash-object
	fileSHA256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03" // from sha256sum
)

// startHub serves the model a/b, whose large files are on another host, and points the environment at it.
func startHub(t *testing.T) (requestCount *atomic.Int64) {
	requestCount = new(atomic.Int64)
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(contents)) }))
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		w.Header().Set("X-Repo-Commit", testCommit)
		switch file := path.Base(r.URL.Path); {
		case !strings.HasPrefix(r.URL.Path, "/a/b/resolve/") || r.Header.Get("Authorization") != "Bearer secret":
			w.WriteHeader(http.StatusUnauthorized)
		case file == "config.json":
			w.Header().Set("Etag", `"`+gitSHA1+`"`)
			_, _ = w.Write([]byte(contents))
		case file == "model.safetensors" || file == "damaged":
			w.Header().Set("X-Linked-Etag", `"`+map[bool]string{false: fileSHA256, true: strings.Repeat("0", 64)}[file == "damaged"]+`"`)
			http.Redirect(w, r, storage.URL, http.StatusFound)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	t.Cleanup(storage.Close)
	t.Cleanup(hub.Close)
	for name, value := range map[string]string{
		"HF_ENDPOINT": hub.URL, "HF_HOME": t.TempDir(), "HF_TOKEN": "secret", "HF_HUB_CACHE": "", "HF_HUB_OFFLINE": "0",
	} {
		t.Setenv(name, value)
	}
	return requestCount
}

func getFile(t *testing.T, name, file string) (string, error) {
	r, err := Open(name)
	if err != nil {
		return "", err
	}
	return r.Get(t.Context(), file)
}

func TestDownloadsOnceIntoTheSharedLayout(t *testing.T) {
	requestCount := startHub(t)
	root := filepath.Join(os.Getenv("HF_HOME"), "hub", "models--a--b")
	for _, name := range []string{"a/b", "a/b", "a/b@" + testCommit} {
		for _, file := range []string{"config.json", "model.safetensors"} {
			path, err := getFile(t, name, file)
			if actual, _ := os.ReadFile(path); err != nil || string(actual) != contents || path != filepath.Join(root, "snapshots", testCommit, file) {
				t.Fatalf("%s of %s is %s, with %q, %v", file, name, path, actual, err)
			}
		}
		if _, err := getFile(t, name, "absent.json"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("an absent file gives %v", err)
		}
		if requestCount.Load() != 5 {
			t.Errorf("%d requests were made; expected two for each download, and one for the absent file", requestCount.Load())
		}
	}
	if ref, _ := os.ReadFile(filepath.Join(root, "refs", "main")); string(ref) != testCommit {
		t.Errorf("refs/main has %q", ref)
	}
}

func TestFailures(t *testing.T) {
	startHub(t)
	for _, c := range []struct{ name, file, isOffline, expected string }{
		{"a/b", "config.json", "1", "HF_HUB_OFFLINE is set"},
		{"a/b", "damaged", "0", "its checksum is " + fileSHA256},
		{"a/b", "damaged", "0", "its checksum is " + fileSHA256}, // nothing was cached
		{"a/b", "../config.json", "0", "outside the model"},
		{"a/gated", "config.json", "0", "HF_TOKEN"},
		{"../b", "config.json", "0", "is not the name of a model"},
	} {
		t.Setenv("HF_HUB_OFFLINE", c.isOffline)
		if _, err := getFile(t, c.name, c.file); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s of %s gives %v, expected %q", c.file, c.name, err, c.expected)
		}
	}
}
