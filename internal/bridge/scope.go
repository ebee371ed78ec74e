package bridge

import (
	"fmt"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/nn"
)

// A scope is one call of a Python algorithm's method, with the weights that its handles refer to.
//
// Python queues its operations, training included, and sends them when it needs a value or returns. A typical client
// therefore takes one round trip, and trains while Python runs other clients' methods.
type scope struct {
	session *session
	server  *fl.Server // nil in a client's method
	client  *fl.Client // nil in a server's
	method  string

	handles       map[int]handle // Go assigns the negative ones, and Python the positive
	lastHandle    int
	input, output blobList // of the packet being served, and of the next one to send

	batches   []data.Set
	lastStats fl.Stats
}

// A handle refers to weights that are immutable for as long as Python can read them.
type handle struct {
	nn.Weights
	isExclusive bool // nothing else refers to their storage
}

// An operation computes the handle Result from the handles Inputs, or else returns a value or has an effect.
type operation struct {
	Name     string `json:"name"`
	Location string `json:"location"` // in the user's code
	Result   int    `json:"result"`
	Inputs   []int  `json:"inputs"`

	Number  number       `json:"number"`
	Names   []string     `json:"names"`
	Tensors []tensorSpec `json:"tensors"`
	Blobs   []int        `json:"blobs"`
	Loss    *int         `json:"loss"` // its id; Inputs after the first, and Blobs, are its arguments
	Client  settings     `json:"client"`

	isLastUse bool // of Inputs[0]
}

func newScope(server *fl.Server, client *fl.Client) *scope {
	return &scope{session: activeSession.Load(), server: server, client: client, handles: map[int]handle{}}
}

// call runs one of the algorithm's methods, and all the operations that it requests.
func (s *scope) call(body callback) callbackResult {
	s.method = body.Method
	response := s.session.mustCall(s.newPacket("algorithm", body), func(p packet) packet {
		return s.newPacket("", s.execute(decodeBody[[]operation](p), p.blobs))
	})
	result := decodeBody[callbackResult](response)
	s.execute(result.Operations, response.blobs)
	return result
}

func (s *scope) newPacket(method string, body any) packet {
	defer func() { s.output = nil }()
	return newPacket(method, body, s.output)
}

// execute runs the operations in order, and returns the value of the last.
func (s *scope) execute(operations []operation, blobs blobList) (result any) {
	s.input = blobs
	markLastUses(operations)
	for i := range operations {
		op := &operations[i]
		if op.Name == "release" {
			delete(s.handles, op.Inputs[0])
		} else if err := executor.RecoverAsError(func() { result = s.runOperation(op) }); err != nil {
			panic(fmt.Errorf("%s: %w", op.Location, err))
		}
	}
	return result
}

func (s *scope) runOperation(op *operation) any {
	if compute, ok := weightsOperations[op.Name]; ok {
		s.handles[op.Result] = compute(s, op)
		return nil
	}
	return queries[op.Name](s, op)
}

// markLastUses finds the operations after which Python has released their first input, so they can reuse its storage.
func markLastUses(operations []operation) {
	isReleased := map[int]bool{}
	for i, op := range slices.Backward(operations) {
		if op.Name == "release" {
			isReleased[op.Inputs[0]] = true
			continue
		}
		for j, input := range slices.Backward(slices.Concat(op.Inputs, op.Client.listHandles())) {
			operations[i].isLastUse = j == 0 && isReleased[input]
			delete(isReleased, input)
		}
	}
}

func (s *scope) addHandle(w nn.Weights) int {
	s.lastHandle--
	s.handles[s.lastHandle] = handle{Weights: w}
	return s.lastHandle
}

func (s *scope) getWeights(id int) nn.Weights {
	h, ok := s.handles[id]
	if !ok {
		panic(fmt.Errorf("the handle %d refers to no weights", id))
	}
	return h.Weights
}

// shareWeights returns a handle's weights for a view, which prevents the reuse of their storage.
func (s *scope) shareWeights(id int) nn.Weights {
	w := s.getWeights(id)
	s.handles[id] = handle{Weights: w}
	return w
}

// takeFirstInput returns the first input of op in storage that op may modify.
func (s *scope) takeFirstInput(op *operation) nn.Weights {
	if h := s.handles[op.Inputs[0]]; op.isLastUse && h.isExclusive {
		return h.Weights
	}
	return s.copyWeights(s.getWeights(op.Inputs[0]))
}

// copyWeights uses a client's scratch memory, without the task's scope, whose checks are for in-place arithmetic.
func (s *scope) copyWeights(w nn.Weights) nn.Weights {
	if s.client == nil {
		return w.Clone()
	}
	return s.client.Copy(w).WithScope(nil)
}

func (s *scope) createZeros(like nn.Weights) nn.Weights {
	if s.client == nil {
		return like.Zeros()
	}
	return s.client.Zeros(like).WithScope(nil)
}

// A participant is what [fl.Client] and [fl.Server] have in common.
type participant interface {
	Net() nn.Network
	Initial() nn.Weights
	Constants() nn.Weights
	Schema() data.Schema
	Log(name string, value float64)
}

func (s *scope) getParticipant() participant {
	if s.client == nil {
		return s.server
	}
	return s.client
}
