package starling

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/codec"
)

const workerDirPrefix = "starling-worker-"

// Work runs the cluster's jobs on the given number of cores, or with 0 on all, until ctx is canceled. It then requeues
// its unfinished jobs, and returns nil. A run of another build or kernel set ends it with an [*InputError].
//
// Jobs read and write only within a private directory, under the system's temporary one.
func (c *Cluster) Work(ctx context.Context, cores int) error {
	atomicfile.RemoveStale(os.TempDir(), workerDirPrefix)
	cores = cmp.Or(cores, runtime.GOMAXPROCS(0))
	return wrapIncompatible(c.conn.Work(ctx, cores, func(setup cluster.Parts) (cluster.Handler, error) {
		first, err := setup(0)
		if err != nil {
			return nil, err
		}
		d, err := data.Unpack(func(i int) ([]byte, error) { return setup(1 + i) })
		if err != nil {
			return nil, err
		}
		if len(first) == 0 {
			return remoteRunHandler{d}, nil
		}
		return openReplica(first, d, cores)
	}))
}

// unpackInTemp returns an encoded bundle's experiment, and its directory, which the caller removes.
func unpackInTemp(encoded []byte) (p experimentBundle, e *Experiment, dir *atomicfile.TempDir, err error) {
	if p, err = codec.Unmarshal[experimentBundle](encoded); err != nil {
		return p, nil, nil, err
	}
	if dir, err = atomicfile.NewTempDir(os.TempDir(), workerDirPrefix); err != nil {
		return p, nil, nil, err
	}
	if e, err = p.unpack(dir.Path); err != nil {
		return p, nil, nil, errors.Join(err, dir.Remove())
	}
	return p, e, dir, nil
}

// A replica runs the shards of one simulation.
type replica struct {
	*fl.Replica
	dir *atomicfile.TempDir
}

func openReplica(encoded []byte, d *data.Dataset, cores int) (_ cluster.Handler, err error) {
	_, e, dir, err := unpackInTemp(encoded)
	if err != nil {
		return nil, err
	}
	r := replica{dir: dir}
	defer func() {
		if r.Replica == nil { // also after a panic
			_ = dir.Remove()
		}
	}()
	config := e.buildConfig(cores)
	config.Data = d
	r.Replica, err = fl.NewReplica(config)
	return r, err
}

func (r replica) Do(ctx context.Context, job cluster.Job) ([][]byte, error) {
	return r.Replica.Do(ctx, job.Part)
}

func (r replica) Close() error { return errors.Join(r.Replica.Close(), r.dir.Remove()) }
