package bridge

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/option"
)

// A snapshot is a directory with the files of a transformers module: base, and for a PEFT model adapter. It is "" for
// any other model.
type snapshot string

func (s *session) selectSnapshot(r request) packet {
	s.snapshot = decodeBody[snapshot](r.packet)
	return packet{}
}

// listOverrides returns the keys of the model section that name the files.
func (s snapshot) listOverrides() (overrides []string) {
	for key, name := range map[string]string{"model.pretrained": "base", "model.adapter": "adapter"} {
		path := filepath.Join(string(s), name)
		if _, err := os.Stat(path); s != "" && err == nil {
			overrides = append(overrides, key+"="+string(must(json.Marshal(path))))
		}
	}
	return overrides
}

func locateSnapshot(runDirectory string) string {
	return must(filepath.Abs(filepath.Join(runDirectory, rundir.Pretrained)))
}

// store returns a copy in the directory of a new run, so that the command line can resume and export it.
func (s snapshot) store(runDirectory string) snapshot {
	if s == "" {
		return ""
	}
	path := locateSnapshot(runDirectory)
	panicOnError(wrapInput(os.CopyFS(path, os.DirFS(string(s)))))
	return snapshot(path)
}

// findStored returns the copy in the directory of a run, and rejects a module other than that.
func (s snapshot) findStored(runDirectory string) snapshot {
	path := locateSnapshot(runDirectory)
	if _, err := os.Stat(path); s == "" || err != nil {
		return s // resuming reports a directory that holds no such run
	}
	for _, name := range must(fs.Glob(os.DirFS(string(s)), "*/*")) {
		if rundir.HashContent(filepath.Join(string(s), name)) != rundir.HashContent(filepath.Join(path, name)) {
			panic(wrapInput(option.Errorf("model", "the module's %s has changed since the run in %s began; restore it, or start a new run. "+
				"To get the same initial weights, pass a function that builds the module", name, runDirectory)))
		}
	}
	return snapshot(path)
}
