package fl

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// An Algorithm is a federated learning method. S is the server's state, C one client's state, D the downlink message and U the
// reply. All four are serializable: numbers, strings, [nn.Weights], and slices, maps and exported fields of these.
// No two parts of a state may share memory, since a checkpoint would separate them.
//
// The receiver is a struct whose exported fields are the options (see package option); it holds nothing else.
//
// An algorithm may also have any of these methods:
//
//	About() About
//		Describes it, and says what it needs.
//	Start(c *Client) C
//		The state of a client before its first task; otherwise the zero C.
//	Begin(s *Server, state *S)
//		Runs once the round's cohort is known, before any Send. It may change state, but not s.Model.
//	Personal(c *Client, state *C, in D) nn.Weights
//		The client's personalized model as of now, which is evaluated as "personal". Changes to state are dropped. If C is
//		not empty, a client that has never trained has the global model instead, where that is whole.
//	Report(c *Client, state *C, in D) map[string]float64
//		Metrics about a client, for the "algorithm" object of the metrics.
//	Forward(net nn.Network, p nn.Params, x graph.Value) graph.Value
//		How a model predicts, if not as net.Forward.
//	SetDefaults(train Train)
//		With a pointer receiver, fills in options whose default depends on the train section.
//
// An exported method that resembles one of these in name or signature, but is not it, is an error.
type Algorithm[S, C, D, U any] interface {
	// Init returns the server's first state. It may replace s.Model by the part that is shared, or by none.
	Init(s *Server) S
	// Send returns the message for a client. It changes nothing: calls run concurrently, and evaluation makes them too.
	Send(s *Server, state *S, to ID) D
	// Local is a client's part of a round. It must not change in.
	Local(c *Client, state *C, in D) U
	// Merge ends a round in which some client replied. See [Delta] for how the replies become one aggregate, which
	// Merge may keep.
	Merge(s *Server, state *S, total U)
}

// A Method is an [Algorithm] with any type arguments.
type Method any

// An ID is a client's index in the dataset's list of clients, from 0.
type ID int

// None is the state or message of an algorithm that has none.
type None struct{}

// About describes an algorithm.
type About struct {
	Summary     string
	Paper       string
	Differences string // from the paper, or from a well-known implementation

	Needs   Needs
	Ignores []string     // keys of the train section that it does not use
	Models  ModelSupport // whether clients may have different models

	Warmup  bool // a round 0, with every client, comes first
	Pooled  bool // one client trains, on the pooled data
	Derived bool // the global model is derived from the server's state, so a caller cannot replace it

	Dynamic *Dynamic // nil unless the algorithm is defined at run time
}

// Dynamic describes an algorithm that is defined at run time, as one in Python is. It states what the simulator
// otherwise infers from an algorithm's Go type. Such an algorithm cannot run on a cluster.
type Dynamic struct {
	Omitted     []string    // the methods among Begin, Personal and Report that must not be called
	UpdateOnly  bool        // Local fails unless its reply holds only the update
	IsStateless func() bool // reports, after the dry run, that clients store nothing
}

// Needs is a set of conditions that are checked before the first round.
type Needs uint

// What an algorithm can need.
const (
	NeedsEncoder       Needs = 1 << iota // an encoder with weights, whose features are a vector
	NeedsLinearHead                      // a head that is one linear layer: a weight, then a bias
	NeedsCrossEntropy                    // that loss, and one class for each example
	NeedsEveryClient                     // every client, in every round
	NeedsNoStatistics                    // a model without batch norm
	NeedsSplitModel                      // an encoder and a head with weights; the features may have any shape
	NeedsNativeEngine                    // a model that can be traced; needed only if the first task does not call [Client.Loop]
	NeedsExamples                        // to read the examples outside its training loops, if only in later rounds; [DPSGD] forbids that
	NeedsAdapters                        // LoRA adapters, each with both factors trained
	NeedsEqualFeatures                   // features of one shape, if clients have different models
)

// Algorithms holds the algorithms that an experiment file can name.
var Algorithms = option.NewRegistry[Method]("algorithm")

// Register makes an algorithm available to experiment files. It panics if the name is taken, or if the algorithm
// breaks the rules of [Algorithm].
func Register[S, C, D, U any](name string, defaults Algorithm[S, C, D, U]) {
	if _, err := bindAlgorithm(defaults); err != nil {
		panic(fmt.Sprintf("fl: algorithm %s: %v", name, err))
	}
	Algorithms.Register(name, defaults)
}

// Info is what [Describe] reports about an algorithm.
type Info struct {
	About
	Personal bool // clients have personalized models
	Averages bool // it embeds [Averaging], so it combines with an aggregator and a server optimizer

	Weighting  Weighting // that of its Averaging
	Updates    bool      // a reply has one [Delta], which stages can act on
	Unordered  bool      // it averages, and needs no cohort before it sends, so it can run asynchronously
	UpdateOnly bool      // it averages, and the server learns nothing of a cohort but its mean [Delta]
}

// Describe inspects an algorithm.
func Describe(m Method) (Info, error) {
	a, err := bindAlgorithm(m)
	if err != nil {
		return Info{}, err
	}
	return a.Info, nil
}

// An algorithm is a [Method] whose functions and types have been looked up.
type algorithm struct {
	Info
	server, client, down, up reflect.Type // S, C, D, U
	outputType               reflect.Type // of U

	init, send, local, merge       method
	start, begin, personal, report method // invalid when absent
	forward                        func(nn.Network, nn.Params, graph.Value) graph.Value

	serverLR float64
	update   []int // the path to U's one Delta; nil if it has none or several
}

func bindAlgorithm(m Method) (*algorithm, error) {
	v := reflect.ValueOf(m)
	if v.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%T is not a struct; pass a value, such as algo.FedAvg{}", m)
	}
	a := &algorithm{forward: nn.Network.Forward}
	local, init := v.MethodByName("Local"), v.MethodByName("Init")
	if !local.IsValid() || local.Type().NumIn() != 3 || local.Type().NumOut() != 1 || local.Type().In(1).Kind() != reflect.Pointer ||
		!init.IsValid() || init.Type().NumOut() != 1 {
		return nil, fmt.Errorf("%T is not an fl.Algorithm: it needs the methods Init, Send, Local and Merge, with value receivers", m)
	}
	a.server, a.client, a.down, a.up = init.Type().Out(0), local.Type().In(1).Elem(), local.Type().In(2), local.Type().Out(0)
	if err := a.bindMethods(v); err != nil {
		return nil, err
	}
	for _, t := range []reflect.Type{a.server, a.client, a.down, a.up} {
		if err := codec.Check(t); err != nil {
			return nil, err
		}
	}
	if err := replyTypes.CheckReducible(a.up); err != nil {
		return nil, err
	}
	a.outputType, a.update, a.Personal = newOutputType(a.up), findUpdatePath(a.up), a.personal.IsValid()
	a.Updates = a.update != nil && !a.Pooled
	if avg, ok := m.(interface{ averaging() Averaging }); ok && a.update != nil {
		a.Averages, a.serverLR, a.Weighting = true, avg.averaging().ServerLR, avg.averaging().Weighting
		a.Unordered = !a.begin.IsValid() && !a.Warmup && a.Needs&NeedsEveryClient == 0
		a.UpdateOnly = a.Unordered && (a.up == deltaType || a.Dynamic != nil && a.Dynamic.UpdateOnly)
	}
	return a, nil
}

func (a *algorithm) bindMethods(v reflect.Value) error {
	type types = []reflect.Type
	var (
		server           = types{reflect.TypeFor[*Server](), reflect.PointerTo(a.server)}
		clientParameters = types{reflect.TypeFor[*Client](), reflect.PointerTo(a.client), a.down}
	)
	specs := []methodSpec{{"SetDefaults", reflect.TypeFor[func(Train)]()}}
	for _, m := range []struct {
		name     string
		required bool
		to       *method
		expected reflect.Type
	}{
		{"Init", true, &a.init, reflect.FuncOf(server[:1], types{a.server}, false)},
		{"Send", true, &a.send, reflect.FuncOf(append(server, reflect.TypeFor[ID]()), types{a.down}, false)},
		{"Local", true, &a.local, reflect.FuncOf(clientParameters, types{a.up}, false)},
		{"Merge", true, &a.merge, reflect.FuncOf(append(server, a.up), nil, false)},
		{"Start", false, &a.start, reflect.FuncOf(clientParameters[:1], types{a.client}, false)},
		{"Begin", false, &a.begin, reflect.FuncOf(server, nil, false)},
		{"Personal", false, &a.personal, reflect.FuncOf(clientParameters, types{weightsType}, false)},
		{"Report", false, &a.report, reflect.FuncOf(clientParameters, types{reflect.TypeFor[map[string]float64]()}, false)},
		{"About", false, new(method), reflect.TypeFor[func() About]()},
		{"Forward", false, new(method), reflect.TypeOf(a.forward)},
	} {
		bound := v.MethodByName(m.name)
		_, onPointer := reflect.PointerTo(v.Type()).MethodByName(m.name)
		if bound.IsValid() && bound.Type() != m.expected || !bound.IsValid() && (m.required || onPointer) {
			return fmt.Errorf("method %s of %v must be a %v, with a value receiver", m.name, v.Type(), m.expected)
		}
		found, _ := v.Type().MethodByName(m.name)
		*m.to, specs = method{found.Func, v}, append(specs, methodSpec{m.name, m.expected})
	}
	if about := v.MethodByName("About"); about.IsValid() {
		a.About = about.Interface().(func() About)()
	}
	if a.Dynamic != nil {
		optional := map[string]*method{"Begin": &a.begin, "Personal": &a.personal, "Report": &a.report}
		for _, name := range a.Dynamic.Omitted {
			*optional[name] = method{}
		}
	}
	if forward := v.MethodByName("Forward"); forward.IsValid() {
		reflect.ValueOf(&a.forward).Elem().Set(forward)
	}
	return checkMethods(v.Interface(), specs...)
}

// isStateless reports whether clients store nothing, although their state has a type that could.
func (a *algorithm) isStateless() bool { return a.Dynamic != nil && a.Dynamic.IsStateless() }

// findUpdatePath finds the model update in a reply: the reply itself, or its only field of that type.
func findUpdatePath(up reflect.Type) (path []int) {
	if up == deltaType {
		return []int{}
	}
	if up.Kind() != reflect.Struct {
		return nil
	}
	for f := range up.Fields() {
		if f.Type == deltaType {
			if path != nil {
				return nil
			}
			path = f.Index
		}
	}
	return path
}

// findUpdate returns the model update of an addressable reply, or nil if the algorithm sends none.
func (a *algorithm) findUpdate(reply reflect.Value) *Delta {
	if a.update == nil {
		return nil
	}
	for _, i := range a.update {
		reply = reply.Field(i)
	}
	return reply.Addr().Interface().(*Delta)
}

// A method is a function with its receiver, which reflect calls with fewer allocations than a method value.
type method struct {
	reflect.Value
	receiver reflect.Value
}

// call returns the method's result, if it has one.
func (m method) call(first any, rest ...reflect.Value) reflect.Value {
	if out := m.Call(append(append(make([]reflect.Value, 0, 4), m.receiver, reflect.ValueOf(first)), rest...)); len(out) > 0 {
		return out[0]
	}
	return reflect.Value{}
}

// A methodSpec describes a method that the simulator looks up by name.
type methodSpec struct {
	name      string
	signature reflect.Type
}

var validateSpec = methodSpec{"Validate", reflect.TypeFor[func() error]()}

// checkOptionalMethods applies [checkMethods] to the parts of a configuration, other than the algorithm and the
// trainers, that have optional methods.
func (s *modelSpec) checkOptionalMethods() error {
	c := &s.config
	choose, _ := reflect.TypeFor[Adaptive]().MethodByName("Choose")
	return cmp.Or(
		option.Under("model", checkMethods(c.Model.Net, methodSpec{"ReadsTokens", reflect.TypeFor[func() bool]()})),
		option.Under("sampling.scheme", checkMethods(c.Sampling.Scheme, methodSpec{choose.Name, choose.Type})),
		option.Under("aggregator", checkMethods(c.Aggregator,
			methodSpec{"Advise", reflect.TypeFor[func(int) string]()},
			methodSpec{"CheckUpdateCount", reflect.TypeFor[func(int) error]()},
			methodSpec{"EstimateBytes", reflect.TypeFor[func(int, int) float64]()},
			methodSpec{"IgnoresWeights", reflect.TypeFor[func() bool]()})))
}

// checkMethods returns an error if value has a method that was meant as one of specs, but would be ignored for its
// name or its signature.
func checkMethods(value any, specs ...methodSpec) error {
	if value == nil {
		return nil
	}
	receiver := reflect.ValueOf(value)
	if receiver.Kind() != reflect.Pointer {
		receiver = reflect.New(receiver.Type())
	}
	specs = append(slices.Clip(specs), validateSpec)
	for i := range receiver.NumMethod() {
		found := methodSpec{receiver.Type().Method(i).Name, receiver.Method(i).Type()}
		if known := slices.IndexFunc(specs, func(spec methodSpec) bool { return spec.name == found.name }); known >= 0 {
			if found.signature != specs[known].signature {
				return fmt.Errorf("method %s of %T must be a %v", found.name, value, specs[known].signature)
			}
			continue
		}
		for _, spec := range specs {
			if found.misspells(spec, receiver.MethodByName(spec.name).IsValid()) {
				return fmt.Errorf("method %s of %T is never called; rename it to %s, or unexport it if it is a helper", found.name, value, spec.name)
			}
		}
	}
	return nil
}

// misspells reports whether m resembles spec too closely to be a helper. The same signature allows a more distant
// name. If the type has a method of spec's name, perhaps an embedded one that m should override, both must match.
func (m methodSpec) misspells(spec methodSpec, isPresent bool) bool {
	name, expected := strings.ToLower(m.name), strings.ToLower(spec.name)
	editCount := levenshtein.ComputeDistance(name, expected)
	if m.signature != spec.signature {
		return !isPresent && editCount <= 1
	}
	return editCount <= 2 || !isPresent && (editCount <= 3 || strings.Contains(name, expected) || strings.HasPrefix(expected, name))
}
