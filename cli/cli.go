// Package cli is Starling's command line. Another program can embed it, together with everything that it registers:
//
//	func main() {
//		fl.Register("mine", Mine{})
//		cli.Main()
//	}
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/memlimit"
)

// The exit statuses.
const (
	exitSuccess = 0
	exitFailed  = 1 // while running
	exitInput   = 2 // bad usage, experiment file or data
)

// Main runs the command in os.Args, and exits.
func Main() {
	memlimit.TuneCollector()
	os.Exit(executeWithSignals())
}

func executeWithSignals() (status int) {
	ctx := context.Background()
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it
		// The handler stays installed, since a closing terminal and its shell each send the signal.
		hangup, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
		ctx = hangup
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	return execute(ctx, os.Args[1:], os.Stdout, os.Stderr)
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) (status int) {
	defer func() {
		if p := recover(); p != nil {
			fmt.Fprintf(stderr, "starling: internal error: %v\n", p)
			status = exitFailed
		}
	}()
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	if failed, ok := errors.AsType[actionError](err); ok {
		return printError(stderr, cmd, failed.error)
	}
	fmt.Fprintf(stderr, "starling: %s\nSee '%s --help'.\n", strings.TrimSpace(err.Error()), cmd.CommandPath())
	return exitInput
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "starling",
		Short: "Starling simulates federated learning, quickly and reproducibly.",
		Example: `  starling run                        a demo that needs no files
  starling run experiment.yaml        your own experiment
  starling list algorithms            the available algorithms`,
		Version:       starling.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.AddTemplateFunc("engine", describeEngine)
	root.SetVersionTemplate("starling {{engine}}\n")
	root.AddCommand(runCommand(), checkCommand(), partitionCommand(), resumeCommand(), exportCommand(), predictCommand(), listCommand())
	root.AddCommand(sweepCommand(), tableCommand(), reportCommand(), clusterCommand(), workerCommand(), bridgeCommand())
	return root
}

func describeEngine() string {
	kernels, _ := fl.Kernels()
	return fmt.Sprintf("%s, %s kernels", starling.Build(), kernels)
}

// An actionError is returned by the action of a command. Any other error is a usage error from cobra.
type actionError struct{ error }

// An exitError is the exit status of a child process, which has printed its own error.
type exitError int

func (e exitError) Error() string { return fmt.Sprint("exit status ", int(e)) }

// newAction returns a RunE function that calls run with a display on standard error, and marks its error as an [actionError].
func newAction(run func(cmd *cobra.Command, args []string, d *display) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		d := newDisplay(cmd.ErrOrStderr())
		defer d.close()
		if err := run(cmd, args, d); err != nil {
			return actionError{err}
		}
		return nil
	}
}

// printError prints err, with the command to resume if there is one, and returns the exit status.
func printError(w io.Writer, cmd *cobra.Command, err error) int {
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	if errors.Is(err, context.Canceled) {
		fmt.Fprintln(w, "starling: interrupted")
	} else {
		fmt.Fprintln(w, "starling:", err)
	}
	switch stop, stopped := errors.AsType[*starling.StopError](err); {
	case stopped && errors.Is(err, fl.ErrDiverged):
		fmt.Fprintf(w, "The metrics so far and the checkpoint of round %d are in %s\n", stop.Round, stop.Dir)
	case stopped:
		words := quoteShellPath(stop.Dir)
		if access := cmd.Flag("cluster"); access != nil && access.Changed {
			words += " --cluster " + quoteShellPath(cluster.Redact(access.Value.String()))
		}
		fmt.Fprintf(w, "To continue after round %d: starling resume %s\n", stop.Round, words)
	}
	if _, ok := errors.AsType[*starling.InputError](err); ok {
		return exitInput
	}
	return exitFailed
}

var shellSafePattern = regexp.MustCompile(`^[\w./][\w./+=-]*$`)

// quoteShellPath quotes a path, so that a command with it can be pasted into a shell.
func quoteShellPath(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if shellSafePattern.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
