package onnx_test

import (
	"fmt"
	"log"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/onnx"
)

func ExampleModel() {
	model := onnx.Model{Path: "testdata/vgg.dynamo.onnx", Head: "classifier"} // in a simulation, fl.Model's Net
	net, err := model.Build(nn.Task{Shape: []int{3, 8, 8}, Outputs: 3})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(net.Warnings[0])
	// Output: vgg.dynamo.onnx: trained tensors: 14 (389 weights), batch norms: 3, dropouts: 0, head: classifier.0, classifier.1, classifier.3
}
