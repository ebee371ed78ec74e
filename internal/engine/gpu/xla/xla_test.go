package xla_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/gpu/xla/xlatest"
)

const scale = `func.func @main(%x: tensor<2x3xf32>, %k: tensor<i32>) -> (tensor<3x2xf32>, tensor<f32>) {
  %f = stablehlo.convert %k : (tensor<i32>) -> tensor<f32>
  %b = stablehlo.broadcast_in_dim %f, dims = [] : (tensor<f32>) -> tensor<2x3xf32>
  %y = stablehlo.multiply %x, %b : tensor<2x3xf32>
  %t = stablehlo.transpose %y, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  return %t, %f : tensor<3x2xf32>, tensor<f32>
}`

func TestClient(t *testing.T) {
	c := xlatest.Client(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := c.Compile("func.func @main("); err == nil {
		t.Error("broken text compiles")
	}
	compiled, err := c.Compile(scale)
	must(err)
	defer compiled.Free()
	serialized, err := compiled.Serialize()
	must(err)
	p, err := c.Load(serialized)
	must(err)
	defer p.Free()
	x, err := c.Floats([]float32{1, 2, 3, 4, 5, 6}, 2, 3)
	must(err)
	defer x.Free()
	k, err := c.Ints([]int32{10})
	must(err)
	defer k.Free()
	if _, err := p.Run(x); err == nil {
		t.Error("a run lacks an argument, and succeeds")
	}
	for range 2 { // the arguments stay valid
		results, err := p.Run(x, k)
		must(err)
		for i, expected := range [][]float32{{10, 40, 20, 50, 30, 60}, {10}} {
			actual := make([]float32, len(expected))
			must(results[i].Read(actual))
			results[i].Free()
			if !slices.Equal(actual, expected) {
				t.Errorf("result %d is %v, expected %v", i, actual, expected)
			}
		}
	}
}
