package fl

import "github.com/starling/starling/nn"

// Cached is a part of a downlink message that a real client would keep between rounds. The client reads the server's
// Value without a copy, and the traffic counts only the Bytes that bring a cached one up to date.
type Cached struct {
	Value nn.Weights
	Bytes int
}

// CountBytes returns the size of c in a message.
func (c Cached) CountBytes() int { return c.Bytes }
