package fltest

import (
	"context"
	"sync"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/cluster/server"
	"github.com/starling/starling/internal/executor"
)

type replica struct{ *fl.Replica }

func (r replica) Do(ctx context.Context, job cluster.Job) ([][]byte, error) {
	return r.Replica.Do(ctx, job.Part)
}

// startCluster gives a simulation a server and two workers, of one core and of two. The caller stops them in any case.
func startCluster(ctx context.Context, sim *fl.Sim, config fl.Config, dir string) (stop func(), err error) {
	broker, err := server.Start(server.Options{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return func() {}, err
	}
	conn, err := cluster.Connect(ctx, broker.Access, cluster.Options{BuildInfo: cluster.BuildInfo{Build: "fltest"}})
	if err != nil {
		return broker.Close, err
	}
	var workers sync.WaitGroup
	working, stopWorkers := context.WithCancel(ctx)
	for cores := 1; cores <= 2; cores++ {
		config := config
		config.Workers = cores
		workers.Go(func() {
			_ = conn.Work(working, cores, func(cluster.Parts) (cluster.Handler, error) {
				r, err := fl.NewReplica(config)
				return replica{r}, err
			})
		})
	}
	stop = func() {
		stopWorkers()
		workers.Wait()
		conn.Close()
		broker.Close()
	}
	session, err := conn.Open(ctx, func(func([]byte) bool) {}, false)
	if err != nil {
		return stop, err
	}
	return stop, sim.SetExecutor(executor.NewRemoteFactory(session))
}
