package ir

// MaxSpatialRank is the maximum number of axes along which a [Window] slides.
const MaxSpatialRank = 3

// A Window slides along the axes of an image that lie between its examples and its channels. Entries past those are 0.
//
// Pad precedes each axis. The padding that follows it is implied by the number of positions, which the shapes give.
type Window struct {
	Size, Stride, Pad, Dilation [MaxSpatialRank]int32
	Groups                      int32
}

// CountTaps returns the number of pixels that the window reads at one position.
func (w Window) CountTaps() int {
	count := 1
	for _, size := range w.Size {
		count *= max(int(size), 1)
	}
	return count
}

// Extent returns the length that the given number of positions cover along an axis, padding included.
func (w Window) Extent(axis, positionCount int) int {
	return (positionCount-1)*int(w.Stride[axis]) + int(w.Dilation[axis])*int(w.Size[axis]-1) + 1
}

// Overhang returns how far the last position reaches past an axis of the given length. It is negative if it ends before.
func (w Window) Overhang(axis, length, positionCount int) int {
	return w.Extent(axis, positionCount) - int(w.Pad[axis]) - length
}

// PadEnd returns the padding after an axis that gives positionCount positions and is closest to Pad.
func (w Window) PadEnd(axis, length, positionCount int) int {
	overhang := w.Overhang(axis, length, positionCount)
	return min(max(int(w.Pad[axis]), overhang), overhang+int(w.Stride[axis])-1)
}
