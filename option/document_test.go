package option_test

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/option"
)

func absolutePath(path string) string {
	path, _ = filepath.Abs(path)
	return path
}

var accepted = []struct {
	src      string
	sets     []string
	expected func(*config)
}{
	{"", nil, func(*config) {}},
	{"\ufeff---\r\n# note\r\nrounds: 7\r\n---\r\n", nil, func(c *config) { c.Rounds = 7 }},
	{"rounds: 1e3\nserver_lr: 1e-3", nil, func(c *config) { c.Rounds, c.ServerLR = 1000, 0.001 }},
	{"rounds: 010\nseed: 18446744073709551615", nil, func(c *config) { c.Rounds, c.Seed = 10, 1<<64-1 }},
	{"rounds: 1_000\nseed: 0\nshuffle: No", nil, func(c *config) { c.Rounds, c.Seed, c.Shuffle = 1000, 0, new(false) }},
	{"rounds: null\nprivacy:\nhidden: []", nil, func(c *config) { c.Hidden = []int{} }},
	{"method: prox", nil, func(c *config) { c.Method = prox{avg{"examples"}, 0.01} }},
	{"method: {mu: 0, name: prox}", nil, func(c *config) { c.Method = prox{avg{"examples"}, 0} }},
	{"method: {weighting: uniform}", nil, func(c *config) { c.Method = avg{"uniform"} }},
	{"rewards: [adam, adamw, {name: adamw, rate: 0}]", nil, func(c *config) {
		c.Rewards = []method{decay{}, decay{0.01, true}, decay{0, true}}
	}},
	{"method: {name: branch, detector: fixed, cohorts: [[a]], inner: avg}", nil, func(c *config) {
		c.Method = &branch{fixed{[][]string{{"a"}}}, avg{"examples"}}
	}},
	{"sampling: {scheme: fixed, cohorts: [&a [007, 1e3, no, 'null'], *a], dropout: 0.5}", nil, func(c *config) {
		ids := []string{"007", "1e3", "no", "null"}
		c.Sampling.Scheme, c.Sampling.Dropout.All = fixed{[][]string{ids, ids}}, 0.5
	}},
	{"sampling: {dropout: {a.b: 0.1}}", nil, func(c *config) { c.Sampling.Dropout.ByClient = map[string]float64{"a.b": 0.1} }},
	{"sampling: uniform", []string{"sampling.clients=3"}, func(c *config) { c.Sampling.Clients = 3 }},
	{"method: &m {name: prox, mu: 1}\nrewards: [{mu: 2, <<: *m}]", []string{"method.mu=3"}, func(c *config) {
		c.Method, c.Rewards = prox{avg{"examples"}, 3}, []method{prox{avg{"examples"}, 2}}
	}},
	{"method: prox", []string{"method.mu=2"}, func(c *config) { c.Method = prox{avg{"examples"}, 2} }},
	{"method: {name: prox, mu: 1}", []string{"method.name=avg", "method.mu=null"}, func(*config) {}},
	{"privacy: {clip: 1}", []string{"privacy=null", "hidden=[3]"}, func(c *config) { c.Hidden = []int{3} }},
	{"weights: {10: 2, 9: 1}", nil, func(c *config) { c.Weights = map[int]float64{9: 1, 10: 2} }},
	{"host: 192.0.2.1", nil, func(c *config) { c.Host = new(netip.MustParseAddr("192.0.2.1")) }},
	{"init: w.bin", nil, func(c *config) { c.Init = absolutePath("dir/w.bin") }},
	{"init: w.bin", []string{"init=a #b=c"}, func(c *config) { c.Init = absolutePath("a #b=c") }},
}

func TestDecode(t *testing.T) {
	for _, tt := range accepted {
		expected := newDefaultConfig()
		tt.expected(&expected)
		got, err := load(tt.src, tt.sets...)
		if err != nil || !reflect.DeepEqual(got, expected) {
			t.Errorf("%q %q: %v\n got %+v\nwant %+v", tt.src, tt.sets, err, got, expected)
		}
		assertRoundTrip(t, expected)
	}
}

var rejected = []struct{ src, set, expected string }{
	{"\nround: 3", "", `dir/x.yaml:2: round: unknown key; did you mean "rounds"?`},
	{"method:\n  name: porx", "", `dir/x.yaml:2: method.name: unknown method "porx"; did you mean "prox"?`},
	{"method: Prox", "", `did you mean "prox"?`},
	{"method: {name: avg, mu: 1}", "", "method.mu: unknown key; it is an option of the method prox; the keys here are: name, weighting"},
	{"method: [avg]", "", "method: found a list, expected a method"},
	{"method: {name: [avg]}", "", "method.name: found a list, expected a method's name"},
	{"rewards: [{mu: 1}]", "", "rewards[0].name: missing; expected one of: adam,"},
	{"rewards: [{nme: avg}]", "", `rewards[0].nme: unknown key; did you mean "name"?`},
	{"rounds: 1\nrounds: 2", "", "x.yaml:2: rounds: given twice"},
	{"weights: {1: 1, 01: 2}", "", "weights.01: given twice"},
	{"rounds: 2.5", "", `rounds: found "2.5", expected an integer`},
	{"rounds: 1e30", "", `rounds: found "1e30", expected an integer`},
	{"rounds: 0", "", "rounds: found 0, expected a number ≥ 1"},
	{"rounds:", "", "rounds: found nothing, expected an integer"},
	{"seed: -1", "", "expected a non-negative integer"},
	{"server_lr: 0,1", "", `found "0,1", expected a number`},
	{"server_lr: .nan", "", `found ".nan", expected a number`},
	{"server_lr: NaN", "", "found NaN, expected a number > 0"},
	{"weights: {1: 1e999}", "", "weights.1: found +Inf, expected a finite number"},
	{"shuffle: 2", "", "expected a boolean"},
	{"loss: hing", "", `loss: unknown value "hing"; did you mean "hinge"?`},
	{"hidden: 3", "", "expected a list of integers, in [brackets]"},
	{"hidden:\n- 3\n- 0", "", "x.yaml:3: hidden[1]: found 0"},
	{"betas: [0.5]", "", "found a list of 1, expected 2 values"},
	{"privacy: 3", "", `privacy: found "3", expected a mapping`},
	{"\nprivacy: {delta: 1}", "", "x.yaml:2: privacy.clip: missing; expected a number"},
	{"privacy: {clp: 1}", "", `did you mean "clip"?`},
	{"sampling:\n  scheme: fixed\n  cohorts: []", "", "x.yaml:3: sampling.cohorts: is empty"},
	{"sampling: {dropout: [1]}", "", "expected a number or mapping to numbers"},
	{"sampling: {dropout: {a: 1}}", "", "sampling.dropout.a: found 1, expected a number ≥ 0 and < 1"},
	{"sampling: {clients:3}", "", "unknown key"},
	{"custom: 1", "", "unknown key"},
	{"host: x", "", "host: ParseAddr"},
	{"rounds 3", "", "expected lines of the form key: value"},
	{"seed: 1\nmethod:\n\tname: avg", "", "x.yaml:3: not valid YAML: the line is indented with a tab"},
	{"seed:\u00a01\nrounds: 2", "", "x.yaml:1: not valid YAML: the line has a no-break space"},
	{"seed:1\nrounds: 2", "", "x.yaml:1: not valid YAML: a space must follow the colon"},
	{"```yaml\nseed: 1\n```", "", "x.yaml:1: not valid YAML: the line is a Markdown fence"},
	{"hidden: [1,\nseed: 1\n", "", "from line 1"},
	{"\u00a0seed: 1", "", `"\u00a0seed": unknown key; did you mean "seed"?`},
	{"rounds: 1.000", "", `found "1.000", expected an integer`},
	{"seed: 1\n---\nseed: 2", "", "x.yaml:3: a second YAML document"},
	{"a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "", "levels of nesting"},
	{"a: &a [*a]", "", "x.yaml:1"},
	{"", "rounds", "--set rounds: expected KEY=VALUE"},
	{"", "a..b=1", "expected KEY=VALUE"},
	{"rounds: 3", "rounds=x", `--set rounds=x: rounds: found "x"`},
	{"", "sampeling.clients=1", `--set sampeling.clients=1: sampeling: unknown key; did you mean "sampling"?`},
	{"", "hidden=[1", "--set hidden=[1: not valid YAML"},
	{"hidden: [1]", "hidden.0=2", "hidden: is a list"},
}

func TestRejectedDocuments(t *testing.T) {
	for _, tt := range rejected {
		_, err := load(tt.src, strings.Fields(tt.set)...)
		if _, ok := errors.AsType[*option.Error](err); !ok || !strings.Contains(err.Error(), tt.expected) {
			t.Errorf("%q %s:\n got %v\nwant %s", tt.src, tt.set, err, tt.expected)
		}
	}
}

func TestSizeLimits(t *testing.T) {
	bomb := []byte("a: &a [x, x, x, x, x, x, x, x, x, x]\n")
	for c := 'b'; c < 'k'; c++ {
		bomb = fmt.Appendf(bomb, "%c: &%[1]c [%s]\n", c, strings.Repeat("*"+string(c-1)+", ", 10))
	}
	for _, src := range []string{string(bomb), strings.Repeat(" ", 17<<20)} {
		if _, err := load(src); err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("got %v, expected a limit", err)
		}
	}
}

func TestLocateAndHas(t *testing.T) {
	doc, err := option.Parse("x.yaml", []byte("a:\n  b.c: 1\n  list:\n  - 1\n  - 2\n  none: null"))
	if err != nil {
		t.Fatal(err)
	}
	for _, tt := range []struct {
		key, where string
		has        bool
	}{
		{"a.b.c", "x.yaml:2", true},
		{"a.list[1]", "x.yaml:5", true},
		{"a.listing", "x.yaml:1", false},
		{"a.none", "x.yaml:6", false},
		{"z", "x.yaml", false},
	} {
		err := doc.Locate(option.Errorf(tt.key, "%w", io.EOF))
		if expected := tt.where + ": " + tt.key + ": EOF"; err.Error() != expected || !errors.Is(err, io.EOF) || doc.Has(tt.key) != tt.has {
			t.Errorf("got %q and %v, expected %q and %v", err, doc.Has(tt.key), expected, tt.has)
		}
	}
}

func assertRoundTrip(t interface{ Fatalf(string, ...any) }, expected config) {
	src, err := option.Marshal(expected)
	if err != nil {
		t.Fatalf("%v", err)
	}
	if got, err := load(string(src)); err != nil || !reflect.DeepEqual(got, expected) {
		t.Fatalf("%v\n%s\n got %+v\nwant %+v", err, src, got, expected)
	}
}

func TestMarshalRoundTripsStringsAndNumbers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newDefaultConfig()
		id := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"null", "~", "<<", "a: b", " x\n", "[", "#"})).Draw(t, "id")
		c.Sampling.Scheme = fixed{[][]string{{id}}}
		c.Sampling.Dropout.ByClient = map[string]float64{id + "<": 0}
		c.Seed = rapid.Uint64().Draw(t, "seed")
		c.Weights = map[int]float64{rapid.Int().Draw(t, "class"): rapid.Float64().Draw(t, "weight")}
		assertRoundTrip(t, c)
	})
}

func FuzzDecode(f *testing.F) {
	for _, tt := range accepted {
		f.Add(tt.src, "seed=2")
	}
	for _, tt := range rejected {
		f.Add(tt.src, tt.set)
	}
	f.Fuzz(func(t *testing.T, src, set string) {
		c, err := load(src, strings.Fields(set)...)
		if err == nil {
			assertRoundTrip(t, c)
		} else if e, ok := errors.AsType[*option.Error](err); !ok || e.Where == "" {
			t.Fatalf("error without a location: %v", err)
		}
	})
}
