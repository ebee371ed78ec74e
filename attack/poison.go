package attack

import (
	"cmp"
	"math"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/option"
)

// transformedSet is a view of a set, in which edit changes each example as it is read.
type transformedSet struct {
	data.Set
	edit func(row int, x, y []float32)
}

func (e transformedSet) Read(rows []int, x, y []float32) {
	e.Set.Read(rows, x, y)
	for i, row := range rows {
		width, labelCount := len(x)/len(rows), len(y)/len(rows)
		e.edit(row, x[i*width:][:width], y[i*labelCount:][:labelCount])
	}
}

func checkClasses(s data.Schema) error {
	if s.Classes < 2 || s.Targets > 1 && s.LabelShape == nil {
		return option.Errorf("name", "changes labels, so it needs one class for each example; use an attack on updates, such as sign-flip")
	}
	return nil
}

// LabelFlip trains with reversed labels: of C classes, y becomes C − 1 − y. Ignored positions stay ignored.
type LabelFlip struct{}

// Prepare implements [Method].
func (LabelFlip) Prepare(run *fl.Setup) (fl.Attack, error) {
	last := float32(run.Schema.Classes - 1)
	return fl.Attack{Poison: func(_ int, set data.Set) data.Set {
		return transformedSet{set, func(_ int, _, y []float32) {
			for i, label := range y {
				if label >= 0 {
					y[i] = last - label
				}
			}
		}}
	}}, checkClasses(run.Schema)
}

// Backdoor trains the model to predict the target class whenever an input has a trigger pattern (Gu, Dolan-Gavitt and
// Garg 2017). It succeeds on an honest client's test example of another class if the pattern causes that prediction.
type Backdoor struct {
	Target int      `range:"[0,inf)" doc:"Index of the target class, from 0."`
	Share  float64  `default:"0.5" range:"(0,1]" doc:"Fraction of an attacker's examples that get the trigger pattern."`
	Size   int      `default:"3" range:"[1,1024]" doc:"Side length of the trigger pattern, a square in the lower right corner. In a vector, it covers the last size² features."`
	Value  *float64 `default:"1" range:"[-1e6,1e6]" doc:"The pattern's value, after scaling."`
}

// Prepare implements [Method].
func (b Backdoor) Prepare(run *fl.Setup) (fl.Attack, error) {
	pattern, err := b.findPatternIndices(run.Schema)
	applyTrigger := func(_ int, x, y []float32) {
		for _, at := range pattern {
			x[at] = float32(*b.Value)
		}
		y[0] = float32(b.Target)
	}
	return fl.Attack{
		Poison: func(_ int, set data.Set) data.Set {
			return transformedSet{set, func(row int, x, y []float32) {
				if math.Ceil(float64(row+1)*b.Share) > math.Ceil(float64(row)*b.Share) { // evenly spaced
					applyTrigger(row, x, y)
				}
			}}
		},
		Probe: func(set data.Set) data.Set { return transformedSet{b.excludeTarget(set, run.Schema), applyTrigger} },
	}, cmp.Or(checkClasses(run.Schema), err)
}

// findPatternIndices returns the indices of an input that the pattern covers.
func (b Backdoor) findPatternIndices(s data.Schema) (indices []int, err error) {
	height, width := b.Size, b.Size // a vector ends in one such image
	if n := len(s.Shape); n > 1 {
		height, width = s.Shape[n-2], s.Shape[n-1]
	}
	switch {
	case s.LabelShape != nil || s.Inputs != nil:
		return nil, option.Errorf("name", "a pattern needs one input and one class for each example; use label-flip")
	case s.Vocab > 0:
		return nil, option.Errorf("name", "a pattern needs pixels or features, but the inputs are tokens; use label-flip")
	case b.Target >= s.Classes:
		return nil, option.Errorf("target", "found %d; the classes are 0 to %d", b.Target, s.Classes-1)
	case b.Size > min(height, width) || b.Size*b.Size > s.Width():
		return nil, option.Errorf("size", "a pattern of side %d does not fit inputs of shape %v; give a smaller one", b.Size, s.Shape)
	}
	for at := range s.Width() {
		fromEnd := s.Width() - 1 - at
		if fromEnd%width < b.Size && fromEnd/width%height < b.Size && (len(s.Shape) > 1 || fromEnd < height*width) {
			indices = append(indices, at)
		}
	}
	return indices, nil
}

// excludeTarget returns the examples that are not of the target class.
func (b Backdoor) excludeTarget(set data.Set, s data.Schema) data.Set {
	var rows []int
	row, x, y := make([]int, 1), make([]float32, s.Width()), make([]float32, 1)
	for row[0] = range set.Len() {
		if set.Read(row, x, y); int(y[0]) != b.Target {
			rows = append(rows, row[0])
		}
	}
	return data.Pick(set, rows)
}

// ModelReplacement trains a [Backdoor], and boosts the update so that it survives averaging (Bagdasaryan et al. 2020).
type ModelReplacement struct {
	Backdoor
	Scale float64 `range:"(0,inf)" doc:"Factor on the update; by default the cohort size, with which one attacker replaces a uniformly weighted mean."`
}

// Prepare implements [Method].
func (m ModelReplacement) Prepare(run *fl.Setup) (fl.Attack, error) {
	if m.Scale == 0 && run.Clients.IsPrivate() && !run.Config.ReadOnly {
		return fl.Attack{}, option.Errorf("scale", "must be given under privacy, because its default depends on how many other clients exist")
	}
	a, err := m.Backdoor.Prepare(run)
	a.Corrupt = func(u *fl.Upload) { u.Value.Scale(cmp.Or(m.Scale, run.Cohort)) }
	return a, err
}
