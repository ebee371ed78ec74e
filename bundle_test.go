package starling

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling/internal/storage/fileset"
)

func TestABundleAccessesNothingOutsideItsDirectory(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	newFiles := func(name string) fileset.Files { return fileset.Files{{Name: name, Content: []byte("x")}} }
	for name, c := range map[string]struct {
		section  string
		input    bundledFile
		expected string
	}{
		"initial weights":    {"model: {init: " + outside + "}", bundledFile{Name: "a"}, "among the job's bundled files"},
		"a network":          {"model: {onnx: ../net.onnx}", bundledFile{Name: "a"}, "among the job's bundled files"},
		"a trace":            {"clock: {trace: ~/trace.csv}", bundledFile{Name: "a"}, "among the job's bundled files"},
		"a name in a parent": {"model: {init: sent}", bundledFile{Name: "../../../outside"}, "does not have a local file name"},
		"a file in a parent": {"model: {init: sent}", bundledFile{"a", newFiles("../../../outside")}, "is not a local file name"},
		"an absolute path":   {"model: {init: sent}", bundledFile{"a", newFiles(outside)}, "is not a local file name"},
	} {
		bundle := experimentBundle{Config: []byte("data: {name: synthetic}\n" + c.section), Inputs: map[string]bundledFile{"sent": c.input}}
		if _, err := bundle.unpack(filepath.Join(filepath.Dir(outside), "cache")); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: got %v, expected %q", name, err, c.expected)
		}
		if _, err := os.Stat(outside); err == nil {
			t.Fatalf("%s was written", name)
		}
	}
	e, err := experimentBundle{Config: []byte("data:\n  path: " + outside + "\n  central: " + outside)}.unpack(t.TempDir())
	if err != nil || e.Data.Path != os.DevNull || e.Data.Central != os.DevNull {
		t.Errorf("the data section keeps a path: %v, %v", e, err)
	}
}
