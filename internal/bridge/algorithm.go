package bridge

import (
	"errors"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() {
	fl.Register("python", algorithm{Averaging: fl.Averaging{Weighting: "examples", ServerLR: 1}})
}

// An algorithm is an [fl.Algorithm] whose methods call those of a starling.Algorithm in Python.
type algorithm struct {
	fl.Averaging `yaml:"-"` // Python chooses each weight

	Class   string            `required:"" doc:"The name of the Python class."`
	Source  string            `doc:"A hash of its code."`
	Methods []string          `doc:"The optional methods that it overrides."`
	Options map[string]string `doc:"Its fields."`
}

// A callback is the body of a call to one of the algorithm's methods.
type callback struct {
	Method string `json:"method"`
	Seed   uint64 `json:"seed"` // of Python's random generators
	Round  int    `json:"round"`
	LR     number `json:"lr"`

	ClientID     string `json:"client_id"`
	ExampleCount int    `json:"example_count"`
	IsEvaluating bool   `json:"is_evaluating,omitzero"`

	State     wireValue `json:"state"`
	Message   wireValue `json:"message,omitzero"`
	Aggregate []leaf    `json:"aggregate,omitempty"`
}

// A callbackResult is the response to a [callback]. Its operations run before the other fields are read.
type callbackResult struct {
	Operations []operation       `json:"operations"`
	State      wireValue         `json:"state"`
	Value      wireValue         `json:"value"`
	Reply      []leaf            `json:"reply"`
	Metrics    map[string]number `json:"metrics"`
}

func (algorithm) Unlisted() {}

func (a algorithm) About() fl.About {
	dynamic := &fl.Dynamic{UpdateOnly: true, IsStateless: func() bool { return activeSession.Load().isStateless }}
	for name, pythonName := range map[string]string{"Begin": "begin_round", "Personal": "get_personalized_model", "Report": "report_metrics"} {
		if !slices.Contains(a.Methods, pythonName) {
			dynamic.Omitted = append(dynamic.Omitted, name)
		}
	}
	return fl.About{Summary: "An algorithm that was passed to the Python package.", Dynamic: dynamic}
}

func (a algorithm) Init(server *fl.Server) value {
	panicOnError(option.Under("algorithm", checkSession(a.Class)))
	var state value
	callServer(server, "init_server", &state, nil)
	return state
}

func (algorithm) Begin(server *fl.Server, state *value) {
	callServer(server, "begin_round", state, nil)
}

func (a algorithm) Send(server *fl.Server, state *value, to fl.ID) value {
	if !slices.Contains(a.Methods, "create_message") {
		return value{Structure: weightsStructure, Weights: []nn.Weights{server.Model}}
	}
	s, id := newScope(server, nil), server.Clients().Name(to)
	return s.decodeValue(s.call(callback{
		Method: "create_message", Seed: rng.FromSeed(s.session.experiment.Seed).DeriveClient(id).Stream("message", server.Round()).Uint64(),
		Round: server.Round(), LR: number(server.LR()), ClientID: id, IsEvaluating: server.IsEvaluating(), State: s.encodeValue(*state),
	}).Value)
}

func (algorithm) Local(c *fl.Client, state *value, message value) reply {
	s, result := callClient(c, "train_client", *state, message)
	*state = s.decodeValue(result.State)
	s.session.initOnce.Do(func() { s.session.isStateless = state.Structure == "" })
	panicOnError(s.session.checkReply(result.Reply))
	return s.decodeReply(result.Reply)
}

// checkReply rejects a reply on which a section of the experiment would have no effect, or would give no guarantee.
func (s *session) checkReply(leaves []leaf) error {
	e := s.experiment
	_, isMean := e.Aggregator.(fl.WeightedMean)
	needsUpdate := e.Aggregator != nil && !isMean || e.Attack != nil || e.Compression != nil || e.SecureAggregation != nil ||
		e.KeepLocal || e.Clock != nil && e.Clock.Async != nil || slices.ContainsFunc(e.Incentives, fl.Incentive.ReadsUpdates)
	switch {
	case e.Privacy != nil && !e.Privacy.ProtectsExamples() && (len(leaves) != 1 || leaves[0].Key != bareUpdateKey):
		return errors.New("under privacy, train_client must return one Delta and nothing else, since only that is clipped and gets noise")
	case e.SecureAggregation != nil && slices.ContainsFunc(leaves, func(l leaf) bool { return l.Kind == "each" }):
		return errors.New("a reply holds an Each, but secure_aggregation hides each client's own values; remove one of them")
	case needsUpdate && !slices.ContainsFunc(leaves, func(l leaf) bool { return l.Kind == "update" }):
		return errors.New("aggregator, attack, compression, secure_aggregation, incentives, keep_local and clock.async act on a reply's model update; " +
			"train_client must return a Delta, or a tuple, dataclass or dict with exactly one")
	}
	return nil
}

func (algorithm) Merge(server *fl.Server, state *value, total reply) {
	if server.Clients().IsPrivate() { // a round without clients still has noise
		total.UpdateKeys = map[string]fl.None{bareUpdateKey: {}}
	}
	if len(total.UpdateKeys) > 1 {
		panic(errors.New("clients return their Delta under different keys, so there is no one model update; " +
			"put Deltas that must be averaged separately in a list, or in a dict with int keys"))
	}
	callServer(server, "update_server", state, &total)
}

func (algorithm) Personal(c *fl.Client, state *value, message value) nn.Weights {
	s, result := callClient(c, "get_personalized_model", *state, message)
	return s.decodeValue(result.Value).Weights[0]
}

func (algorithm) Report(c *fl.Client, state *value, message value) map[string]float64 {
	_, result := callClient(c, "report_metrics", *state, message)
	return convertNumbers(result.Metrics)
}

// callServer calls a method that may change the server and its state.
func callServer(server *fl.Server, method string, state *value, total *reply) {
	s := newScope(server, nil)
	body := callback{Method: method, Seed: server.Rand().Uint64(), Round: server.Round(), LR: number(server.LR()), State: s.encodeValue(*state)}
	if total != nil {
		body.Aggregate = s.encodeReply(*total)
	}
	*state = s.decodeValue(s.call(body).State)
}

func callClient(c *fl.Client, method string, state, message value) (*scope, callbackResult) {
	s := newScope(nil, c)
	return s, s.call(callback{
		Method: method, Seed: c.Rand().Uint64(), Round: c.Round(), LR: number(c.LR()), ClientID: c.Name(), ExampleCount: c.Size(),
		State: s.encodeValue(state), Message: s.encodeValue(message),
	})
}
