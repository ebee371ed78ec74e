package data

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// A Recipe is the preprocessing that was fitted on a dataset's files. It is saved as JSON with a run, and is zero for a
// dataset that was built in Go. Its method
//
//	Read(ctx context.Context, path string) (*Examples, error)
//
// reads new data, of any format, with the same preprocessing. Labels may be absent. Every example is kept, so if
// one has a label that the recipe does not know, the examples count as unlabeled.
type Recipe = dataset.Recipe

// Examples are the content of a file or directory, in its order.
//
//	type Examples struct {
//		Set
//		Labeled    bool                  // if not, every label reads as 0
//		LabelError error                 // why the files' labels are not used, or nil
//		Name       func(i int) string    // an example's file or line, or else its position from 1
//		Targets    func(i int) []float64 // regression targets in original units; nil unless Set standardizes them
//		Warnings   []string              // about values that the recipe does not know
//	}
type Examples = dataset.Examples

// The parts of a [Recipe].
type (
	// A LabelMap maps the labels in files to the values that a loss reads.
	LabelMap = dataset.LabelMap
	// A Feature is a column of a table, with its categories or the fill value of its empty cells.
	Feature = dataset.Feature
	// Scaling is the transform of inputs: x becomes (x/Pixels − Mean)/Std.
	Scaling = dataset.Scaling
)

const recipeVersion = 1

func init() {
	dataset.ReadExamples = func(ctx context.Context, r *Recipe, path string) (*Examples, error) {
		var warnings []string
		examples, s, err := readExamples(ctx, r, path, false, Request{Note: func(text string) { warnings = append(warnings, text) }})
		if err != nil {
			return nil, err
		} else if r.Text != nil && s.width > r.Shape[0] {
			return nil, fmt.Errorf("%s has a text of %d tokens, but the recipe reads %d; extend it with ExtendLength", path, s.width, r.Shape[0])
		}
		examples.Warnings = warnings
		return examples, nil
	}
}

// readExamples reads data for prediction, or else for evaluation, which needs labels and may drop examples.
func readExamples(ctx context.Context, r *Recipe, path string, forEvaluation bool, req Request) (*Examples, *store, error) {
	if r.Shape == nil {
		return nil, nil, fmt.Errorf("%s: the model's data was built in Go, so there is no recipe for reading files", path)
	}
	req = Request{Labels: r.Labels.Kind, Tokens: r.Vocab > 0, InputNames: listInputNames(r), Note: req.Note, Saved: req.Saved}
	c, err := readRawDataset(ctx, r, path, req, forEvaluation)
	if err != nil {
		return nil, nil, err
	}
	s, recipe := newStore(c), *r
	if !forEvaluation {
		if r.Labels.Shape == nil { // a mask ignores the positions of other labels, and drops no example
			recipe.Labels.Keep = nil
		}
		if recipe.Columns.Missing == "drop" {
			recipe.Columns.Missing = "median"
		}
	}
	if err := s.conformShapes(&recipe, c); err != nil {
		return nil, nil, err
	}
	e := &Examples{Labeled: true}
	if err := s.encodeLabels(&recipe, req); err != nil && forEvaluation {
		return nil, nil, err
	} else if err != nil {
		if e.Labeled, s.targets = false, r.Labels.Targets; s.parts[0].TargetCount() > 0 {
			e.LabelError = err
		}
		for k := range s.parts {
			s.parts[k].y, s.parts[k].Mask, s.parts[k].dropped = make([]float32, s.parts[k].Len*s.targets), nil, nil
		}
	} else {
		s.scaleTargets(r.Labels.Scaling)
	}
	if err := cmp.Or(s.fillNulls(r, c), s.prepareInputs(&recipe, c)); err != nil {
		return nil, nil, err
	}
	if err := s.checkUnknownCategories(r, c, req, !forEvaluation); err != nil && req.Saved == nil {
		return nil, nil, err
	}
	rows := slices.Collect(s.allRows)
	if e.Labeled && r.Labels.Scaling.Std != nil {
		e.Targets = func(i int) []float64 {
			p, index := s.resolveRow(rows[i])
			return p.Y[index*s.targets:][:s.targets]
		}
	}
	if err := s.rescale(r, c, rows, req.Saved != nil); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	e.Set, e.Name = s.newSet(rows, nil), func(i int) string { return s.nameExample(rows[i], i) }
	if r.Crop != nil {
		e.Set = newCropper(newCropSpec(r, r.Crop)).cropCenter(e.Set)
	}
	return e, s, nil
}

func readRawDataset(ctx context.Context, r *Recipe, path string, req Request, forEvaluation bool) (*reader.RawDataset, error) {
	name, err := reader.DetectFormat(path)
	if err != nil {
		return nil, err
	}
	o := readerOptions(r.Columns, req)
	o.Unlabeled, o.Shape, o.HasFixedColumns = !forEvaluation, r.Shape, r.Features != nil
	o.Fitted, o.Legacy, o.KeepExactArrays = true, r.IsLegacy(), r.Offsets != nil
	o.KeepExact, o.TargetsAsFeatures, o.ListedCategories = hasOffsets(r), true, map[string][]string{}
	o.ListedLabels, o.Filter = slices.Concat(r.Labels.Names, r.Labels.Keep), r.Filter
	setTextOptions(&o, r)
	for _, f := range r.Features {
		o.ListedCategories[f.Name] = f.Categories
		o.Features = append(o.Features, f.Name)
		if f.Categories != nil {
			o.Categorical = append(o.Categorical, f.Name)
		}
	}
	c, err := reader.Read(ctx, name, path, o)
	if err != nil {
		return nil, err
	}
	if hasOffsets(r) && c.Kind != reader.Table && !c.Scaled {
		return nil, fmt.Errorf("%s: the model was trained on a table whose columns need float64 precision; supply a table with those columns", path)
	}
	if c.CountExamples() == 0 {
		return nil, fmt.Errorf("%s: %w", path, errNoExamples)
	}
	return c, nil
}

func (s *store) nameExample(row, position int) string {
	switch p, i := s.resolveRow(row); {
	case p.Files != nil:
		return p.Files[i]
	case p.Lines != nil && s.parts[0].Origin == s.parts[len(s.parts)-1].Origin:
		return fmt.Sprint(p.Lines[i])
	}
	return fmt.Sprint(position + 1)
}
