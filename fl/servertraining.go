package fl

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/nn"
)

// A LabeledVector is an example that the server trains on, such as a client's mean features of a class.
type LabeledVector struct {
	Values []float32
	Class  int
}

// Minimize is for Merge. It trains w in place on the server, by plain SGD at the rate lr, for some epochs over
// examples of equal length. loss gets a batch x, [n, length], and its classes y, [n]. Batches follow batch_size and
// shuffle of the train section.
func (s *Server) Minimize(w nn.Weights, examples []LabeledVector, epochs int, lr float64, loss func(p nn.Params, x, y graph.Value) graph.Value) {
	if len(examples) == 0 {
		return
	}
	train, length := &s.runtime.config.Train, len(examples[0].Values)
	batchSize := min(cmp.Or(train.BatchSize, len(examples)), len(examples))
	x, y := make([]float32, batchSize*length), make([]float32, batchSize)
	examples = slices.Clone(examples)
	panicOnError(s.runtime.host.Run(s.ctx, 1, func(worker *executor.Worker, _ int) {
		loops := map[int]*engine.Loop{} // by batch size
		for range epochs {
			if *train.Shuffle {
				s.Rand().Shuffle(len(examples), func(i, j int) { examples[i], examples[j] = examples[j], examples[i] })
			}
			for batch := range slices.Chunk(examples, batchSize) {
				n := len(batch)
				if loops[n] == nil {
					trace := new(nn.Trace)
					p := trace.Params(w, true)
					trace.Set(w, p.AddScaled(-lr, nn.Grad(loss(p, trace.Read(x[:n*length], n, length), trace.Read(y[:n], n)), p)))
					loops[n] = &engine.Loop{Steps: []*engine.Step{{Program: trace.Program()}}, Worker: worker.Worker}
					s.runtime.device.prepareHostProgram(loops[n].Steps[0].Program)
					worker.Backend.Prepare(loops[n].Steps[0])
				}
				for i, example := range batch {
					copy(x[i*length:], example.Values)
					y[i] = float32(example.Class)
				}
				worker.Backend.BeginLoop(loops[n])
				worker.Backend.RunStep(loops[n], []int{0})
				worker.Backend.EndLoop(loops[n])
			}
		}
	}))
	panicIfNonFinite("what the server trained", inspect(reflect.ValueOf(w)).NonFinite)
}
