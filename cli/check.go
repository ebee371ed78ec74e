package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
)

func checkCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate an experiment and describe it, without running it",
		Long: `Load an experiment's data and model as "starling run" does, and describe them: the clients, their label
distributions and any warnings. Time is estimated from a few training steps, and peak memory from the
sizes of the run's buffers.`,
		Example: `  starling check examples/sites.yaml
  starling check examples/fashion-mnist.yaml --set data.partition.alpha=1 --json`,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	setExperimentAction(cmd, func(e *starling.Experiment, o starling.Options) error {
		overview, err := e.Check(cmd.Context(), o)
		if err != nil {
			return err
		}
		if asJSON {
			return printJSON(cmd.OutOrStdout(), overview)
		}
		return printOverview(cmd.OutOrStdout(), overview)
	})
	return cmd
}

func partitionCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "partition FILE -o DIR",
		Short: "Write an experiment's clients and splits as NumPy files",
		Long: `Write the clients and splits of an experiment, so that other frameworks can use the same partition.

DIR gets train/0.npz, test/0.npz and so on, each with arrays x and y, and config.json with the clients' ids.`,
		Example: "  starling partition examples/fashion-mnist.yaml -o split",
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "the `directory` to write, which must be new or empty")
	_ = cmd.MarkFlagRequired("output")
	_ = cmd.MarkFlagDirname("output")
	setExperimentAction(cmd, func(e *starling.Experiment, o starling.Options) error {
		written, err := e.Partition(cmd.Context(), dir, o)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%d clients are in %s\n", written.Clients.Len(), dir)
		return err
	})
	return cmd
}

// setExperimentAction makes a command load the experiment in its FILE argument, and pass it to run.
func setExperimentAction(cmd *cobra.Command, run func(*starling.Experiment, starling.Options) error) {
	overrides := addExperimentArgs(cmd, 1)
	cmd.RunE = newAction(func(_ *cobra.Command, args []string, d *display) error {
		e, err := starling.Load(args[0], *overrides...)
		if err != nil {
			return err
		}
		return run(e, d.options(0))
	})
}
