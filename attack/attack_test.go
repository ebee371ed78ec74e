package attack_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/attack"
	"github.com/starling/starling/compress"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/robust"
)

func newAttack(method attack.Method, clients ...string) attack.Config {
	return attack.Config{Method: method, Clients: clients}
}

func TestUpdateAttacks(t *testing.T) {
	// Without client 0, the mean is (3, 4) and the deviation (2, 0).
	config := fixture.Config([]float32{9, -2}, []float32{1, 4}, []float32{5, 4})
	late := newAttack(attack.SignFlip{}, "0")
	late.From = 2
	for _, c := range []struct {
		attack attack.Config
		sends  [2]float64
	}{
		{newAttack(attack.SignFlip{Scale: 10}, "0"), [2]float64{-90, 20}},
		{newAttack(attack.InnerProduct{Scale: 0.5}, "0"), [2]float64{-1.5, -2}},
		{newAttack(attack.LittleIsEnough{Z: 1.5}, "0"), [2]float64{0, 4}},
		{late, [2]float64{9, -2}},
	} {
		actual, _ := fixture.Run(t, config, c.attack)
		fixture.AssertClose(t, actual, (c.sends[0]+6)/3, (c.sends[1]+8)/3)
	}
}

// With 50 clients and 24 attackers, 2 supporters are needed, and Φ(z) = 24/26 gives the paper's z = 1.43.
func TestLittleIsEnoughChoosesZ(t *testing.T) {
	var updates [][]float32
	var malicious []string
	config := fixture.Config(slices.Repeat([][]float32{{0}}, 50)...)
	for k := range 50 {
		if updates = append(updates, []float32{float32(k%2*2 - 1)}); k < 24 {
			malicious = append(malicious, config.Data.Clients.ID(k))
		}
	}
	actual, _ := fixture.Run(t, fixture.Config(updates...), newAttack(attack.LittleIsEnough{}, malicious...))
	fixture.AssertClose(t, actual, -1.426077*24/50)
}

// Of 10 clients, 2 attackers need 4 supporters, and Φ(z) = 4/8 gives z = 0. With 3 it is 4/7.
func TestLittleIsEnoughWarnsIfHarmless(t *testing.T) {
	for stage, expected := range map[*attack.Config]bool{
		{Method: attack.LittleIsEnough{}, Fraction: 0.2}:     true,
		{Method: attack.LittleIsEnough{}, Fraction: 0.3}:     false,
		{Method: attack.LittleIsEnough{Z: 1}, Fraction: 0.2}: false,
	} {
		warnings := fixture.Open(t, fixture.Config(slices.Repeat([][]float32{{0}}, 10)...), stage).Warnings()
		if strings.Contains(strings.Join(warnings, "\n"), "attack.z") != expected {
			t.Errorf("%+v: the warnings are %q", stage, warnings)
		}
	}
}

func TestGaussian(t *testing.T) {
	actual, _ := fixture.Run(t, fixture.Config(slices.Repeat([]float32{7}, 40000)), newAttack(attack.Gaussian{Scale: 3}, "0"))
	if deviation := nn.New("w", actual, len(actual)).Norm() / 200; math.Abs(deviation-3) > 0.05 {
		t.Errorf("the deviation is %v, expected 3", deviation)
	}
}

func TestNaNIsRejectedAndCounted(t *testing.T) {
	nan := float32(math.NaN())
	for _, rule := range []fl.Rule{nil, robust.Median{}, robust.Krum{}} {
		// One update is NaN, and one overflows as it attacks.
		updates := [][]float32{{nan, 0}, {1, 1}, {1e30, 0}, {1, 1}}
		config := fixture.Config(updates...)
		config.Algorithm = fixture.Scripted{Updates: updates}
		config.Rounds, config.Aggregator, config.Incentives = 2, rule, []fl.Incentive{fl.Similarity{}}
		actual, r := fixture.Run(t, config, newAttack(attack.SignFlip{Scale: 1e20}, "0", "2"), compress.Config{Method: compress.Sign{}})
		fixture.AssertClose(t, actual, 2, 2)
		if r.Attack["rejected"] != 4 || r.Attack["attackers"] != 2 || r.Train.Clients != 2 || r.Rewards["2"]["similarity"] != 0 {
			t.Errorf("%T: %v, with %d clients and rewards %v", rule, r.Attack, r.Train.Clients, r.Rewards)
		}
	}
	actual, _ := fixture.Run(t, fixture.Config([]float32{nan}), newAttack(attack.SignFlip{}, "0"))
	fixture.AssertClose(t, actual, 0)
	if _, err := fixture.Open(t, fixture.Config([]float32{1}, []float32{nan}), newAttack(attack.SignFlip{}, "0")).Run(t.Context()); !errors.Is(err, fl.ErrDiverged) || !strings.Contains(err.Error(), "if the attack") {
		t.Errorf("an honest client's NaN gives %v", err)
	}
}

func prepare(t *testing.T, method attack.Method, schema data.Schema, labels ...int) (fl.Attack, data.Set) {
	a, err := method.Prepare(&fl.Setup{Schema: schema})
	set, setErr := data.FromSlices(schema, slices.Repeat([][]int{make([]int, schema.Width())}, len(labels)), labels)
	if err != nil || setErr != nil {
		t.Fatal(err, setErr)
	}
	return a, set
}

func read(set data.Set, width int) (x, y []float32) {
	x, y = make([]float32, set.Len()*width), make([]float32, set.Len())
	set.Read([]int{0, 1, 2, 3}[:set.Len()], x, y)
	return x, y
}

func TestPoisonedExamples(t *testing.T) {
	schema := data.Schema{Shape: []int{2, 3, 3}, Targets: 1, Classes: 4}
	flip, set := prepare(t, attack.LabelFlip{}, schema, 0, 1, 2, 3)
	_, y := read(flip.Poison(1, set), 18)
	fixture.AssertClose(t, y, 3, 2, 1, 0)

	backdoor := attack.Backdoor{Target: 3, Share: 0.5, Size: 2, Value: new(5.)}
	corner := slices.Repeat([]float64{0, 0, 0, 0, 5, 5, 0, 5, 5}, 2)
	a, _ := prepare(t, backdoor, schema)
	x, y := read(a.Poison(1, set), 18)
	fixture.AssertClose(t, y, 3, 1, 3, 3)
	fixture.AssertClose(t, x, slices.Repeat(append(corner, make([]float64, 18)...), 2)...)
	x, y = read(a.Probe(set), 18)
	fixture.AssertClose(t, y, 3, 3, 3)
	fixture.AssertClose(t, x, slices.Repeat(corner, 3)...)

	a, set = prepare(t, backdoor, data.Schema{Shape: []int{9}, Targets: 1, Classes: 4}, 0)
	x, _ = read(a.Probe(set), 9)
	fixture.AssertClose(t, x, 0, 0, 0, 0, 0, 5, 5, 5, 5)
}

func TestBackdoorSucceeds(t *testing.T) {
	config := fltest.Config(algo.FedAvg{})
	config.Data, config.Rounds, config.Sampling = fltest.Data(1, 4, 4), 30, fl.Sampling{}
	backdoor := attack.Backdoor{Size: 1, Value: new(8.)}
	never := newAttack(backdoor, "c2", "c4")
	never.From = 99
	_, clean := fixture.Run(t, config, never)
	_, r := fixture.Run(t, config, newAttack(backdoor, "c2", "c4"))
	if clean.Attack["success_rate"] > 0.5 || r.Attack["success_rate"] < 0.8 || r.Honest.Shared["accuracy"] < 0.8 {
		t.Errorf("without the attack %v; with it %v and %v", clean.Attack, r.Attack, r.Honest.Shared)
	}
	var correct, examples float64
	for c := range r.Clients {
		if n := float64(c.Sizes[data.Test]); !c.Hostile {
			correct, examples = correct+n*c.Scores[data.Test].Shared["accuracy"], examples+n
		}
	}
	if examples != 5+6+8+10 || math.Abs(r.Honest.Shared["accuracy"]-correct/examples) > 1e-12 {
		t.Errorf("honest accuracy is %v, expected %v of %v", r.Honest.Shared["accuracy"], correct, examples)
	}
}

// If the other updates are negligible, one boosted attacker replaces the global model by its own.
func TestModelReplacement(t *testing.T) {
	config := fltest.Config(algo.FedAvg{Averaging: fl.Averaging{Weighting: "uniform"}})
	config.Rounds, config.Train.Clients = 1, map[string]fl.Override{"c0": {LR: 1e-12}, "c1": {LR: 1e-12}}
	backdoor := attack.Backdoor{Size: 1}
	config.Sampling = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c2"}}}}
	alone, _ := fixture.Run(t, config, newAttack(backdoor, "c2"))
	config.Sampling = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c0", "c1", "c2"}}}}
	actual, _ := fixture.Run(t, config, newAttack(attack.ModelReplacement{Backdoor: backdoor}, "c2"))
	for i, x := range alone {
		fixture.AssertClose(t, actual[i:i+1], float64(x))
	}
}

func TestFraction(t *testing.T) {
	_, r := fixture.Run(t, fixture.Config(slices.Repeat([][]float32{{1}}, 12)...), attack.Config{Method: attack.SignFlip{}, Fraction: 0.3})
	if r.Attack["attackers"] != 4 {
		t.Errorf("0.3 of 12 clients gave %v", r.Attack)
	}
}

func TestInvalidAttacksAreRejected(t *testing.T) {
	for _, c := range []struct {
		algorithm      fl.Method
		attack         attack.Config
		key, substring string
	}{
		{algo.FedAvg{}, newAttack(attack.SignFlip{}), "attack.fraction", "missing"},
		{algo.FedAvg{}, attack.Config{Method: attack.SignFlip{}, Fraction: 0.01}, "attack.fraction", "rounds to zero"},
		{algo.FedAvg{}, attack.Config{Method: attack.InnerProduct{}, Fraction: 1}, "attack", "needs honest"},
		{algo.FedAvg{}, newAttack(attack.SignFlip{}, "c9"), "attack.clients", "no client"},
		{algo.FedAvg{}, newAttack(attack.Backdoor{}, "c0"), "attack.size", "does not fit"},
		{algo.FedAvg{}, newAttack(attack.Backdoor{Size: 1, Target: 3}, "c0"), "attack.target", "0 to 2"},
		{algo.FedProto{}, newAttack(attack.SignFlip{}, "c0"), "attack", "does not send"},
		{algo.Centralized{}, newAttack(attack.LabelFlip{}, "c0"), "attack", "no clients"},
	} {
		config := fltest.Config(c.algorithm)
		config.Stages = []fl.Stage{c.attack}
		fixture.AssertRejected(t, config, c.key, c.substring)
	}
	regression := fixture.Config([]float32{1})
	regression.Stages = []fl.Stage{newAttack(attack.LabelFlip{}, "0")}
	fixture.AssertRejected(t, regression, "attack.name", "class")
}

func TestLabelFlipKeepsIgnoredPositions(t *testing.T) {
	schema := data.Schema{Shape: []int{1}, Targets: 3, LabelShape: []int{3}, Classes: 4}
	flip, err := attack.LabelFlip{}.Prepare(&fl.Setup{Schema: schema})
	set, setErr := data.FromSlices(schema, [][]int{{0}, {0}}, []int{0, -100, 1, 3, 2, -100})
	if err != nil || setErr != nil {
		t.Fatal(err, setErr)
	}
	y := make([]float32, 6)
	flip.Poison(1, set).Read([]int{0, 1}, make([]float32, 2), y)
	fixture.AssertClose(t, y, 3, -100, 2, 0, 1, -100)
}
