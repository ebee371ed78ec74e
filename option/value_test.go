package option_test

import (
	"fmt"

	"github.com/starling/starling/option"
)

func ExampleDocument_Merge() {
	base, _ := option.Parse("x.yaml", []byte("train: {epochs: 1, batch_size: 10}\nmethod: {name: prox, mu: 1}"))
	values, _ := option.ParseValues("a flag", `{epochs: 5, ids: [a, "b,c"]}, {name: avg}`)
	doc := base.Clone()
	_ = doc.Merge("train", values[0])
	_ = doc.Merge("method", values[1])
	for key, value := range doc.Settings() {
		fmt.Println(key, value)
	}
	fmt.Println(base.Has("method.mu"))
	// Output:
	// train.epochs 5
	// train.batch_size 10
	// train.ids [a, "b,c"]
	// method.name avg
	// true
}
