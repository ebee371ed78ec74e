package starling_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/starling/starling"
)

func Example() {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	e, err := starling.Load("examples/demo.yaml", "rounds=10", "algorithm=fedprox")
	if err != nil {
		log.Fatal(err)
	}
	first, err := e.Run(context.Background(), dir, starling.Options{})
	if err != nil {
		log.Fatal(err)
	}
	longer, err := starling.Resume(context.Background(), dir, 50, starling.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(first.Round, longer.Round, longer.Shared["loss"] < first.Shared["loss"])
	_ = os.RemoveAll(dir)
	// Output: 10 50 true
}

// The server and the workers are other processes: starling cluster --dir broker, and starling worker --cluster broker/access.
func ExampleConnect() {
	ctx := context.Background()
	cluster, err := starling.Connect(ctx, "broker/access", func(message string) { log.Print(message) })
	if err != nil {
		log.Fatal(err)
	}
	e, err := starling.Load("examples/fashion-mnist.yaml")
	if err == nil {
		_, err = e.Run(ctx, "runs/first", starling.Options{Cluster: cluster})
	}
	if cluster.Close(); err != nil {
		log.Fatal(err)
	}
}

func ExampleParse() {
	_, err := starling.Parse("first.yaml", []byte("data: synthetic\ntrain: {epoch: 2}"))
	fmt.Println(err)
	// Output: first.yaml:2: train.epoch: unknown key; did you mean "epochs"?
}
