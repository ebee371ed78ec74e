// Package fetch downloads a file into a cache, where it appears only once it is complete and its checksum matches.
package fetch

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/starling/starling/internal/storage/atomicfile"
)

// idleTimeout is how long a server may send nothing.
const idleTimeout = time.Minute

// A File is a remote file.
type File struct {
	URL      string
	Checksum string // in hexadecimal: MD5, SHA-256, or the SHA-1 of a Git blob; empty if none is published
	Size     int64  // needed only for Git's checksum
	Token    string // for bearer authentication, if any
}

// Name is the file's name in a directory.
func (f File) Name() string { return path.Base(f.URL) }

// Download puts the file in dir. If progress is not nil, its result gets a copy of the bytes and is then closed.
func (f File) Download(ctx context.Context, dir string, progress func(name string, size int64) io.WriteCloser) error {
	if err := f.Save(ctx, filepath.Join(dir, f.Name()), progress); err != nil {
		return fmt.Errorf("downloading %s: %w; to supply the file manually, put it in %s", f.URL, err, dir)
	}
	return nil
}

// Save is [File.Download] to the given path.
func (f File) Save(ctx context.Context, path string, progress func(name string, size int64) io.WriteCloser) error {
	return WriteAtomically(path, func(w io.Writer) error { return f.copyTo(ctx, w, progress) })
}

func (f File) newHash() hash.Hash {
	switch len(f.Checksum) / 2 {
	case md5.Size:
		return md5.New()
	case sha1.Size:
		h := sha1.New()
		fmt.Fprintf(h, "blob %d\x00", f.Size)
		return h
	}
	return sha256.New()
}

func (f File) copyTo(ctx context.Context, w io.Writer, progress func(string, int64) io.WriteCloser) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(idleTimeout, func() { cancel(errors.New("the server stopped sending")) })
	defer stalled.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.URL, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept-Encoding", "identity") // the checksum is of the compressed file
	if f.Token != "" {
		request.Header.Set("Authorization", "Bearer "+f.Token) // which the client drops in a redirect to another domain
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server returned %s", response.Status)
	}
	sum := f.newHash()
	w = io.MultiWriter(w, sum, watchdog{stalled})
	if progress != nil {
		meter := progress(f.Name(), response.ContentLength)
		defer meter.Close()
		w = io.MultiWriter(w, meter)
	}
	if _, err := io.Copy(w, response.Body); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); f.Checksum != "" && got != f.Checksum {
		return fmt.Errorf("its checksum is %s, not %s", got, f.Checksum)
	}
	return nil
}

// A watchdog resets its timer whenever bytes arrive.
type watchdog struct{ *time.Timer }

func (w watchdog) Write(p []byte) (int, error) {
	w.Reset(idleTimeout)
	return len(p), nil
}

// WriteAtomically creates the file name, and its directory, with the output of write. If write fails, there is no file.
func WriteAtomically(name string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(name, write)
}
