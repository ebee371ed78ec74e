package cli

import (
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestDataScripts runs scripts that see the readers' binary test files as $DATA, and the examples as $EXAMPLES.
func TestDataScripts(t *testing.T) {
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/data",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("DATA", here+"/../data/testdata")
			env.Setenv("EXAMPLES", here+"/../examples")
			env.Setenv("STARLING_CACHE", env.WorkDir+"/cache")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": assertExitStatus},
	})
}
