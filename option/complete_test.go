package option_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/starling/starling/option"
)

func TestCompleteKeepsValidZeros(t *testing.T) {
	got, expected := config{Method: prox{}, Custom: avg{}, Rewards: []method{plain{}}}, newDefaultConfig()
	expected.Rewards = []method{plain{avg{"uniform"}}} // as registered
	expected.Seed, expected.Method, expected.Custom = 0, prox{avg{"examples"}, 0}, avg{"examples"}
	if err := option.Complete(&got); err != nil || !reflect.DeepEqual(got, expected) {
		t.Errorf("%v\n got %+v\nwant %+v", err, got, expected)
	}
}

func TestCompleteDoesNotModifyTheCallersValues(t *testing.T) {
	partial, complete, rewards := &avg{}, &avg{"uniform"}, []method{avg{}}
	c := config{Method: partial, Custom: complete, Rewards: rewards}
	if err := option.Complete(&c); err != nil {
		t.Fatal(err)
	}
	if partial.Weighting != "" || rewards[0] != (avg{}) {
		t.Error("the caller's values changed")
	}
	if c.Method.(*avg).Weighting != "examples" || c.Rewards[0] != (avg{"examples"}) {
		t.Error("defaults are missing")
	}
	if c.Custom != complete {
		t.Error("a complete pointer lost its identity")
	}
}

func TestCompleteRejectsInvalidValues(t *testing.T) {
	loop := &branch{}
	loop.Inner = loop
	for expected, c := range map[string]config{
		"rewards[1].mu: found -1, expected a number ≥ 0": {Rewards: []method{avg{}, prox{Mu: -1}}},
		"method.cohorts: missing":                        {Method: branch{Detector: fixed{}}},
		"refers to itself":                               {Method: loop},
	} {
		if err := option.Complete(&c); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestMarshalRejectsUnregisteredValues(t *testing.T) {
	for _, c := range []config{{Method: uniform{}}, {Custom: avg{}}} {
		if _, err := option.Marshal(c); err == nil || !strings.Contains(err.Error(), "register it") {
			t.Errorf("got %v", err)
		}
	}
}

func TestRegistry(t *testing.T) {
	if v, _ := methods.Lookup("prox"); v != (prox{avg{"examples"}, 0.01}) {
		t.Errorf("Lookup gave %+v", v)
	}
	for expected, v := range map[string]method{"prox": prox{Mu: 3}, "adam": decay{Rate: 0.01}, "adamw": decay{decoupled: true}, "": 3} {
		if got, ok := methods.NameOf(v); got != expected || ok != (expected != "") {
			t.Errorf("NameOf(%+v) = %q, expected %q", v, got, expected)
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("a name was registered twice")
		}
	}()
	methods.Register("avg", avg{})
}

func TestDescribe(t *testing.T) {
	all, _ := json.Marshal(option.Describe(config{}))
	for _, expected := range []string{
		`{"key":"rounds","type":"integer","default":"50","range":"≥ 1","doc":"How long."}`,
		`{"key":"method","type":"method","default":"avg","kind":"method","choices":[{"name":"adam"`,
		`{"name":"adamw","options":[{"key":"rate","type":"number","default":"0.01"}]}`,
		`{"key":"cohorts","type":"list of lists of strings","required":true}`,
		`{"key":"clients","type":"integer","range":"≥ 1"}`,
		`{"key":"hidden","type":"list of integers","default":"[200, 200]"`,
		`{"key":"loss","type":"string","default":"mse","range":"mse, hinge"}`,
		`"summary":"Without decay."},{"name":"adamw"`,
		`{"key":"init","type":"path"}`,
	} {
		if !strings.Contains(string(all), expected) {
			t.Errorf("no %s in\n%s", expected, all)
		}
	}
}
