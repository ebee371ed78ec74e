package safetensors_test

import (
	"fmt"
	"log"

	"github.com/starling/starling/internal/format/safetensors"
)

func ExampleReadFile() {
	tensors, err := safetensors.ReadFile("testdata/model.safetensors")
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range tensors {
		fmt.Println(t.Name, t.Shape, t.Values)
	}
	// Output:
	// count [] [7]
	// weight [1 3] [1.5 -2 3]
}
