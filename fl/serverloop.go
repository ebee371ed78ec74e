package fl

import (
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/nn"
)

// Loop traces body once, and runs it stepCount times on the server, such as to train a network there. There is no
// batch: body reads and writes storage through t, and its random samples come from [Server.Rand]. Send must not call it.
func (s *Server) Loop(stepCount int, body func(t *nn.Trace)) {
	rt, program := s.runtime, s.traceProgram(body)
	rt.device.prepareHostProgram(program)
	panicOnError(rt.host.Run(s.ctx, 1, func(w *executor.Worker, _ int) {
		loop := &engine.Loop{Steps: []*engine.Step{{Program: program}}, Random: serverRandom{s}, Worker: w.Worker}
		w.Backend.Prepare(loop.Steps[0])
		w.Backend.BeginLoop(loop)
		for range stepCount {
			w.CheckContext()
			w.Backend.RunStep(loop, []int{0})
		}
		w.Backend.EndLoop(loop)
	}))
}

// traceProgram returns the program of body, which is valid until the next call.
func (s *Server) traceProgram(body func(t *nn.Trace)) *ir.Program {
	trace := &s.runtime.serverTrace
	trace.Reset()
	body(trace)
	return trace.Program()
}

// serverRandom implements [engine.Random] without adding an exported method to [Server].
type serverRandom struct{ server *Server }

func (r serverRandom) Uniform(dst []float32) { fillUniform(dst, r.server.Rand()) }
