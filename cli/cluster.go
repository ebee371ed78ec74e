package cli

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/cluster/server"
)

func clusterCommand() *cobra.Command {
	var o server.Options
	cmd := &cobra.Command{
		Use:   "cluster --dir DIR",
		Short: "Start the broker that distributes runs over machines",
		Long: `Start a NATS server with TLS and generated credentials. It runs until it is interrupted.

It writes the credentials file DIR/access. Workers and runs must pass that file to --cluster to connect.`,
		Example: `  starling cluster --dir hub                  on the loopback interface only
  starling cluster --dir hub --listen :4222   on all network interfaces`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&o.Dir, "dir", "", "the `directory` for the credentials and the job queue")
	cmd.Flags().StringVar(&o.Listen, "listen", "127.0.0.1:4222", "the `host:port` to listen on")
	cmd.Flags().StringVar(&o.Advertise, "advertise", "", "the `host:port` that workers connect to, if it differs from this machine's address")
	_ = cmd.MarkFlagRequired("dir")
	_ = cmd.MarkFlagDirname("dir")
	cmd.RunE = newAction(func(cmd *cobra.Command, _ []string, d *display) error {
		if o.Dir == "" {
			return &starling.InputError{Err: errors.New("--dir is empty; name a directory")}
		}
		o.Warn = d.warn
		s, err := server.Start(o)
		if err != nil {
			return &starling.InputError{Err: err}
		}
		defer s.Close()
		hint := ""
		if s.Addr.IP.IsLoopback() && o.Advertise == "" {
			hint = fmt.Sprintf(", loopback only; --listen :%d accepts other machines", s.Addr.Port)
		}
		d.meter.Println(fmt.Sprintf("listening on %s%s\nstart workers with: starling worker --cluster %s", s.Addr, hint, quoteShellPath(s.Access)))
		<-cmd.Context().Done()
		return nil
	})
	return cmd
}

func workerCommand() *cobra.Command {
	workers := &positiveInt{limit: maxWorkers}
	cmd := &cobra.Command{
		Use:   "worker --cluster ACCESS",
		Short: "Run a cluster worker on this machine",
		Long: `Execute the jobs of a cluster's runs and sweeps, until interrupted. A worker can join or leave at any time.

It must be the same build as the runs, and needs none of their files.`,
		Example: `  starling worker --cluster hub/access
  starling worker --cluster nats://queue.example.org:4222 --workers 16`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().Var(workers, "workers", "number of clients to train concurrently (default: one for each core)")
	connect := addClusterFlag(cmd, "the cluster to join")
	_ = cmd.MarkFlagRequired("cluster")
	cmd.RunE = newAction(func(cmd *cobra.Command, _ []string, d *display) error {
		if !cluster.IsSupervised() {
			status, err := cluster.Supervise(cmd.Context(), cmd.Flag("cluster").Value.String(), cmd.OutOrStdout(), cmd.ErrOrStderr())
			return cmp.Or[error](err, exitError(status))
		}
		cmd.SetContext(cluster.FollowSupervisor(cmd.Context()))
		if err := connect(d); err != nil {
			return err
		}
		cores := cmp.Or(workers.value, runtime.GOMAXPROCS(0))
		d.meter.Println(fmt.Sprintf("working on %s, as %s", english.Plural(cores, "core", ""), describeEngine()))
		return d.cluster.Work(cmd.Context(), cores)
	})
	return cmd
}

// addClusterFlag adds --cluster to a command, and returns a function that connects to the cluster if the flag is set.
func addClusterFlag(cmd *cobra.Command, usage string) (connect func(*display) error) {
	access := cmd.Flags().String("cluster", "", usage+": its credentials `file`, or a NATS URL")
	return func(d *display) error {
		switch {
		case !cmd.Flags().Changed("cluster"):
			return nil
		case *access == "":
			return &starling.InputError{Err: errors.New("--cluster is empty; expected a credentials file or a NATS URL")}
		}
		c, err := starling.Connect(cmd.Context(), *access, d.warn)
		if err != nil {
			return err
		}
		d.cluster, d.meter.Live = c, func() string {
			workers, _ := c.Workers()
			return english.Plural(workers, "worker", "")
		}
		return nil
	}
}
