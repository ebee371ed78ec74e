package report

import (
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A legend is drawn above a figure in centered lines, so that it covers no data.
type legend []legendItem

type legendItem struct {
	text      string
	thumbnail plot.Thumbnailer
}

const (
	sampleWidth = 17
	sampleGap   = 3
	entryGap    = 9
	lineHeight  = 1.35 * fontSize
)

// layout returns each entry's top left corner, relative to that of the legend, and the total height.
func (l legend) layout(width vg.Length) (positions []vg.Point, height vg.Length) {
	var x vg.Length
	first := 0 // in the current line
	endLine := func() {
		for i := first; i < len(positions); i++ {
			positions[i].X += max(width-x+entryGap, 0) / 2
		}
		x, first, height = 0, len(positions), height+lineHeight
	}
	for _, e := range l {
		needed := sampleWidth + sampleGap + textStyle(fontSize-1).Width(e.text)
		if x > 0 && x+needed > width {
			endLine()
		}
		positions, x = append(positions, vg.Point{X: x, Y: -height}), x+needed+entryGap
	}
	endLine()
	return positions, height + sampleGap
}

func (l legend) draw(c draw.Canvas, positions []vg.Point) {
	style := textStyle(fontSize - 1)
	style.YAlign = draw.YCenter
	for i, e := range l {
		left := vg.Point{X: c.Min.X, Y: c.Max.Y - lineHeight/2}.Add(positions[i])
		box := vg.Rectangle{Min: left.Add(vg.Point{Y: -3}), Max: left.Add(vg.Point{X: sampleWidth, Y: 3})}
		e.thumbnail.Thumbnail(&draw.Canvas{Canvas: c.Canvas, Rectangle: box})
		c.FillText(style, left.Add(vg.Point{X: sampleWidth + sampleGap, Y: 1}), e.text)
	}
}
