package starling_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
)

func TestAFieldThatResumingWouldLoseIsRejected(t *testing.T) {
	e := parseSmall(t, "rounds=1", "stages=[shrink]")
	resumeRun(t, runToCompletion(t, e, starling.Options{}), 2) // decoding restores the registered value

	e.OwnStages = []fl.Stage{shrink{By: 0.5, hidden: 0.2}}
	dir := filepath.Join(t.TempDir(), "run")
	_, err := e.Run(t.Context(), dir, starling.Options{})
	if _, rejected := errors.AsType[*starling.InputError](err); !rejected || !strings.Contains(err.Error(), "shrink.hidden is not an option") || fileExists(dir) {
		t.Errorf("got %v, expected a rejection that names shrink.hidden, and no directory", err)
	}
}
