package starling

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/starling/starling/data"
	"github.com/starling/starling/internal/storage/fileset"
	"github.com/starling/starling/option"
)

// An experimentBundle is a serialized experiment with the files that it refers to, except for its data, which is sent separately.
type experimentBundle struct {
	Config []byte                 // config.yaml
	Inputs map[string]bundledFile // by their paths in Config
}

// A bundledFile is a file or a directory, with its external data files or shards.
type bundledFile struct {
	Name  string
	Files fileset.Files
}

// newBundle serializes a completed experiment for a cluster's workers.
func (e *Experiment) newBundle() (bundle experimentBundle, err error) {
	withoutData := *e
	withoutData.Data = data.Config{Source: data.Synthetic{}} // workers receive the loaded examples, and ignore this section
	if err := withoutData.checkSerializable(); err != nil {
		return bundle, err
	}
	if bundle.Inputs, err = e.bundlePretrained(); err != nil {
		return bundle, err
	}
	for _, path := range option.ListPaths(withoutData) {
		if _, isBundled := bundle.Inputs[path]; isBundled {
			continue
		}
		names, err := e.listFiles(path)
		if err != nil {
			return bundle, err
		}
		for i, name := range names {
			names[i], _ = filepath.Rel(filepath.Dir(path), name) // each was joined to that directory
		}
		files, err := fileset.Read(filepath.Dir(path), names...)
		if err != nil {
			return bundle, err
		}
		bundle.Inputs[path] = bundledFile{filepath.Base(path), files}
	}
	bundle.Config, err = option.Marshal(e)
	return bundle, err
}

// unpack writes the bundled files into dir, and returns the experiment, which refers to no file outside dir.
func (b experimentBundle) unpack(dir string) (*Experiment, error) {
	localPaths := map[string]string{}
	for path, input := range b.Inputs {
		if !filepath.IsLocal(input.Name) {
			return nil, fmt.Errorf("the bundled file %q does not have a local file name", input.Name)
		}
		inputDir := filepath.Join(dir, "files", strconv.Itoa(len(localPaths)))
		if err := input.Files.WriteScratch(inputDir); err != nil {
			return nil, err
		}
		localPaths[path] = filepath.Join(inputDir, input.Name)
	}
	const name = "the experiment"
	doc, err := option.ParseMoved(name, b.Config, func(key, path string) (string, error) {
		if strings.HasPrefix(key, "data.") {
			return os.DevNull, nil
		}
		if localPath, ok := localPaths[path]; ok {
			return localPath, nil
		}
		return "", fmt.Errorf("%w among the job's bundled files", fs.ErrNotExist)
	})
	if err != nil {
		return nil, err
	}
	e, err := Decode(name, doc)
	if err == nil {
		e.SpillDir = dir
	}
	return e, err
}
