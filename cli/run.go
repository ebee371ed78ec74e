package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
)

const (
	maxWorkers = 4096
	maxRounds  = 1<<31 - 1
)

func runCommand() *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "run [FILE]",
		Short: "Run an experiment, or without a file the demo",
		Long: `Run the experiment in a YAML file, or without a file a small demo.

The results are written to a new directory; an earlier run is never overwritten.
After Ctrl-C or a crash, "starling resume" continues from the last checkpoint.`,
		Example: `  starling run
  starling run --set algorithm=fedprox --set algorithm.mu=0.1
  starling run examples/fashion-mnist.yaml --out runs/first`,
	}
	cmd.Flags().StringVar(&out, "out", "", "the `directory` for the results (default: a new one under runs/)")
	_ = cmd.MarkFlagDirname("out")
	overrides := addExperimentArgs(cmd, 0)
	cmd.RunE = newTrainingAction(cmd, func(args []string, o starling.Options) (*starling.Summary, error) {
		e, err := loadExperiment(args, *overrides)
		if err != nil {
			return nil, err
		}
		return e.Run(cmd.Context(), out, o)
	})
	return cmd
}

// addExperimentArgs adds the FILE argument, which is optional if minArgs is 0, and --set, whose values it returns.
func addExperimentArgs(cmd *cobra.Command, minArgs int) *[]string {
	cmd.Args = requireArgs(minArgs, "FILE")
	cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt)
	overrides := cmd.Flags().StringArray("set", nil, "override one `key=value`, such as train.optimizer.lr=0.1; null removes a key")
	_ = cmd.RegisterFlagCompletionFunc("set", completeSetting)
	return overrides
}

func loadExperiment(args, overrides []string) (*starling.Experiment, error) {
	if len(args) == 0 {
		return starling.Demo(overrides...)
	}
	return starling.Load(args[0], overrides...)
}

func resumeCommand() *cobra.Command {
	rounds := &positiveInt{limit: maxRounds}
	cmd := &cobra.Command{
		Use:   "resume DIR",
		Short: "Continue a run from its checkpoint",
		Long:  "Continue a run from its last checkpoint. The results are bitwise identical to those of an uninterrupted run.",
		Example: `  starling resume runs/first
  starling resume runs/first --rounds 200`,
		Args:              requireArgs(1, "DIR"),
		ValidArgsFunction: completeDirectory,
	}
	cmd.Flags().Var(rounds, "rounds", "the new total number of rounds, which can extend a finished run")
	cmd.RunE = newTrainingAction(cmd, func(args []string, o starling.Options) (*starling.Summary, error) {
		return starling.Resume(cmd.Context(), args[0], rounds.value, o)
	})
	return cmd
}

// newTrainingAction adds --workers and --cluster, and returns a RunE function that calls train and prints the summary.
func newTrainingAction(cmd *cobra.Command, train func([]string, starling.Options) (*starling.Summary, error)) func(*cobra.Command, []string) error {
	workers := &positiveInt{limit: maxWorkers}
	cmd.Flags().Var(workers, "workers", "number of clients to train concurrently; results do not depend on it (default: one for each core)")
	connect := addClusterFlag(cmd, "train and evaluate on a cluster's workers")
	return newAction(func(cmd *cobra.Command, args []string, d *display) error {
		if err := connect(d); err != nil {
			return err
		}
		summary, err := train(args, d.options(workers.value))
		if err != nil {
			return err
		}
		d.close()
		return printSummary(cmd.OutOrStdout(), summary)
	})
}

// requireArgs accepts from minArgs to one argument.
func requireArgs(minArgs int, name string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < minArgs:
			return fmt.Errorf("%s needs a %s", cmd.Name(), name)
		case len(args) > 1:
			return fmt.Errorf("%s takes one %s, but %q follows %q", cmd.Name(), name, args[1], args[0])
		}
		return nil
	}
}

// A positiveInt is the value of a flag that takes an integer from 1 to limit. It is 0 when absent.
type positiveInt struct{ value, limit int }

func (c *positiveInt) Type() string   { return "int" }
func (c *positiveInt) String() string { return strconv.Itoa(c.value) }

func (c *positiveInt) Set(text string) (err error) {
	if c.value, err = strconv.Atoi(text); err != nil || c.value < 1 || c.value > c.limit {
		return fmt.Errorf("expected an integer from 1 to %d", c.limit)
	}
	return nil
}
