package traced

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/nn"
)

// A referenceFile holds PyTorch's results for a program's functions. Case i has the tensors "case/i/x", "y" and "output",
// and may have "cotangent", "gradient/NAME" and "buffer/NAME".
type referenceFile struct {
	// UniformSample replaces every random sample on both sides, so that dropout does not depend on the layout.
	UniformSample float32 `json:"uniform_sample"`
	// Tolerance bounds the Euclidean distance from each expected tensor, relative to its norm.
	Tolerance float64
	Cases     []struct {
		Function  string
		BatchSize int `json:"batch_size"`
	}

	tensors map[string]safetensors.Tensor
}

// Verify runs the program on the CPU, and compares its outputs, gradients and buffers with those in a reference file
// from PyTorch. A difference, or a failure to run, gives an [*UnsupportedError].
func (p *Program) Verify(reference []byte) (err error) {
	var file referenceFile
	if file.tensors, err = decodeFile(reference, &file); err != nil {
		return fmt.Errorf("reference: %w", err)
	}
	var net nn.Network
	if p.Functions[forwardTrain] != nil {
		if net, err = p.buildNetwork(nn.Task{}); err != nil {
			return err
		}
	}
	runner := cpu.NewExecutor(cpu.NewPlanCache())
	for i, c := range file.Cases {
		v := verification{p, &file, net, fmt.Sprintf("case/%d/", i), c.Function, c.BatchSize}
		err := executor.RecoverAsError(func() { v.run(runner) })
		if traceError, ok := errors.AsType[*graph.Error](err); ok {
			return &UnsupportedError{traceError.Op, traceError.Msg}
		} else if err != nil {
			return &UnsupportedError{"the step", err.Error()}
		}
	}
	return nil
}

// A verification is one case of a reference file. Its methods panic with their errors.
type verification struct {
	program   *Program
	file      *referenceFile
	net       nn.Network
	prefix    string
	function  string
	batchSize int
}

func (v *verification) get(name string) safetensors.Tensor { return v.file.tensors[v.prefix+name] }

// Rows implements [cpu.Feed].
func (v *verification) Rows(from, to int, inputs [][]float32) {
	for i, name := range []string{"x", "y", "cotangent"}[:len(inputs)] {
		values := v.get(name).Values
		width := len(values) / v.batchSize
		copy(inputs[i], values[from*width:to*width])
	}
}

// Uniform implements [cpu.Feed].
func (v *verification) Uniform(samples []float32) {
	for i := range samples {
		samples[i] = v.file.UniformSample
	}
}

func (v *verification) loadWeights(model int) nn.Weights {
	var tensors []nn.Tensor
	for _, t := range v.program.Tensors {
		if spec := v.program.specs[t.Name]; spec != nil {
			stored := v.file.tensors[fmt.Sprintf("state/%d/%s", model, t.Name)]
			tensors = append(tensors, nn.Tensor{Spec: *spec, Data: make([]float32, len(stored.Values))})
			tensors[len(tensors)-1].SetValues(stored.Values)
		}
	}
	return nn.Of(tensors...)
}

// traceOutput calls the function as a run does.
func (v *verification) traceOutput(t *nn.Trace, params nn.Params) graph.Value {
	x, y := t.Input(v.get("x").Shape[1:]...), t.Input(v.get("y").Shape[1:]...)
	switch objective := v.net.Objective; {
	case v.function == forwardTrain || v.function == forwardEval:
		return v.net.Forward(params, x)
	case objective != nil && objective.OfOutputs != nil:
		return objective.OfOutputs(v.net.Forward(params, x), y)
	case objective != nil:
		return objective.OfModel(params, x, y)
	}
	var (
		frozen    []nn.Params
		arguments [][]float32
	)
	for i := range v.program.FrozenCount {
		frozen = append(frozen, t.Params(v.loadWeights(1+i), false).Detach())
	}
	for i := range v.program.ArgumentLengths {
		arguments = append(arguments, v.file.tensors[fmt.Sprint("argument/", i)].Values)
	}
	return v.program.Loss(params, x, y, frozen, arguments)
}

func (v *verification) run(runner *cpu.Executor) {
	var t nn.Trace
	weights := v.loadWeights(0)
	params := t.Params(weights, strings.HasSuffix(v.function, "/train"))
	output := v.traceOutput(&t, params)
	if output.Rank() > 0 && output.Dim(0) != graph.Batch {
		graph.Failf("the output", "its shape is %v; the first axis must be the batch", output.Shape())
	}
	actual, cotangent := make([]float32, len(v.get("output").Values)), v.get("cotangent").Values
	t.Write(actual, output)
	var gradients nn.Weights
	if cotangent != nil {
		factor := t.Scalar(float64(cotangent[0]))
		if output.Rank() > 0 {
			factor = t.Input(output.Shape()[1:]...)
		}
		gradients = weights.Trainable().Zeros()
		t.Set(gradients, nn.Grad(output.Mul(factor).Sum(), params))
		t.ApplyBufferUpdates(weights)
	}
	runner.Prepare(t.Program()).Run(nil, v.batchSize, v)

	v.compare("output", actual, 1e-2)
	if cotangent == nil {
		return
	}
	// A gradient that is zero in exact arithmetic, such as that of a bias before a batch norm, is only rounding error.
	minNorm := 0.0
	for _, g := range gradients.Tensors() {
		minNorm = max(minNorm, 1e-2*measureDistance(v.get("gradient/"+g.Name).Values, nil))
	}
	for _, g := range gradients.Tensors() {
		v.compare("gradient/"+g.Name, g.Values(), minNorm)
	}
	for _, buffer := range weights.Filter(func(s nn.Spec) bool { return s.Role >= nn.Buffer }).Tensors() {
		v.compare("buffer/"+buffer.Name, buffer.Values(), 1e-2)
	}
}

func (v *verification) compare(name string, actual []float32, minNorm float64) {
	expected := v.get(name).Values
	distance, norm := measureDistance(expected, actual), max(measureDistance(expected, nil), minNorm)
	if len(actual) != len(expected) || !(distance <= v.file.Tolerance*norm) {
		graph.Failf("the "+strings.Replace(name, "/", " of ", 1), "in %s, for a batch of %d, it differs from PyTorch's by %.2g of its norm", v.function, v.batchSize, distance/norm)
	}
}

// measureDistance returns the Euclidean distance between a and b, in which missing elements are zero.
func measureDistance(a, b []float32) float64 {
	sum := 0.0
	for i, x := range a {
		if i < len(b) {
			x -= b[i]
		}
		sum += float64(x) * float64(x)
	}
	return math.Sqrt(sum)
}
