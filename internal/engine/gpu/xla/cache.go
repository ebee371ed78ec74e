package xla

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/starling/starling/internal/storage/atomicfile"
)

// A CachingClient keeps compiled programs in a directory that processes can share. An entry that cannot be read or
// written only costs a compilation.
type CachingClient struct {
	Client
	Directory string
	Version   string // of everything but the text that determines a program, such as the compiler and its flags
	MaxBytes  int64  // beyond which the least recently used entries are deleted
}

const entrySuffix = ".program"

// Compile implements [Client].
func (c CachingClient) Compile(text string) (Program, error) {
	path := filepath.Join(c.Directory, fmt.Sprintf("%x%s", sha256.Sum256(fmt.Appendf(nil, "%q%q%s", c.Name(), c.Version, text)), entrySuffix))
	if serialized, ok := readEntry(path); ok {
		if program, err := c.Load(serialized); err == nil {
			_ = os.Chtimes(path, time.Time{}, time.Now())
			return program, nil
		}
	}
	program, err := c.Client.Compile(text)
	if err != nil {
		return nil, err
	}
	if serialized, err := program.Serialize(); err == nil && os.MkdirAll(c.Directory, 0o700) == nil {
		checksum := sha256.Sum256(serialized)
		_ = atomicfile.WritePrivate(path, append(checksum[:], serialized...))
		c.evict()
	}
	return program, nil
}

// readEntry verifies the checksum, because XLA can end the process on a damaged program.
func readEntry(path string) (serialized []byte, ok bool) {
	entry, err := os.ReadFile(path)
	if err != nil || len(entry) < sha256.Size {
		return nil, false
	}
	checksum := sha256.Sum256(entry[sha256.Size:])
	return entry[sha256.Size:], bytes.Equal(checksum[:], entry[:sha256.Size])
}

func (c CachingClient) evict() {
	entries, _ := os.ReadDir(c.Directory)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == entrySuffix {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var byteCount int64
	for _, file := range files {
		if byteCount += file.Size(); byteCount > c.MaxBytes {
			_ = os.Remove(filepath.Join(c.Directory, file.Name()))
		}
	}
}
