package fl

import (
	"slices"

	"github.com/starling/starling/internal/dataset"
)

// WithBatch makes a loop take one step on exactly these examples, such as one of [Client.Batches], without
// shuffling or augmentation.
func (c *Client) WithBatch(batch dataset.Set) *Client {
	return c.with(func(c *Client) {
		c.set, c.batchSize, c.epochs, c.steps, c.shuffle, c.skipsAugmentation = batch, 0, 1, 0, false, true
		c.hasOwnLength = c.task.meter == nil || !c.task.meter.hasBatches
	})
}

// WithPenalties adds penalties to the gradient of each [Step.Descend] and [Step.Minimize] of a [Client.Loop].
func (c *Client) WithPenalties(penalties ...Penalty) *Client {
	return c.with(func(c *Client) {
		c.penalties = slices.DeleteFunc(slices.Concat(c.penalties, penalties), func(p Penalty) bool { return p == nil })
	})
}
