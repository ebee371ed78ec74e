package starling_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling"
)

func TestPredictReadsTextLongerThanTrainingData(t *testing.T) {
	dir, filler := t.TempDir(), strings.Repeat("the ", 60)
	for name, content := range map[string]string{
		"a.csv": "text,label\n" + strings.Repeat("the dull,0\nthe fine,1\n", 20), "new.csv": "text\n" + filler + "dull\n" + filler + "fine\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	e, err := starling.Parse(filepath.Join(dir, "text.yaml"), []byte(`{rounds: 10, data: {path: a.csv, partition: {clients: 2}},
  model: {layers: [{embedding: 16}, global-max-pool, linear]}, train: {optimizer: {name: sgd, lr: 0.1}}}`))
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := starling.Predict(t.Context(), runToCompletion(t, e, starling.Options{}), starling.Pick{}, filepath.Join(dir, "new.csv"), &out, starling.Options{}); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(out.String(), "\n2,0,") || !strings.Contains(out.String(), "\n3,1,") {
		t.Errorf("expected class 0 for line 2 and class 1 for line 3:\n%s", &out)
	}
}
