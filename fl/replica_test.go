package fl_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/privacy"
)

// loopbackTransport is a transport that simulates a cluster of some size. Its one replica does every job twice.
type loopbackTransport struct {
	*fl.Replica
	workers, cores int
	job, reply     func([][]byte) [][]byte // on their way
}

func (d *loopbackTransport) Size(context.Context) (workers, cores int, err error) {
	return d.workers, d.cores, nil
}

func (d *loopbackTransport) Submit(ctx context.Context, job [][]byte) func() ([][]byte, error) {
	if d.job != nil {
		job = d.job(job)
	}
	part := func(i int) ([]byte, error) { return job[i], nil }
	_, _ = d.Do(ctx, part)
	reply, err := d.Do(ctx, part)
	if d.reply != nil && err == nil {
		reply = d.reply(reply)
	}
	return func() ([][]byte, error) { return reply, err }
}

type fataler interface{ Fatal(...any) }

func requireNoError(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// openRemoteSim returns a simulation on d, or with nil a local one.
func openRemoteSim(t fataler, config fl.Config, d *loopbackTransport) *fl.Sim {
	sim, err := fl.New(withPlatform(config))
	requireNoError(t, err)
	if d != nil {
		d.Replica, err = fl.NewReplica(config)
		requireNoError(t, err)
		requireNoError(t, sim.SetExecutor(executor.NewRemoteFactory(d)))
	}
	return sim
}

func runAndCollect(t fataler, sim *fl.Sim) []any {
	defer sim.Close()
	results, err := sim.Run(context.Background())
	requireNoError(t, err)
	last := results[len(results)-1]
	last.Clients = nil
	return []any{last, sim.Shared()}
}

// generateClients returns clients that each have a random part of the same examples.
func generateClients(n int, r *rand.Rand) *data.Dataset {
	d := fltest.Data(6)
	all, clients := d.Clients.Client(2), make(data.Clients, n)
	for i := range clients {
		clients[i] = data.Client{ID: strconv.Itoa(i), Train: data.Slice(all.Train, r.IntN(5), 5+r.IntN(17)), Test: all.Test}
	}
	d.Clients, d.Central = clients, all.Train
	return d
}

func TestResultsAreIndependentOfClusterSize(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := fltest.Config(algo.Scaffold{})
		config.Data = generateClients(rapid.IntRange(1, 90).Draw(t, "clients"), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)))
		config.Rounds, config.Sampling.Clients, config.Train.Epochs, config.Eval = 2, 0, 1, fl.Eval{Gradients: true}
		workers := rapid.IntRange(1, 9).Draw(t, "workers")
		d := &loopbackTransport{workers: workers, cores: workers * rapid.IntRange(1, 5).Draw(t, "cores")}
		if actual, expected := runAndCollect(t, openRemoteSim(t, config, d)), runAndCollect(t, openRemoteSim(t, config, nil)); !reflect.DeepEqual(actual, expected) {
			t.Fatalf("actual %v, expected %v", actual, expected)
		}
	})
}

func TestRepliesDoNotGrowWithTheCohort(t *testing.T) {
	received := func(clients int) (n int) {
		config := fltest.Config(algo.FedAvg{})
		config.Data, config.Sampling.Clients, config.Eval.Every = generateClients(clients, rand.New(rand.NewPCG(1, 2))), 0, 0
		sim := openRemoteSim(t, config, &loopbackTransport{workers: 4, cores: 4, reply: func(parts [][]byte) [][]byte {
			n += len(bytes.Join(parts, nil))
			return parts
		}})
		defer sim.Close()
		_, err := sim.Next(t.Context())
		requireNoError(t, err)
		return n
	}
	if baseCount, many := received(1000), received(10_000); many > baseCount*5/4 {
		t.Errorf("1,000 clients reply with %d bytes, and 10,000 with %d", baseCount, many)
	}
}

func TestASecretStaysWithTheCoordinator(t *testing.T) {
	config, dir := fltest.Config(algo.FedAvg{Averaging: fl.Averaging{Weighting: "uniform"}}), t.TempDir()
	config.Sampling, config.Stages = fl.Sampling{}, []fl.Stage{privacy.Config{Epsilon: 500, Clip: 0.1, Noise: "local"}}
	local := openRemoteSim(t, config, nil)
	requireNoError(t, local.Checkpoint(dir, nil))
	secret, err := os.ReadFile(filepath.Join(dir, "secret.key"))
	requireNoError(t, err)

	sim := openRemoteSim(t, config, &loopbackTransport{workers: 2, cores: 2, job: func(parts [][]byte) [][]byte {
		if bytes.Contains(bytes.Join(parts, nil), fl.EncodedKey(secret)) {
			t.Error("a job holds the secret")
		}
		return parts
	}})
	_, err = sim.Restore(dir)
	requireNoError(t, err)
	if actual, expected := runAndCollect(t, sim), runAndCollect(t, local); !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %v, expected %v", actual, expected)
	}
}

func TestRemoteDivergenceIsTheSameError(t *testing.T) {
	config := fltest.Config(algo.FedAvg{})
	config.Train.Clients = map[string]fl.Override{"c2": {LR: 1e30}, "c4": {LR: 1e30}}
	var errs []error
	for _, d := range []*loopbackTransport{nil, {workers: 3, cores: 3}} {
		sim := openRemoteSim(t, config, d)
		_, err := sim.Run(t.Context())
		errs = append(errs, err, sim.Close())
	}
	if !errors.Is(errs[2], fl.ErrDiverged) || errs[2].Error() != errs[0].Error() {
		t.Errorf("actual %v, expected %v", errs[2], errs[0])
	}
}

func TestFailedJobRollsBackRound(t *testing.T) {
	config, replies := fltest.Config(algo.Scaffold{}), 0
	sim := openRemoteSim(t, config, &loopbackTransport{workers: 4, cores: 4, reply: func(parts [][]byte) [][]byte {
		if replies++; replies == 3 {
			return parts[:len(parts)-1]
		}
		return parts
	}})
	if _, err := sim.Next(t.Context()); err == nil || !strings.Contains(err.Error(), "malformed") {
		t.Fatalf("actual %v", err)
	}
	if actual, expected := runAndCollect(t, sim), runAndCollect(t, openRemoteSim(t, config, nil)); !reflect.DeepEqual(actual, expected) {
		t.Errorf("actual %v, expected %v", actual, expected)
	}
}

// A damaged job or reply may well fail a round, but it must not end the process.
func FuzzJobs(f *testing.F) {
	for i := range 24 {
		f.Add(i%2 == 0, uint8(i/2), uint16(7*i), []byte{byte(37 * i)})
	}
	f.Fuzz(func(t *testing.T, ofJob bool, part uint8, at uint16, junk []byte) {
		damage := func(parts [][]byte) [][]byte {
			i := int(part) % len(parts)
			parts[i] = bytes.Clone(parts[i])
			copy(parts[i][int(at)%len(parts[i]):], junk)
			return parts
		}
		d, config := &loopbackTransport{workers: 2, cores: 2, reply: damage}, fltest.Config(algo.Scaffold{})
		if config.Rounds = 2; ofJob {
			d.job, d.reply = damage, nil
		}
		sim := openRemoteSim(t, config, d)
		_, _ = sim.Run(t.Context())
		requireNoError(t, sim.Close())
	})
}
