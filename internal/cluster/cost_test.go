//go:build unix

package cluster_test

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/starling/starling/internal/cluster"
)

var noopOptions = cluster.Options{BuildInfo: cluster.BuildInfo{Build: "idle"}}

// noopHandler replies immediately with the requested number of bytes, which differ each time.
type noopHandler struct{}

func (noopHandler) Close() error { return nil }

func (noopHandler) Do(_ context.Context, job cluster.Job) ([][]byte, error) {
	size, err := job.Part(0)
	if err != nil {
		return nil, err
	}
	reply := make([]byte, binary.BigEndian.Uint32(size))
	for at := 0; at < len(reply); at += 1 << 20 {
		_, _ = rand.Read(reply[at:][:16])
	}
	return [][]byte{reply}, nil
}

func runNoopWorker(access string) error {
	conn, err := cluster.Connect(context.Background(), access, noopOptions)
	if err != nil {
		return err
	}
	return conn.Work(context.Background(), 1, func(cluster.Parts) (cluster.Handler, error) { return noopHandler{}, nil })
}

// BenchmarkJob times sequential no-op jobs, with replies as large as the models linear, mlp, cnn
// and resnet18. It also reports the CPU time of each of the three processes.
func BenchmarkJob(b *testing.B) {
	for _, size := range []uint32{2_440, 796_840, 2_328_104, 44_726_568} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			c := startTestCluster(b)
			worker := c.start([]string{"IDLE_FOR=" + c.access}, "worker")
			conn, err := cluster.Connect(b.Context(), c.access, noopOptions)
			c.requireNoError(err)
			defer conn.Close()
			session, err := conn.Open(b.Context(), func(func([]byte) bool) {}, false)
			c.requireNoError(err)
			before := readCPUTime()
			for b.Loop() {
				_, err := session.Submit(b.Context(), [][]byte{binary.BigEndian.AppendUint32(nil, size)})()
				c.requireNoError(err)
			}
			report := func(who string, d time.Duration) { b.ReportMetric(d.Seconds()*1e3/float64(b.N), who+"-ms/op") }
			report("coordinator", readCPUTime()-before)
			c.requireNoError(session.Close())
			for who, p := range map[string]*process{"worker": worker, "server": c.server} {
				p.kill()
				report(who, p.cmd.ProcessState.UserTime()+p.cmd.ProcessState.SystemTime())
			}
		})
	}
}

func readCPUTime() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // it fails only for wrong arguments
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
