package rundir

import (
	"os"
	"testing"
	"testing/fstest"
)

func TestADirectoryIsHashedByItsDataFiles(t *testing.T) {
	hash := func(files map[string]string) string {
		dir, contents := t.TempDir(), fstest.MapFS{}
		for name, text := range files {
			contents[name] = &fstest.MapFile{Data: []byte(text)}
		}
		assertError(t, os.CopyFS(dir, contents), "")
		return HashContent(dir)
	}
	original := hash(map[string]string{"train/a.csv": "1"})
	for name, tt := range map[string]struct {
		files map[string]string
		same  bool
	}{
		"outputs in it": {map[string]string{"train/a.csv": "1", "x.yaml": "", ".DS_Store": "", "runs/a/.lock": "", "runs/a/clients.csv": ""}, true},
		"another value": {map[string]string{"train/a.csv": "2"}, false},
		"another split": {map[string]string{"test/a.csv": "1"}, false},
		"another file":  {map[string]string{"train/a.csv": "1", "train/b.csv": "1"}, false},
	} {
		if same := hash(tt.files) == original; same != tt.same {
			t.Errorf("%s: the hash is the same: %v, expected %v", name, same, tt.same)
		}
	}
}
