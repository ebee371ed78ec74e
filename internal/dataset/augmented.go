package dataset

// An Augmented set shifts and mirrors the images of another set at random, which a device can do by itself.
type Augmented interface {
	Set
	// Unwrap returns the set of the original images, and their layout before any crop.
	Unwrap() (Set, ImageLayout)
	// DrawWindow makes the random draws of reading one example.
	DrawWindow() (top, left int, isMirrored bool)
}

// An ImageLayout says how many planes of Height×Width values an example's input and its label start with.
type ImageLayout struct {
	Height, Width int
	PlaneCounts   [2]int
}
