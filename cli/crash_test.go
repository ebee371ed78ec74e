//go:build unix

package cli

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	ossignal "os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// experiment is a run with state on the server and the clients. It checkpoints often, so that signals arrive during a write.
var experiment = []string{
	"run", "--set=rounds=150", "--set=data.clients=8", "--set=algorithm=scaffold", "--set=train={steps: 2}",
	"--set=sampling.clients=3", "--set=eval.every=1", "--set=checkpoint.every=5", "--out",
}

// getRunArgs returns the arguments that start the experiment in dir, or continue it.
func getRunArgs(dir string) []string {
	if _, err := os.Stat(filepath.Join(dir, "config.yaml")); err == nil {
		return []string{"resume", dir}
	}
	return append(experiment[:len(experiment):len(experiment)], dir)
}

func runToCompletion(t *testing.T, dir string) {
	t.Helper()
	if out, err := exec.Command("starling", getRunArgs(dir)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func assertCompletesIdentically(t *testing.T, dir, expected string) {
	t.Helper()
	runToCompletion(t, dir)
	for _, name := range []string{"config.yaml", "metrics.jsonl", "model.safetensors", "clients.csv"} {
		a, errA := os.ReadFile(filepath.Join(dir, name))
		b, errB := os.ReadFile(filepath.Join(expected, name))
		if errA != nil || errB != nil || !bytes.Equal(a, b) {
			t.Errorf("%s differs from an uninterrupted run's (%v, %v)", name, errA, errB)
		}
	}
	if temporaryFiles, _ := filepath.Glob(filepath.Join(dir, ".partial-*")); temporaryFiles != nil {
		t.Errorf("temporary files remain: %v", temporaryFiles)
	}
}

// startProcess runs the program until it has printed its first line, and returns a function that waits for the rest.
func startProcess(t *testing.T, args ...string) (*os.Process, func() (status int, stderr string)) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "starling", args...)
	pipe, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	r := bufio.NewReader(pipe)
	first, _ := r.ReadString('\n')
	return cmd.Process, func() (int, string) {
		rest, _ := r.ReadString(0)
		_ = cmd.Wait()
		return cmd.ProcessState.ExitCode(), first + rest
	}
}

func TestCrashes(t *testing.T) {
	expected := t.TempDir()
	runToCompletion(t, expected)

	t.Run("kill while starting", func(t *testing.T) {
		for _, file := range []string{".lock", "config.yaml", "data.json", "checkpoint", "tensorboard", "model.safetensors"} {
			dir := filepath.Join(t.TempDir(), "run")
			cmd := exec.Command("starling", getRunArgs(dir)...)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Microsecond) {
				if _, err := os.Stat(filepath.Join(dir, file)); err == nil {
					break
				}
			}
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			assertCompletesIdentically(t, dir, expected)
		}
	})

	t.Run("kill at random", func(t *testing.T) {
		dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 2))
		for range 15 {
			p, wait := startProcess(t, getRunArgs(dir)...)
			time.Sleep(time.Duration(r.IntN(8000)) * time.Microsecond)
			_ = p.Kill()
			if status, stderr := wait(); status > 0 {
				t.Fatalf("exit status %d\n%s", status, stderr)
			}
		}
		assertCompletesIdentically(t, dir, expected)
	})

	// A limit on the size of files fails a write halfway, as a full disk does.
	t.Run("full disk", func(t *testing.T) {
		dir := t.TempDir()
		for _, blocks := range []int{0, 2, 16, 24, 32, 48} {
			script := fmt.Sprintf(`ulimit -f %d; exec starling "$@"`, blocks)
			cmd := exec.Command("sh", append([]string{"-c", script, "sh"}, getRunArgs(dir)...)...)
			if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(out), "file too large") {
				t.Fatalf("with %d blocks: %v\n%s", blocks, cmd.ProcessState, out)
			}
		}
		assertCompletesIdentically(t, dir, expected)
	})
}

func TestSignalsAndLocks(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if ossignal.Ignored(signal) && signal == syscall.SIGHUP { // the tests run under nohup
			continue
		}
		dir := t.TempDir()
		p, wait := startProcess(t, append(getRunArgs(dir), "--set=rounds=1e9", "--set=checkpoint.every=0")...)
		for _, args := range [][]string{{"resume", dir}, {"export", dir, "-o", filepath.Join(dir, "w.safetensors")}} {
			cmd := exec.Command("starling", args...)
			if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), "in use") {
				t.Errorf("%s during a run: %v\n%s", args[0], cmd.ProcessState, out)
			}
		}
		_ = p.Signal(signal)
		status, stderr := wait()
		var round int
		_, advice, _ := strings.Cut(stderr, "interrupted\n")
		if _, err := fmt.Sscanf(advice, "To continue after round %d: starling resume", &round); err != nil || status != 1 {
			t.Fatalf("%v: exit status %d\n%s", signal, status, stderr)
		}

		total, expected := fmt.Sprint(round+3), t.TempDir()
		out, err := exec.Command("starling", "resume", dir, "--rounds", total).CombinedOutput()
		if err != nil || round > 0 && !strings.Contains(string(out), fmt.Sprint("continuing after round ", round)) {
			t.Fatalf("%v\n%s", err, out)
		}
		if err := exec.Command("starling", append(getRunArgs(expected), "--set=rounds="+total, "--set=checkpoint.every=0")...).Run(); err != nil {
			t.Fatal(err)
		}
		assertCompletesIdentically(t, dir, expected)
	}
}

func TestAnIgnoredHangupStaysIgnored(t *testing.T) {
	// As under nohup. SIGHUP is sent repeatedly from before the program starts until it has ended.
	const script = `trap '' HUP; starling "$@" & pid=$!; (while kill -HUP $pid 2>/dev/null; do sleep 0.01; done) & wait $pid`
	if out, err := exec.Command("sh", append([]string{"-c", script, "sh"}, getRunArgs(t.TempDir())...)...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
