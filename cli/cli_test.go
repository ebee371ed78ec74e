package cli

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"starling": Main,
		"extended": func() {
			fl.Register("mine", faultyAlgorithm{})
			Main()
		},
	})
}

// faultyAlgorithm is a user's algorithm that panics on request.
type faultyAlgorithm struct {
	algo.FedAvg
	FailIn int    `doc:"The round in which to panic."`
	Early  string `doc:"What to panic with during validation."`
}

func (m faultyAlgorithm) Validate() error {
	if m.Early != "" {
		panic(m.Early)
	}
	return nil
}

func (m faultyAlgorithm) Merge(s *fl.Server, _ *fl.None, d fl.Delta) {
	if s.Round() == m.FailIn {
		d.Value = []nn.Weights{}[m.FailIn]
	}
	s.Apply(d.Value)
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("STARLING_KERNELS", os.Getenv("STARLING_KERNELS"))
			networks, err := filepath.Abs("../onnx/testdata")
			env.Setenv("NETWORKS", networks)
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": assertExitStatus},
	})
}

// assertExitStatus runs a program that must fail with the given status, on standard error alone and without a stack trace.
func assertExitStatus(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if e, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(e.ExitCode()) != args[0] {
		ts.Fatalf("got %v, expected exit status %s", err, args[0])
	}
	if ts.ReadFile("stdout") != "" || strings.Contains(ts.ReadFile("stderr"), "goroutine") {
		ts.Fatalf("unexpected output")
	}
}

func TestDownloadProgress(t *testing.T) {
	var out bytes.Buffer
	w := newDisplay(&out).options(0).Download("images.gz", 3e6)
	for range 3 {
		_, _ = w.Write(make([]byte, 1e6))
	}
	if _ = w.Close(); !strings.HasSuffix(out.String(), "images.gz  3.0 MB of 3.0\n") {
		t.Errorf("got %q", out.String())
	}
}

func TestQuoteShellPath(t *testing.T) {
	for path, expected := range map[string]string{"runs/a-1": "runs/a-1", "-x": "./-x", "a b": "'a b'", "it's $(x)": `'it'\''s $(x)'`} {
		if got := quoteShellPath(path); got != expected {
			t.Errorf("shellWord(%q) = %s, expected %s", path, got, expected)
		}
	}
}

func TestTheManualListsEveryCommand(t *testing.T) {
	manual, err := os.ReadFile("../docs/how-to/runs.md")
	if err != nil {
		t.Fatal(err)
	}
	table, _, _ := strings.Cut(string(manual), "| flag |")
	for _, cmd := range rootCommand().Commands() {
		if !cmd.Hidden && !strings.Contains(table, "`"+cmd.Name()+" ") {
			t.Errorf("the table in docs/how-to/runs.md lacks %s", cmd.Name())
		}
	}
}
