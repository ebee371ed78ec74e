package attack_test

import (
	"context"
	"fmt"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/attack"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
)

// FreeRider sends a zero update.
type FreeRider struct{}

func (FreeRider) Prepare(*fl.Setup) (fl.Attack, error) {
	return fl.Attack{Corrupt: func(u *fl.Upload) { u.Value.Fill(0) }}, nil
}

// After attack.Methods.Register("free-rider", FreeRider{}), an experiment file can name it too.
func ExampleMethod() {
	config := fltest.Config(algo.FedAvg{})
	config.Stages = []fl.Stage{attack.Config{Method: FreeRider{}, Fraction: 1}}
	sim, err := fl.New(config)
	if err != nil {
		panic(err)
	}
	defer sim.Close()
	start := sim.Shared()
	if _, err := sim.Run(context.Background()); err != nil {
		panic(err)
	}
	fmt.Println("the model has moved by", sim.Shared().Distance(start))
	// Output: the model has moved by 0
}
