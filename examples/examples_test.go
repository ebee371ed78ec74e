package examples_test

import (
	"os/exec"
	"testing"
)

// The pattern ./... does not enter another module.
func TestSeparateModule(t *testing.T) {
	if out, err := exec.CommandContext(t.Context(), "go", "-C", "fedexp", "test").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
