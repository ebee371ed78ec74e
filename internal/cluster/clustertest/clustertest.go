// Package clustertest runs a cluster inside a test's process.
package clustertest

import (
	"sync"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/cluster/server"
)

// Start returns a cluster on loopback, with workerCount workers of one core, that lasts until the test ends.
func Start(t testing.TB, workerCount int) *starling.Cluster {
	t.Helper()
	broker, err := server.Start(server.Options{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(broker.Close)
	c, err := starling.Connect(t.Context(), broker.Access, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	var working sync.WaitGroup
	t.Cleanup(working.Wait)
	for range workerCount {
		working.Go(func() {
			if err := c.Work(t.Context(), 1); err != nil {
				t.Error(err)
			}
		})
	}
	return c
}
