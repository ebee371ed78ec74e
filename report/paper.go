package report

import (
	"cmp"
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgpdf"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
)

// A figure fills one column of a two-column paper, with a font that is legible at that size.
const (
	paperWidth  = 3.4 * vg.Inch
	paperHeight = 2.2 * vg.Inch // without the legend
	fontSize    = 8
	lineWidth   = 1.1
)

var canvases = map[string]func(w, h vg.Length) vg.CanvasWriterTo{
	"svg": func(w, h vg.Length) vg.CanvasWriterTo { return vgsvg.New(w, h) },
	"pdf": func(w, h vg.Length) vg.CanvasWriterTo { return pdfCanvas{vgpdf.New(w, h)} },
	"png": func(w, h vg.Length) vg.CanvasWriterTo {
		return vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(w, h), vgimg.UseDPI(300))}
	},
}

// FigureOptions select a figure, its horizontal axis and its file format.
type FigureOptions struct {
	Figure  string // one of [Report.Figures]; by default the first
	Against string // for a curve: round, the default, or time or bytes
	Format  string // svg, pdf or png
	NoBands bool   // draws only the means
}

// WriteFigure writes one figure, for a paper. If the report has no such figure, the error is a [*starling.InputError].
func (r *Report) WriteFigure(w io.Writer, d FigureOptions) error {
	f, x, err := r.selectFigure(d)
	if err != nil {
		return &starling.InputError{Err: err}
	}
	p := newPlot(f.X[x].Label, f.Y)
	var key legend
	if f.Grid != nil {
		key = addGrid(p, f.Grid)
	} else {
		key = addLines(p, f.Lines, x, !d.NoBands)
	}
	const margin = 3
	positions, height := key.layout(paperWidth - 2*margin)
	canvas := canvases[d.Format](paperWidth, paperHeight+height)
	area := draw.Crop(draw.New(canvas), margin, -margin, margin, -margin)
	p.Draw(draw.Crop(area, 0, -margin, 0, -height))
	key.draw(area, positions)
	_, err = canvas.WriteTo(w)
	return err
}

// selectFigure returns the figure that d selects, and the index of its horizontal axis.
func (r *Report) selectFigure(d FigureOptions) (*figure, int, error) {
	names := r.Figures()
	if len(names) == 0 {
		return nil, 0, fmt.Errorf("%s has no evaluated round yet, so there is nothing to draw", r.title)
	}
	i := slices.Index(names, cmp.Or(d.Figure, names[0]))
	if i < 0 {
		return nil, 0, fmt.Errorf("unknown figure %q; expected one of: %s", d.Figure, strings.Join(names, ", "))
	}
	if canvases[d.Format] == nil {
		return nil, 0, fmt.Errorf("cannot draw as %q; expected svg, pdf or png", d.Format)
	}
	f := r.figures()[i]
	var axes []string
	for _, a := range f.X {
		axes = append(axes, a.Name)
	}
	x := slices.Index(axes, d.Against)
	if x < 0 && d.Against != "" && axes[0] == "round" {
		return nil, 0, fmt.Errorf("cannot draw against %q; these runs have: %s", d.Against, strings.Join(axes, ", "))
	}
	return f, max(x, 0), nil
}

func textStyle(size vg.Length) draw.TextStyle {
	return draw.TextStyle{Color: color.Black, Font: font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}, Handler: plot.DefaultTextHandler}
}

func newPlot(x, y string) *plot.Plot {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = x, y
	for _, a := range []*plot.Axis{&p.X, &p.Y} {
		a.Label.TextStyle.Font, a.Tick.Label.Font = textStyle(fontSize).Font, textStyle(fontSize-1).Font
		a.Label.Padding, a.Padding, a.Tick.Length = 3, 0, 2.5
		a.Width, a.Tick.Width = 0.5, 0.5
		a.Tick.Marker = plot.TickerFunc(roundTicks)
	}
	return p
}

// roundTicks marks four to eight multiples of 1, 2 or 5 times a power of ten.
func roundTicks(low, high float64) (ticks []plot.Tick) {
	step := math.Pow(10, math.Floor(math.Log10((high-low)/8)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if (high-low)/(step*factor) <= 8 {
			step *= factor
			break
		}
	}
	for i := range 9 {
		if v := (math.Ceil(low/step) + float64(i)) * step; v <= high+step/1e6 {
			ticks = append(ticks, plot.Tick{Value: min(v, high), Label: strconv.FormatFloat(v, 'g', 7, 64)})
		}
	}
	return ticks
}

func addLines(p *plot.Plot, lines []line, x int, hasBands bool) (key legend) {
	gridLines := plotter.NewGrid()
	gridLines.Vertical.Color, gridLines.Horizontal = nil, draw.LineStyle{Color: color.Gray{Y: 228}, Width: 0.4}
	p.Add(gridLines)
	low, high, end := math.Inf(1), math.Inf(-1), 0.0
	var strokes []plot.Plotter
	for _, l := range lines {
		if len(l.X[x]) == 0 {
			continue
		}
		style := getLineStyle(l.Row)
		stroke := &plotter.Line{XYs: l.points(x, 0), LineStyle: draw.LineStyle{Color: parseColor(style.Light, 1), Width: lineWidth}}
		for _, length := range style.Dash {
			stroke.Dashes = append(stroke.Dashes, vg.Length(length*lineWidth))
		}
		if strokes = append(strokes, stroke); len(l.Y) == 1 {
			strokes = append(strokes, &plotter.Scatter{XYs: stroke.XYs, GlyphStyle: draw.GlyphStyle{Color: stroke.Color, Radius: 2, Shape: draw.CircleGlyph{}}})
		}
		if !hasBands {
			l.Low, l.High = slices.Min(l.Y), slices.Max(l.Y)
		} else if l.Margin != nil {
			below := l.points(x, -1)
			slices.Reverse(below)
			// Overlapping bands stay light, and their outlines tell them apart.
			p.Add(&plotter.Polygon{
				XYs: []plotter.XYs{append(l.points(x, 1), below...)}, Color: parseColor(style.Light, min(0.16, 0.35/float64(len(lines)))),
				LineStyle: draw.LineStyle{Color: parseColor(style.Light, 0.4), Width: lineWidth / 5},
			})
		}
		low, high, end = min(low, l.Low), max(high, l.High), max(end, slices.Max(l.X[x]))
		key = append(key, legendItem{l.Name, stroke})
	}
	p.Add(strokes...)
	if key != nil {
		pad := cmp.Or(high-low, math.Abs(high), 1) / 40
		p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, cmp.Or(end, 1), low-pad, high+pad
	}
	return key
}

// points returns the line, or with a side of 1 or -1 an edge of its band.
func (l line) points(x int, side float64) (points plotter.XYs) {
	for i, y := range l.Y {
		if side != 0 {
			y = min(max(y+side*l.Margin[i], l.Low), l.High)
		}
		if isFinite(l.X[x][i]) && isFinite(y) {
			points = append(points, plotter.XY{X: l.X[x][i], Y: y})
		}
	}
	return points
}

func parseColor(hex string, opacity float64) color.NRGBA {
	rgb, _ := strconv.ParseUint(hex[1:], 16, 32)
	return color.NRGBA{R: uint8(rgb >> 16), G: uint8(rgb >> 8), B: uint8(rgb), A: uint8(255 * opacity)}
}

func addGrid(p *plot.Plot, g *grid) (key legend) {
	const maxLabels, gap = 12, 0.04
	// The square root makes rare labels visible.
	shade := func(fraction float64) color.Color { return parseColor(getLineStyle(0).Light, math.Sqrt(fraction)) }
	for client, fractions := range g.Fractions {
		for label, fraction := range fractions {
			if x, y, half := float64(client+1), float64(label), 0.5-gap; fraction > 0 {
				box := plotter.XYs{{X: x - half, Y: y - half}, {X: x + half, Y: y - half}, {X: x + half, Y: y + half}, {X: x - half, Y: y + half}}
				p.Add(&plotter.Polygon{XYs: []plotter.XYs{box}, Color: shade(fraction)})
			}
		}
	}
	var ticks plot.ConstantTicks
	for i := 0; i < len(g.Labels); i += 1 + (len(g.Labels)-1)/maxLabels {
		ticks = append(ticks, plot.Tick{Value: float64(i), Label: fmt.Sprintf("%.16s", compare.Printable(g.Labels[i]))})
	}
	p.Y.Tick.Marker = ticks
	p.X.Tick.Marker = plot.TickerFunc(func(low, high float64) []plot.Tick {
		return slices.DeleteFunc(roundTicks(low, high), func(t plot.Tick) bool { return strings.Contains(t.Label, ".") })
	})
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0.5, float64(len(g.Clients))+0.5, -0.5, float64(len(g.Labels))-0.5
	for _, entry := range []struct {
		fraction float64
		text     string
	}{{0.05, "5%"}, {0.25, "25%"}, {1, "100% of a client's examples"}} {
		key = append(key, legendItem{entry.text, &plotter.Polygon{Color: shade(entry.fraction)}})
	}
	return key
}
