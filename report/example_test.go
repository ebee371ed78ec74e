package report_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
	"github.com/starling/starling/report"
)

func Example() {
	dir, _ := os.MkdirTemp("", "run")
	e, _ := starling.Demo("rounds=20", "data.clients=10")
	if _, err := e.Run(context.Background(), dir, starling.Options{}); err != nil {
		log.Fatal(err)
	}
	r, err := report.Read([]string{dir}, compare.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(r.Figures())
	fmt.Println(r.WriteFigure(io.Discard, report.FigureOptions{Figure: "loss", Against: "bytes", Format: "pdf"}))
	_ = os.RemoveAll(dir)
	// Output:
	// [accuracy loss train.loss clients accuracy_worst10 partition]
	// <nil>
}
