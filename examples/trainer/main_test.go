package main

import (
	"testing"

	"github.com/starling/starling"
)

func TestTheFileSelectsTheTrainer(t *testing.T) {
	e, err := starling.Load("sam.yml")
	if err != nil {
		t.Fatal(err)
	}
	summary, err := e.Run(t.Context(), t.TempDir(), starling.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if e.Train.Trainer != (SAM{Rho: 0.1}) || summary.Logs["gradient_norm"] <= 0 || summary.Shared["accuracy"] < 0.5 {
		t.Errorf("the trainer %+v logs %v, and reaches %v", e.Train.Trainer, summary.Logs, summary.Shared)
	}
}
