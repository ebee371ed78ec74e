package hlo

import "github.com/starling/starling/internal/dataset"

// WindowLength is the number of values for each example in the Windows: its top, its left, and 1 if it is mirrored.
const WindowLength = 3

// readInput returns an input of the step's examples, as [clients, batch, width].
func (s *step) readInput(input, width int) tensor {
	rows := s.narrow(s.at(s.arg(Rows, 0, s.Steps, s.Clients, s.Batch), s.number))
	data, layout := s.arg(Data, input, s.Examples, width), s.Augmentation
	if input >= len(layout.PlaneCounts) || layout.PlaneCounts[input] == 0 {
		return s.take(data, rows)
	}
	windows := s.narrow(s.at(s.arg(Windows, 0, s.Steps, s.Clients, s.Batch, WindowLength), s.number))
	top, left, isMirrored := s.slice(windows, 2, 0, 1), s.slice(windows, 2, 1, 1), s.slice(windows, 2, 2, 1)

	element, zero := s.iota(2, width), s.integer(0)
	height, lineLength := s.integer(layout.Height), s.integer(layout.Width)
	y, x := s.apply("remainder", s.apply("divide", element, lineLength), height), s.apply("remainder", element, lineLength)
	sourceY := s.add(y, top)
	sourceX := s.add(s.where(s.compare("GT", isMirrored, zero), s.sub(s.integer(layout.Width-1), x), x), left)
	shift := s.add(s.mul(s.sub(sourceY, y), lineLength), s.sub(sourceX, x))
	isOutside := func(index, length tensor) tensor {
		return s.apply("or", s.compare("LT", index, zero), s.compare("GE", index, length))
	}
	isImage := s.compare("LT", element, s.integer(layout.PlaneCounts[input]*layout.Height*layout.Width))
	isPadding := s.apply("and", isImage, s.apply("or", isOutside(sourceY, height), isOutside(sourceX, lineLength)))

	index := s.add(s.add(s.mul(rows, s.integer(width)), element), s.where(isImage, shift, zero))
	values := s.reshape(s.take(s.reshape(data, s.Examples*width, 1), index), index.dims...)
	return s.where(isPadding, s.float([]float64{0, dataset.IgnoredLabel}[input]), values)
}
