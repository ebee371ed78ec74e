package report

import (
	"image/color"

	"golang.org/x/image/font/sfnt"
	"golang.org/x/image/math/fixed"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/vgpdf"
)

// pdfCanvas works around two bugs of the canvas that it wraps.
type pdfCanvas struct{ *vgpdf.Canvas }

// SetColor keeps a translucent color from turning gray: vgpdf does not undo the alpha premultiplication.
func (c pdfCanvas) SetColor(clr color.Color) {
	if translucent, ok := clr.(color.NRGBA); ok {
		clr = color.RGBA(translucent)
	}
	c.Canvas.SetColor(clr)
}

// FillString draws outlines, since vgpdf corrupts non-ASCII text, such as the ε or μ in a method's name.
func (c pdfCanvas) FillString(face font.Face, at vg.Point, text string) {
	var buffer sfnt.Buffer
	em := fixed.Int26_6(face.Face.UnitsPerEm())
	scale := face.Font.Size / vg.Length(em)
	for i, r := range text {
		// A character that the font lacks has the index 0, which is a box.
		glyph, _ := face.Face.GlyphIndex(&buffer, r)
		segments, _ := face.Face.LoadGlyph(&buffer, glyph, em, nil)
		origin := at.Add(vg.Point{X: face.Width(text[:i])})
		point := func(p fixed.Point26_6) vg.Point {
			return origin.Add(vg.Point{X: vg.Length(p.X), Y: vg.Length(-p.Y)}.Scale(scale))
		}
		var path vg.Path
		var from vg.Point
		for _, s := range segments {
			to := point(s.Args[0])
			switch s.Op {
			case sfnt.SegmentOpMoveTo:
				path.Move(to)
			case sfnt.SegmentOpQuadTo: // PDF has only cubic curves, and a TrueType font only quadratic ones
				control := to.Scale(2.0 / 3)
				to = point(s.Args[1])
				path.CubeTo(control.Add(from.Scale(1.0/3)), control.Add(to.Scale(1.0/3)), to)
			default:
				path.Line(to)
			}
			from = to
		}
		if path != nil {
			c.Fill(path)
		}
	}
}
