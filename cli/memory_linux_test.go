//go:build !race

package cli

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/starling/starling"
)

// buildLimitedCommand returns the program under an address-space limit of 4 GB, with a short experiment.
func buildLimitedCommand(t *testing.T, experimentText string, arguments ...string) *exec.Cmd {
	t.Helper()
	const script = `printf '%s\n' "$0" >experiment.yaml && ulimit -v 3906250 && GOMAXPROCS=2 exec starling "$@" experiment.yaml`
	experimentText += "\nrounds: 2\ntrain: {steps: 1}\neval: {clients: 2}"
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, experimentText}, arguments...)...)
	cmd.Dir = t.TempDir()
	return cmd
}

func TestTheAddressSpaceLimitRejectsLargeRuns(t *testing.T) {
	for expected, experimentText := range map[string]string{
		"use a smaller model": "data: {name: synthetic}\nmodel: {name: mlp, hidden: [30000, 30000]}",
		"sampling.clients":    "data: {name: synthetic, clients: 5000}\nmodel: {name: mlp, hidden: [500, 500]}\naggregator: median",
	} {
		for _, command := range []string{"check", "run"} {
			cmd := buildLimitedCommand(t, experimentText, command)
			output, _ := cmd.CombinedOutput()
			if text := string(output); cmd.ProcessState.ExitCode() != exitInput || !strings.Contains(text, expected) || strings.Contains(text, "goroutine") {
				t.Errorf("%s: %v, expected exit status 2 and %q:\n%s", command, cmd.ProcessState, expected, output)
			}
		}
	}
}

func TestTheEstimateIsNearThePeak(t *testing.T) {
	for name, experimentText := range map[string]string{
		"copies":  "data: {name: synthetic, clients: 4}\nmodel: {name: mlp, hidden: [2500, 2500]}",
		"replies": "data: {name: synthetic, clients: 250}\nmodel: {name: mlp, hidden: [500, 500]}\nincentives: [similarity]",
	} {
		t.Run(name, func(t *testing.T) {
			var overview starling.Overview
			output, err := buildLimitedCommand(t, experimentText, "check", "--json").Output()
			if err != nil || json.Unmarshal(output, &overview) != nil || overview.Estimate == nil {
				t.Fatalf("check: %v\n%s", err, output)
			}
			run := buildLimitedCommand(t, experimentText, "run", "--out", filepath.Join(t.TempDir(), "run"))
			if output, err := run.CombinedOutput(); err != nil {
				t.Fatalf("run: %v\n%s", err, output)
			}
			peak := 1024 * float64(run.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			t.Logf("the estimate is %d bytes, and the peak %.0f", overview.Estimate.Memory, peak)
			if ratio := float64(overview.Estimate.Memory) / peak; ratio < 0.7 || ratio > 1.3 {
				t.Errorf("the estimate is %.2f times the peak, expected within 30%%", ratio)
			}
		})
	}
}
