// Rounds implements a custom round loop. Each round trains the five clients with the highest validation loss, and a
// round that increases the overall validation loss is reverted.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	set, err := data.Load(ctx, data.Config{Source: data.Synthetic{Clients: 20, Alpha: 1, Beta: 1}, ValidationFraction: 0.1}, data.Request{Seed: 1})
	if err != nil {
		return err
	}
	sim, err := fl.New(fl.Config{
		Data:      set,
		Model:     fl.Model{Net: nn.LinearModel{}},
		Algorithm: algo.FedProx{Mu: new(0.1)},
		Train:     fl.Train{BatchSize: 10, Optimizer: optim.SGD{LR: 0.01}},
		KeepLocal: true,
	})
	if err != nil {
		return err
	}
	defer sim.Close()

	best, err := sim.Evaluate(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("before: test accuracy %.1f\n", best.Shared["accuracy"])
	var cohort []string
	for last := best; last.Round < 40; {
		before := sim.Shared()
		cohort = worst(last, 5)
		if _, err := sim.Round(ctx, cohort...); err != nil {
			return err
		}
		if last, err = sim.Evaluate(ctx); err != nil {
			return err
		}
		if last.Validation.Shared["loss"] < best.Validation.Shared["loss"] {
			best = last
		} else if err := sim.SetShared(before); err != nil {
			return err
		}
	}
	fmt.Printf("after: test accuracy %.1f\n", best.Shared["accuracy"])

	local, err := sim.Personal(ctx, cohort[0])
	fmt.Println("a client's last weights:", local)
	return err
}

// worst returns the n clients with the highest validation loss.
func worst(r fl.Result, n int) (ids []string) {
	loss := func(c fl.ClientResult) float64 { return c.Scores[data.Validation].Shared["loss"] }
	for _, c := range slices.SortedFunc(r.Clients, func(a, b fl.ClientResult) int { return cmp.Compare(loss(b), loss(a)) })[:n] {
		ids = append(ids, c.ID)
	}
	return ids
}
