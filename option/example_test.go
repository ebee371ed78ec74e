package option_test

import (
	"fmt"

	"github.com/starling/starling/option"
)

type Schedule any

type Step struct {
	Every int     `default:"10" range:"[1,inf)" doc:"Rounds between decays."`
	Gamma float64 `default:"0.5" range:"(0,1]" doc:"Decay factor."`
}

type Training struct {
	BatchSize int      `default:"10" range:"[0,inf)"`
	Schedule  Schedule `default:"step"`
}

func init() { option.NewRegistry[Schedule]("schedule").Register("step", Step{}, "Step decay.") }

func Example() {
	doc, _ := option.Parse("train.yaml", []byte("schedule: {gamma: 1e-1}"))
	var t Training
	fmt.Println(doc.Decode(&t))
	out, _ := option.Marshal(t)
	fmt.Print(string(out))

	doc, _ = option.Parse("train.yaml", []byte("batch_size: 5\nschedule: {gama: 0.1}"))
	fmt.Println(doc.Decode(new(Training)))
	// Output:
	// <nil>
	// batch_size: 10
	// schedule:
	//   name: step
	//   every: 10
	//   gamma: 0.1
	// train.yaml:2: schedule.gama: unknown key; did you mean "gamma"?
}

func ExampleComplete() {
	t := Training{Schedule: Step{Every: 3}}
	fmt.Println(option.Complete(&t), t)
	fmt.Println(option.Complete(&Training{Schedule: Step{Gamma: 2}}))
	// Output:
	// <nil> {0 {3 0.5}}
	// schedule.gamma: found 2, expected a number > 0 and ≤ 1
}
