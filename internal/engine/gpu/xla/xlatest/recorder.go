package xlatest

import (
	"strings"
	"testing"

	"github.com/starling/starling/internal/engine/gpu/xla"
)

// A Recorder is a client that records the text of the programs that it compiles.
type Recorder struct {
	xla.Client
	Text strings.Builder
}

// InstallRecorder is [Install] with a [Recorder].
func InstallRecorder(t testing.TB) *Recorder {
	t.Helper()
	r := &Recorder{Client: Client(t)}
	Replace(t, r)
	return r
}

// Compile implements [xla.Client].
func (r *Recorder) Compile(text string) (xla.Program, error) {
	r.Text.WriteString(text)
	return r.Client.Compile(text)
}
