package gpu

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/padding"
)

// A paddedChunk is what the host computes about the padding of a loop's steps, so that the device can skip it.
type paddedChunk struct {
	*padding.Analysis
	maskStep cpu.Step
	masks    [][]float32 // which maskStep stores to

	// By step.
	memberships []padding.Memberships
	packings    []padding.Packing
}

// newPaddedChunk returns nil unless the loop has one body, whose masks depend on nothing but the examples.
func (d *Device) newPaddedChunk(l *Loop) *paddedChunk {
	if len(l.Bodies) > 1 || l.Set == nil || l.Augmented != nil {
		return nil
	}
	analysis, isCached := d.analyses.Get(l.key)
	if !isCached {
		analysis = findPadding(l.Bodies[0])
		d.analyses.Add(l.key, analysis)
	}
	if analysis == nil {
		return nil
	}
	c := &paddedChunk{Analysis: analysis}
	for range analysis.Masks.Stores {
		c.masks = append(c.masks, make([]float32, l.Batch*analysis.Length))
	}
	program := *analysis.Masks
	program.Scalars, program.Buffers = l.Bodies[0].Scalars, append(make([][]float32, analysis.BufferCount), c.masks...)
	c.maskStep = cpu.NewExecutor(d.maskPlans).Prepare(&program)
	return c
}

func findPadding(p *ir.Program) *padding.Analysis {
	analysis := padding.Find(&ir.Program{Nodes: slices.Clone(p.Nodes), Stores: slices.Clone(p.Stores)})
	if analysis == nil {
		return nil
	}
	for id, isLive := range analysis.Masks.Live() {
		if isLive && analysis.Masks.Nodes[id].Op == ir.Load { // the host may not have its values
			return nil
		}
	}
	return analysis
}

// addStep measures a batch of the loop.
func (c *paddedChunk) addStep(exampleCount int, feed batchFeed) {
	c.maskStep.Run(nil, exampleCount, feed)
	memberships := make(padding.Memberships, exampleCount*c.Length)
	c.FillMemberships(memberships, c.masks)
	c.memberships, c.packings = append(c.memberships, memberships), append(c.packings, c.Measure(memberships))
}

// A batchFeed implements [cpu.Feed] for a batch that has been read.
type batchFeed struct {
	inputs [2][]float32
	widths [2]int
}

func (f batchFeed) Rows(from, _ int, inputs [][]float32) {
	for i := range inputs {
		copy(inputs[i], f.inputs[i][from*f.widths[i]:])
	}
}

func (batchFeed) Uniform([]float32) {} // masks are deterministic

// coverPadding returns the packing that suits all steps of loops that share a program, or zero if they have no padding.
func coverPadding(loops []*Loop) padding.Packing {
	if loops[0].padding == nil {
		return padding.Packing{}
	}
	var packings []padding.Packing
	for _, l := range loops {
		packings = append(packings, l.padding.packings...)
	}
	return loops[0].padding.Cover(packings, loops[0].Batch)
}
