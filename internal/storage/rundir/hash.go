package rundir

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"
)

// projectExtensions are those of files that can be in a data directory, but are never read as data.
var projectExtensions = strings.Fields(".yaml .yml .md .html .pdf .svg .tex .log .out .py .ipynb .sh .go .onnx .safetensors")

var hashBuffers = sync.Pool{New: func() any { return new([1 << 16]byte) }}

// HashContent identifies a file by its bytes, or a directory by the names and bytes of its data files. It returns ""
// if path is neither, or cannot be read.
func HashContent(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() { // reading a pipe would consume it
		return ""
	}
	names := []string{""}
	if info.IsDir() {
		const maxDepth = 5 // deeper than any format reads, and a bound on cycles of links
		names = listDataFiles(path, "", maxDepth)
	}
	hashes := make([]uint64, len(names))
	var readers errgroup.Group
	readers.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		readers.Go(func() (err error) {
			hashes[i], err = hashFile(filepath.Join(path, name))
			return err
		})
	}
	if readers.Wait() != nil && !info.IsDir() { // an unreadable file in a directory is not one that the run has read
		return ""
	}
	total := xxhash.New()
	for i, name := range names {
		fmt.Fprintf(total, "%q %x\n", filepath.ToSlash(name), hashes[i])
	}
	return fmt.Sprintf("%016x", total.Sum64())
}

// listDataFiles returns the files below root/subdirectory, relative to root, without hidden files, runs and sweeps.
func listDataFiles(root, subdirectory string, depth int) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(root, subdirectory))
	isOutput := func(entry os.DirEntry) bool { return entry.Name() == lockFile || entry.Name() == SweepManifest }
	if depth == 0 || subdirectory != "" && slices.ContainsFunc(entries, isOutput) {
		return nil
	}
	isModel := slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		return entry.Name() == "config.json" || entry.Name() == "adapter_config.json"
	})
	for _, entry := range entries {
		name, mode := filepath.Join(subdirectory, entry.Name()), entry.Type()
		if mode&os.ModeSymlink != 0 {
			if target, err := os.Stat(filepath.Join(root, name)); err == nil {
				mode = target.Mode()
			}
		}
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case mode.IsDir():
			names = append(names, listDataFiles(root, name, depth-1)...)
		case mode.IsRegular() && isModel && filepath.Ext(name) == ".safetensors",
			mode.IsRegular() && !slices.Contains(projectExtensions, strings.ToLower(filepath.Ext(name))):
			names = append(names, name)
		}
	}
	return names
}

func hashFile(path string) (uint64, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	buffer := hashBuffers.Get().(*[1 << 16]byte)
	defer hashBuffers.Put(buffer)
	hash := xxhash.New()
	_, err = io.CopyBuffer(hash, struct{ io.Reader }{f}, buffer[:]) // File.WriteTo would allocate its own buffer
	return hash.Sum64(), err
}
