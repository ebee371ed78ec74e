package starling

import (
	"context"
	"errors"
	"iter"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/storage/codec"
)

// A Cluster is a connection to other machines, through NATS. Give it to runs as [Options.Cluster], or join it
// as a worker with [Cluster.Work]. Its methods may be called concurrently, and any number of runs can share it.
type Cluster struct {
	conn *cluster.Conn

	mu     sync.Mutex
	shared map[*data.Dataset]*dataSession
}

// Connect joins a cluster. Access is the file that "starling cluster" writes, or the URL of a NATS server with
// JetStream. Note, if not nil, receives status messages about the connection and the workers, from any goroutine.
//
// A wrong credential is an [*InputError].
func Connect(ctx context.Context, access string, note func(string)) (*Cluster, error) {
	kernels, err := fl.Kernels()
	if err != nil {
		return nil, &InputError{err}
	}
	engine := cluster.BuildInfo{Build: Build(), Kernels: kernels, FMA: cpu.X86.HasAVX && cpu.X86.HasFMA}
	conn, err := cluster.Connect(ctx, access, cluster.Options{BuildInfo: engine, Warn: note})
	if err != nil {
		return nil, wrapIncompatible(err)
	}
	return &Cluster{conn: conn, shared: map[*data.Dataset]*dataSession{}}, nil
}

func wrapIncompatible(err error) error {
	if errors.As(err, new(cluster.IncompatibleError)) {
		return &InputError{err}
	}
	return err
}

// Close leaves the cluster. Close its simulations first, so that they leave nothing on the server.
func (c *Cluster) Close() { c.conn.Close() }

// Workers returns how many workers the cluster has, and their total cores. They are counted from the first run on.
func (c *Cluster) Workers() (workers, cores int) { return c.conn.Workers() }

// attach makes the cluster the executor of a simulation that e has opened. A nil Cluster does nothing.
func (c *Cluster) attach(ctx context.Context, e *Experiment, sim *fl.Sim) error {
	if c == nil {
		return nil
	}
	p, err := e.newBundle()
	if err != nil {
		return e.newInputError(err)
	}
	session, err := c.openSession(ctx, e, sim.Config().Data, codec.Marshal(p))
	if err != nil {
		return err
	}
	if err := sim.SetExecutor(executor.NewRemoteFactory(session)); err != nil {
		return errors.Join(e.newInputError(err), session.Close())
	}
	return nil
}

// openSession begins a session whose setup is an experiment bundle and then the dataset. Without a bundle, each job is a complete run.
func (c *Cluster) openSession(ctx context.Context, e *Experiment, d *data.Dataset, bundle []byte) (*cluster.Session, error) {
	examples, err := data.Pack(d)
	if err != nil {
		return nil, e.newInputError(err)
	}
	session, err := c.conn.Open(ctx, prepend(bundle, examples), bundle != nil)
	return session, wrapIncompatible(err)
}

func prepend(first []byte, rest iter.Seq[[]byte]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if yield(first) {
			rest(yield)
		}
	}
}
