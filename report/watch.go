package report

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/starling/starling/compare"
	"github.com/starling/starling/internal/storage/rundir"
)

type watcher struct {
	dirs    []string
	options compare.Options

	mu             sync.Mutex
	page           []byte
	version        string    // of the files that page was rendered from
	nextRenderTime time.Time // the earliest time of the next rendering
}

// Watch returns a handler for localhost that serves the page of [Read], which then keeps itself up to date.
// The error is that of reading the directories as they are now.
func Watch(dirs []string, o compare.Options) (http.Handler, error) {
	w := &watcher{dirs: dirs, options: o}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", w.serve)
	_, _, err := w.getPage()
	return mux, err
}

func (w *watcher) serve(out http.ResponseWriter, req *http.Request) {
	// Prevents DNS rebinding: any website can resolve its own name to 127.0.0.1.
	if host := (&url.URL{Host: req.Host}).Hostname(); !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, host) {
		http.Error(out, "this page is served only as localhost", http.StatusForbidden)
		return
	}
	page, version, err := w.getPage()
	if err != nil {
		http.Error(out, err.Error(), http.StatusServiceUnavailable)
		return
	}
	out.Header().Set("Cache-Control", "no-cache")
	out.Header().Set("ETag", `"`+version+`"`)
	http.ServeContent(out, req, "report.html", time.Time{}, bytes.NewReader(page))
}

// getPage returns the page, and renders it again if the files have changed.
func (w *watcher) getPage() (page []byte, version string, err error) {
	const idleRatio = 9 // limits rendering to a tenth of one CPU
	w.mu.Lock()
	defer w.mu.Unlock()
	start := time.Now()
	if start.Before(w.nextRenderTime) {
		return w.page, w.version, nil
	}
	if version = hashFileTree(w.dirs); version != w.version {
		var out bytes.Buffer
		r, err := Read(w.dirs, w.options)
		if err == nil {
			err = r.writePage(&out, true)
		}
		if err != nil {
			return nil, "", err
		}
		w.page, w.version, w.nextRenderTime = out.Bytes(), version, time.Now().Add(idleRatio*time.Since(start))
	}
	return w.page, w.version, nil
}

// hashFileTree returns a hash of the names, sizes and modification times of the files in dirs.
func hashFileTree(dirs []string) string {
	h := sha256.New()
	for _, dir := range dirs {
		// The separator makes the walk follow a symlink. A file that is deleted during the walk changes the hash, as intended.
		_ = filepath.WalkDir(dir+string(filepath.Separator), func(path string, e fs.DirEntry, err error) error {
			if err == nil && e.IsDir() && (e.Name() == rundir.Checkpoint || e.Name() == rundir.TensorBoard) {
				return fs.SkipDir
			}
			if err == nil && !e.IsDir() {
				if info, err := e.Info(); err == nil {
					fmt.Fprintln(h, path, info.Size(), info.ModTime().UnixNano())
				}
			}
			return nil
		})
	}
	return fmt.Sprintf("%x", h.Sum(nil)[:12])
}
