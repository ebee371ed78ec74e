package tensorboard

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// The expected file was written by TensorBoard's own classes: see tools/fixtures.
func TestWritesWhatTensorBoardWrites(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tensorboard")
	w, err := create(dir, 0o666, func() time.Time { return time.Unix(1700000000, 5e8) })
	if err != nil {
		t.Fatal(err)
	}
	w.Scalar("shared/accuracy", 1, 0.25)
	w.Scalar("shared/class_accuracy_é", 300, 0)
	w.WriteHyperparameters(map[string]string{"train.optimizer.lr": "0.05"})
	w.WriteHyperparameters(map[string]string{"privacy.clip": "inf"})
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(filepath.Join(dir, "events.out.tfevents.1700000000.starling.500000000"))
	if expected, _ := os.ReadFile("testdata/events"); err != nil || !bytes.Equal(got, expected) {
		t.Errorf("error %v\n got %q\nexpected %q", err, got, expected)
	}
}

func TestFlushReportsAFailedWrite(t *testing.T) {
	w, err := Create(t.TempDir(), 0o666)
	if err != nil {
		t.Fatal(err)
	}
	w.file.Close()
	w.Scalar("loss", 1, 1)
	if w.Flush() == nil {
		t.Error("Flush to a closed file succeeded")
	}
}
