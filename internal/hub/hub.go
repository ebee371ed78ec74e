// Package hub downloads a model's files from Hugging Face's hub, into the cache that its Python libraries use.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/starling/starling/internal/fetch"
)

// A Repository is one commit of a model. A revision that is in the cache is used as it is, so a cached model needs no
// network, and does not change between runs.
type Repository struct {
	// Progress, if not nil, is called as a download starts. Its result gets a copy of the bytes, and is then closed.
	Progress func(name string, size int64) io.WriteCloser

	environment
	name, revision string
	commit         string // empty until it is known
}

var (
	namePattern   = regexp.MustCompile(`^((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w.-]*))?$`)
	digestPattern = regexp.MustCompile(`^[0-9a-f]{40}(?:[0-9a-f]{24})?$`)
)

// Open returns the model with a name such as "distilbert/distilgpt2", or "distilbert/distilgpt2@REVISION". It makes no request.
func Open(name string) (*Repository, error) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return nil, fmt.Errorf("%q is not the name of a model, such as distilbert/distilgpt2", name)
	}
	env, err := readEnvironment()
	if err != nil {
		return nil, err
	}
	r := &Repository{environment: env, name: parts[1], revision: cmp.Or(parts[2], "main")}
	cached, _ := os.ReadFile(r.getCachePath("refs", r.revision))
	if commit := cmp.Or(strings.TrimSpace(string(cached)), r.revision); digestPattern.MatchString(commit) {
		r.commit = commit
	}
	return r, nil
}

// Commit returns the commit of the files, once [Repository.Get] has returned one.
func (r *Repository) Commit() string { return r.commit }

func (r *Repository) getCachePath(parts ...string) string {
	return filepath.Join(r.cacheDirectory, "models--"+strings.ReplaceAll(r.name, "/", "--"), filepath.Join(parts...))
}

// Get returns the path of a file, and downloads it first if necessary. All files of the repository are under one
// directory. If there is no such file, or none offline, the error is [fs.ErrNotExist].
func (r *Repository) Get(ctx context.Context, file string) (path string, err error) {
	switch {
	case !filepath.IsLocal(file):
		return "", fmt.Errorf("%s refers to %q, which is outside the model", r.name, file)
	case r.isCached("snapshots", file):
	case r.isCached(".no_exist", file):
		err = fs.ErrNotExist
	case r.isOffline:
		err = fmt.Errorf("%w in %s, and HF_HUB_OFFLINE is set", fs.ErrNotExist, r.cacheDirectory)
	default:
		err = r.download(ctx, file)
	}
	if err != nil {
		return "", fmt.Errorf("%s of %s: %w", file, r.name, err)
	}
	return r.getCachePath("snapshots", r.commit, file), nil
}

// IsCached reports whether [Repository.Get] returns a file without a download.
func (r *Repository) IsCached(file string) bool { return r.isCached("snapshots", file) }

func (r *Repository) isCached(directory, file string) bool {
	_, err := os.Stat(r.getCachePath(directory, r.commit, file))
	return r.commit != "" && err == nil
}

func (r *Repository) download(ctx context.Context, file string) error {
	address, err := url.JoinPath(r.endpoint, r.name, "resolve", cmp.Or(r.commit, r.revision), file)
	if err != nil {
		return fmt.Errorf("HF_ENDPOINT: %w", err)
	}
	remote, commit, err := r.requestMetadata(ctx, address)
	if errors.Is(err, fs.ErrNotExist) && r.commit != "" {
		_ = writeText(r.getCachePath(".no_exist", r.commit, file), "") // it only saves a request
	}
	if err != nil {
		return err
	}
	blob := r.getCachePath("blobs", remote.Checksum)
	if _, err := os.Stat(blob); err != nil {
		if err := remote.Save(ctx, blob, r.Progress); err != nil {
			return err
		}
	}
	if r.commit == "" {
		if err := writeText(r.getCachePath("refs", r.revision), commit); err != nil {
			return err
		}
		r.commit = commit
	}
	return linkBlob(blob, r.getCachePath("snapshots", r.commit, file))
}

func linkBlob(blob, path string) error {
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // where a symbolic link needs a privilege
		return os.Rename(blob, path)
	}
	if err := os.Symlink(target, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func writeText(path, text string) error {
	return fetch.WriteAtomically(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}
