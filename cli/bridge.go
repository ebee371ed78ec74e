package cli

import (
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/starling/starling/internal/bridge"
)

func bridgeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "bridge",
		Short:  "Serve the Python package over standard input and output",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signal.Ignore(syscall.SIGPIPE) // so that a run saves a checkpoint after Python has died
			if err := bridge.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout()); err != nil {
				return actionError{err}
			}
			return nil
		},
	}
}
