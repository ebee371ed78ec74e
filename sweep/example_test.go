package sweep_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/starling/starling/compare"
	"github.com/starling/starling/sweep"
)

func Example() {
	s, err := sweep.Load("../examples/demo.yaml", sweep.Overrides{
		Set:   []string{"rounds=2", "data.clients=10"},
		Vary:  []string{"algorithm=fedavg,ditto"},
		Seeds: 2,
	})
	if err != nil {
		log.Fatal(err)
	}
	dir, _ := os.MkdirTemp("", "sweep")
	if _, err := s.Run(context.Background(), dir, sweep.Options{}); err != nil {
		log.Fatal(err)
	}
	c, err := compare.Read([]string{dir}, compare.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range c.Rows {
		fmt.Println(row.Name, len(row.Runs), row.Key("accuracy"))
	}
	_ = os.RemoveAll(dir)
	// Output:
	// fedavg 2 shared.accuracy
	// ditto 2 personal.accuracy
}
