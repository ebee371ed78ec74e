package main

import (
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
)

func TestConformance(t *testing.T) {
	if err := fltest.Check(t.Context(), fltest.Config(FedExP{})); err != nil {
		t.Fatal(err)
	}
}

func TestTheFileSelectsTheAlgorithm(t *testing.T) {
	e, err := starling.Load("fedexp.yml")
	if err != nil {
		t.Fatal(err)
	}
	maxStep := 0.0
	summary, err := e.Run(t.Context(), t.TempDir(), starling.Options{
		Round: func(r fl.Result) { maxStep = max(maxStep, r.Logs["server_step"]) },
	})
	if err != nil {
		t.Fatal(err)
	}
	if maxStep <= 1 || summary.Shared["accuracy"] < 0.5 {
		t.Errorf("its largest step is %v, and it reaches %v", maxStep, summary.Shared)
	}
}
