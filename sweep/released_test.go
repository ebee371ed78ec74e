package sweep

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAReleasedSweepContinues(t *testing.T) {
	project := t.TempDir()
	requireNoError(t, os.CopyFS(project, os.DirFS(filepath.Join("..", "testdata", "released", "sweep"))))
	s, err := Load(filepath.Join(project, "experiment.yaml"), Overrides{Set: []string{"rounds=2"}, Seeds: 2})
	requireNoError(t, err)
	progress, err := s.Run(t.Context(), filepath.Join(project, "run"), Options{Reuse: true})
	if err != nil || progress.Reused != 2 || progress.Ended != 4 {
		t.Errorf("got %+v and %v, expected 2 reused trials of 4", progress, err)
	}
}

// Released builds wrote the default length of a cosine schedule into config.yaml.
func TestAStoredDefaultScheduleLengthIsReused(t *testing.T) {
	dir := t.TempDir()
	s := mustLoad(t, "", Overrides{Set: []string{"train.schedule=cosine"}})
	_, err := s.Run(t.Context(), dir, Options{})
	requireNoError(t, err)
	path := filepath.Join(dir, "seed=1", "config.yaml")
	original := readFile(t, path)
	runWithStoredLength := func(length string) (Progress, error) {
		requireNoError(t, os.WriteFile(path, []byte(strings.Replace(original, "name: cosine", "name: cosine\n    rounds: "+length, 1)), 0o666))
		return s.Run(t.Context(), dir, Options{})
	}
	if progress, err := runWithStoredLength("3"); err != nil || progress.Reused != 1 {
		t.Errorf("got %+v and %v, expected 1 reused trial", progress, err)
	}
	_, err = runWithStoredLength("2")
	assertRejected(t, err, "train.schedule.rounds was 2")
}
