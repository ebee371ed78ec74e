package layers

import (
	"fmt"
	"slices"

	"github.com/starling/starling/nn"
)

// Narrow implements [nn.Narrow]. The last linear or convolutional layer gives the outputs, so it keeps its width.
func (m Model) Narrow(fraction float64) (nn.Model, error) {
	last := len(m.Layers) - 1
	for last > 0 && !is[Linear](m.Layers[last]) && !containsConv(m.Layers[last]) {
		last--
	}
	hidden, err := narrowLayers(m.Layers[:max(last, 0)], fraction, listGroupCounts(m.Layers))
	return Model{append(hidden, m.Layers[len(hidden):]...)}, err
}

// listGroupCounts returns the number of groups of each group norm.
func listGroupCounts(layers []Layer) (counts []int) {
	for _, layer := range layers {
		switch l := layer.(type) {
		case GroupNorm:
			counts = append(counts, l.Groups)
		case Residual:
			counts = append(counts, listGroupCounts(slices.Concat(l.Residual, l.Shortcut))...)
		}
	}
	return counts
}

// narrowChannels returns the fraction of channelCount, rounded up so that each of groupCounts that divides it still
// does. Equal counts therefore stay equal, as a residual block needs.
func narrowChannels(channelCount int, fraction float64, groupCounts []int) int {
	narrowed := nn.NarrowWidth(channelCount, fraction, 1)
	for slices.ContainsFunc(groupCounts, func(count int) bool { return count > 0 && channelCount%count == 0 && narrowed%count != 0 }) {
		narrowed++
	}
	return narrowed
}

func newGroupedConvError(index int) error {
	return fmt.Errorf("layer %d is a grouped convolution, which has no sub-model by width; give the narrower network itself", index)
}

func narrowLayers(layers []Layer, fraction float64, groupCounts []int) (_ []Layer, err error) {
	layers = slices.Clone(layers)
	for i, layer := range layers {
		switch l := layer.(type) {
		case Linear:
			if l.Width > 0 {
				l.Width = nn.NarrowWidth(l.Width, fraction, 1)
			}
			layers[i] = l
		case Conv:
			if l.Groups > 1 {
				return nil, newGroupedConvError(i)
			}
			l.Channels = narrowChannels(l.Channels, fraction, groupCounts)
			layers[i] = l
		case ConvTranspose:
			if l.Groups > 1 {
				return nil, newGroupedConvError(i)
			}
			l.Channels = narrowChannels(l.Channels, fraction, groupCounts)
			layers[i] = l
		case Residual:
			if l.Residual, err = narrowLayers(l.Residual, fraction, groupCounts); err != nil {
				return nil, err
			}
			if l.Shortcut, err = narrowLayers(l.Shortcut, fraction, groupCounts); err != nil {
				return nil, err
			}
			layers[i] = l
		}
	}
	return layers, nil
}
