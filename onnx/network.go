package onnx

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A step is one operation of a compiled network. Step 0 is the input.
type step struct {
	operator.Vertex
	run    func(p nn.Params, in []graph.Value) graph.Value // it may modify in
	weight *weight                                         // the weight that it reads, if any
}

var sourceVertex = operator.Vertex{IsSource: true, IsBatched: true}

// A subgraph is the steps that compute step to from step from.
type subgraph struct {
	steps    []step
	from, to int
	live     []int
}

func (s subgraph) trace(p nn.Params, x graph.Value) graph.Value {
	values, in := make([]graph.Value, s.to+1), make([]graph.Value, 0, 8)
	values[s.from] = x
	for _, i := range s.live {
		in = in[:0]
		for _, operand := range s.steps[i].Operands {
			in = append(in, values[operand])
		}
		values[i] = s.steps[i].run(p, in)
	}
	return values[s.to]
}

func (s subgraph) weights() (all []*weight) {
	for _, i := range s.live {
		if w := s.steps[i].weight; w != nil {
			all = append(all, w)
		}
	}
	return all
}

// buildNetwork splits the steps that output depends on into an encoder and a head.
func (c *compiler) buildNetwork(m Model, output int) (nn.Network, error) {
	topology := make(operator.Topology, len(c.steps))
	for i, s := range c.steps {
		topology[i] = s.Vertex
	}
	extractSubgraph := func(from, to int) subgraph {
		live, _ := topology.Extract(from, to)
		return subgraph{c.steps, from, to, live}
	}
	full := extractSubgraph(0, output)
	if !slices.ContainsFunc(full.weights(), func(w *weight) bool { return w.Role == nn.Trained }) {
		return nn.Network{}, errors.New("it has no weights to train")
	}
	cut := max(topology.FindLastLinear(output), 0)
	if m.Head != "" {
		var isValid bool
		if cut, isValid = topology.FindLayerInput(output, m.Head); cut == operator.NoCut {
			return nn.Network{}, option.Errorf("head", "there is no layer %q; the last ones are %s", m.Head, formatNames(listLayers(full.weights())))
		}
		if !isValid {
			return nn.Network{}, option.Errorf("head", "a connection goes around %s; name a layer that all of the output goes through", m.Head)
		}
	}
	encoder, head := extractSubgraph(0, cut), extractSubgraph(cut, output)
	net := nn.Network{Encoder: encoder.trace, Head: head.trace, Warnings: c.summarizeImport(filepath.Base(m.Path), full, head), StateDict: c.buildStateDict()}
	net.ClassesLast = c.isClassAxisLast
	net.ExtendsTrained = !slices.ContainsFunc(m.Trained, func(name string) bool { return c.stored[name] == nil })
	if c.trainingError != nil {
		net.TrainingError = option.Errorf("onnx", "%s: %w", m.Path, c.trainingError)
	}
	return net, nil
}

// listLayers returns the layer names of weights, from last to first.
func listLayers(weights []*weight) (layers []string) {
	for _, w := range slices.Backward(weights) {
		if layers = append(layers, w.Layer()); w.Layer() == "" {
			layers[len(layers)-1] = w.Name
		}
	}
	return slices.Compact(layers)
}

// summarizeImport returns the messages that describe the import to the user.
func (c *compiler) summarizeImport(file string, full, head subgraph) (notes []string) {
	var (
		trained, weightCount   int
		fixed, untied, renamed []string
	)
	for _, w := range full.weights() {
		switch w.Role {
		case nn.Trained:
			trained, weightCount = trained+1, weightCount+len(w.values)
		case nn.Frozen:
			fixed = append(fixed, w.Name)
		}
		if c.isCopy[w.Name] {
			untied = append(untied, w.Name)
		}
		if generatedName.MatchString(w.Name) || c.isOptimized && c.kinds[w.Name] == "" {
			renamed = append(renamed, w.Name)
		}
	}
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, file+": "+fmt.Sprintf(format, args...))
		}
	}
	layers := listLayers(head.weights())
	slices.Reverse(layers)
	note(true, "trained tensors: %d (%d weights), batch norms: %d, dropouts: %d, head: %s", trained, weightCount, c.batchNormCount, c.dropoutCount, formatNames(layers))
	note(fixed != nil, "buffers, which are not trained: %s", formatNames(fixed))
	note(untied != nil, "the exporter merged tensors that were equal, and they are trained separately: %s", formatNames(untied))
	note(renamed != nil, "the exporter has renamed weights, so load_state_dict will reject them; "+
		"see docs/how-to/models.md for the export that keeps their names")
	note(c.removedActivation != "", "the final %s is left out, because the loss takes logits", c.removedActivation)
	note(len(c.Outputs) > 1, "only the first output, %q, is used", c.Outputs[0].Name)
	return notes
}

// formatNames joins the first few names, and counts the others.
func formatNames(names []string) string {
	const limit = 5
	if len(names) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
	}
	return strings.Join(names, ", ")
}
