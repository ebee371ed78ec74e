// Package atomicfile writes files that appear completely or not at all, even across a crash or a full disk.
package atomicfile

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// A Mode is the permissions of a new file, before the umask.
type Mode fs.FileMode

// The modes. The package's functions use Public.
const (
	Public  Mode = 0o666
	Private Mode = 0o600 // only the owner can read the file
)

// GetMode returns [Private] if private is true, and otherwise [Public].
func GetMode(private bool) Mode {
	if private {
		return Private
	}
	return Public
}

// Write is [Mode.Write] for a public file.
func Write(path string, fill func(io.Writer) error) error { return Public.Write(path, fill) }

// WriteFile is [Mode.WriteFile] for a public file.
func WriteFile(path string, data []byte) error { return Public.WriteFile(path, data) }

// WritePrivate is [Mode.WriteFile] for a private file.
func WritePrivate(path string, data []byte) error { return Private.WriteFile(path, data) }

// WriteJSON is [Mode.WriteJSON] for a public file.
func WriteJSON(path string, v any) error { return Public.WriteJSON(path, v) }

// WriteFile replaces the file at path with data.
func (m Mode) WriteFile(path string, data []byte) error {
	return m.Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteJSON replaces the file at path with v, as indented JSON.
func (m Mode) WriteJSON(path string, v any) error {
	text, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return m.WriteFile(path, append(text, '\n'))
}

// Write replaces the file at path with what fill writes, unless fill fails.
// The writer is buffered, and Write reports its first error even if fill ignores it.
// A crash can leave a staging directory beside path, which the next write to the same directory removes.
func (m Mode) Write(path string, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := m.replace(path, fill); err != nil {
		// The temporary name would mean nothing to the user.
		staging := filepath.Join(dir, StagingPrefix)
		if e, ok := errors.AsType[*fs.PathError](err); ok && strings.HasPrefix(filepath.Clean(e.Path), staging) {
			err = e.Err
		} else if e, ok := errors.AsType[*os.LinkError](err); ok && e.New == path {
			err = e.Err
		}
		return fmt.Errorf("write %s: %w", path, err)
	}
	return syncDir(dir)
}

func (m Mode) replace(path string, fill func(io.Writer) error) error {
	staging, err := NewStagingDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = staging.Remove() }()
	temp := filepath.Join(staging.Path, "file.tmp")
	if err := create(temp, fs.FileMode(m), fill); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

func create(path string, mode fs.FileMode, fill func(io.Writer) error) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode) // unlike CreateTemp, this obeys the umask
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	w := bufio.NewWriterSize(f, 1<<16)
	if err := fill(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return f.Sync()
}

// syncDir makes a rename durable, so that it reaches the disk before whatever the caller does next.
func syncDir(dir string) error {
	if runtime.GOOS == "windows" { // which cannot sync a directory
		return nil
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
