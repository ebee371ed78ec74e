// Package fileset holds files in memory, to send them to another machine.
package fileset

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/starling/starling/internal/storage/atomicfile"
)

// Files are some of a directory's files, as a serializable value.
type Files []File

// A File has a name relative to its directory, with slashes.
type File struct {
	Name    string
	Private bool // only its owner can read it
	Content []byte
}

// Read returns the named files of dir, and all files below the named subdirectories, in that order.
func Read(dir string, names ...string) (files Files, err error) {
	fileSystem := os.DirFS(dir)
	add := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := fs.Stat(fileSystem, name)
		if err != nil {
			return err
		}
		content, err := fs.ReadFile(fileSystem, name)
		files = append(files, File{name, info.Mode().Perm()&0o077 == 0, content})
		return err
	}
	for _, name := range names {
		if err := fs.WalkDir(fileSystem, filepath.ToSlash(filepath.Clean(name)), add); err != nil {
			return nil, fmt.Errorf("in %s: %w", dir, err)
		}
	}
	return files, nil
}

// Write writes the files into dir, in order and each atomically. It writes nothing if a name is not local to dir.
func (files Files) Write(dir string) error {
	return files.write(dir, func(path string, f File) error { return atomicfile.GetMode(f.Private).WriteFile(path, f.Content) })
}

// WriteScratch is [Files.Write] for temporary copies, which need not be atomic or durable.
func (files Files) WriteScratch(dir string) error {
	return files.write(dir, func(path string, f File) error { return os.WriteFile(path, f.Content, 0o600) })
}

func (files Files) write(dir string, writeFile func(path string, f File) error) error {
	for _, f := range files {
		if !filepath.IsLocal(f.Name) || filepath.Clean(f.Name) == "." {
			return fmt.Errorf("%q is not a local file name", f.Name)
		}
	}
	for _, f := range files {
		path := filepath.Join(dir, f.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := writeFile(path, f); err != nil {
			return err
		}
	}
	return nil
}
