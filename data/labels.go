package data

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/option"
)

func (l *loader) fitLabels() error {
	if l.recipe.PredictsTokens() {
		return nil
	}
	m, first := &l.recipe.Labels, l.parts[0]
	if m.Kind, m.Shape = l.req.Labels, l.findLabelShape(); m.Shape != nil {
		if err := l.conformMasks(*m); err != nil {
			return err
		}
	} else if m.Kind == ClassLabels && first.TargetCount() > 1 {
		m.OneHot = first.TargetCount()
		if l.raw.Classes = l.raw.LabelColumns; len(l.raw.LabelColumns) != m.OneHot {
			l.raw.Classes = dataset.IndexNames(m.OneHot)
		}
		if err := l.decodeOneHot(l.raw.Classes); err != nil {
			return err
		}
	}
	if m.Targets = first.TargetCount(); m.Kind == SurvivalLabels && m.Targets != 2 {
		return fmt.Errorf("%s: the loss needs a time and an event for each example, but the label's value count is %d; "+
			"give y the shape [n, 2], or set data.targets: [TIME, EVENT]", first.Origin, m.Targets)
	} else if l.IgnoreLabel != nil && first.Mask == nil {
		return newKeyError("ignore_label", "applies only to labels with a class for each position")
	} else if l.IgnoreLabel != nil && slices.ContainsFunc(l.raw.Classes, reader.IsColorName) {
		return newKeyError("ignore_label", "does not apply to color masks; list the colors to keep in data.classes, from %s", formatNames(l.raw.Classes))
	}
	if m.Kind == RealLabels || m.Targets != 1 && first.Mask == nil {
		switch {
		case m.Targets == 0:
			return fmt.Errorf("%s: there are no labels", first.Origin)
		case l.Classes != nil:
			return newKeyError("classes", "applies only to labels that are classes")
		case l.PositiveLabel != "":
			return newKeyError("positive_label", "applies only to labels that are classes")
		}
		return nil
	}
	found, err := l.findLabels()
	if err != nil {
		return err
	}
	if m.Shape == nil {
		if err := l.checkUnseenLabels(); err != nil {
			return err
		}
	}
	m.Names = found
	if l.Classes != nil {
		if err := l.checkListedClasses(found); err != nil {
			return newKeyError("classes", "%w", err)
		}
		m.Names, m.Keep = slices.Clone(l.Classes), l.Classes
	}
	switch {
	case l.Classes == nil && l.mustDeclareClasses():
		err = l.declareClasses(found)
	case l.PositiveLabel != "":
		err = l.makeBinary()
	case m.Kind == BinaryLabels:
		err = checkBinary(m, l.req)
	case l.Classes == nil && l.getModelClasses(found) != nil:
		m.Names = l.getModelClasses(found)
	case l.Classes == nil && !l.nextCharacter && !l.hasNamedClasses() && !l.hasGrayLevels():
		err = numberClasses(m, l.raw, l.req)
	}
	if err != nil || m.Kind == BinaryLabels {
		return err
	}
	if err := checkClasses(l.req, len(m.Names)); err != nil {
		return err
	}
	for class := len(m.Names); class < l.req.Classes; class++ { // the classes that the model has and the data lacks
		name := strconv.Itoa(class)
		if m.Names[class-1] != strconv.Itoa(class-1) {
			name = "(unused " + name + ")"
		}
		m.Names = append(m.Names, name)
	}
	return nil
}

func checkClasses(req Request, found int) error {
	if req.Classes > 0 && found > req.Classes {
		return option.Errorf("model.classes", "is %d, but the labels need %d", req.Classes, found)
	} else if req.Classes > reader.MaxClasses {
		return option.Errorf("model.classes", "is %d, over the limit of %d", req.Classes, reader.MaxClasses)
	}
	return nil
}

// findLabels returns the classes that the files declare, or else the labels that they hold, sorted.
func (l *loader) findLabels() ([]string, error) {
	if l.recipe.Labels.Shape != nil {
		return l.findMaskLabels()
	} else if l.nextCharacter {
		return slices.Clone(alphabetOf(&l.recipe)), nil
	}
	found := map[string]bool{}
	for _, p := range l.parts {
		p.labelsToText()
		for _, name := range p.Label.Names {
			if !slices.Contains(l.Classes, name) {
				name = dataset.CanonicalName(name)
			}
			found[name] = true
		}
		if len(found) > reader.MaxClasses {
			return nil, fmt.Errorf("%s: there are over %d different labels; to predict a value, use train.loss: mse", p.Origin, reader.MaxClasses)
		}
	}
	if l.hasNamedClasses() {
		return slices.Clone(l.raw.Classes), nil
	}
	return slices.SortedFunc(maps.Keys(found), compareNames), nil
}

// hasNamedClasses reports whether the files declare the classes, as something other than 0, 1, 2, ...
func (l *loader) hasNamedClasses() bool {
	return !slices.Equal(l.raw.Classes, dataset.IndexNames(len(l.raw.Classes)))
}

// labelsToText converts numeric labels to strings, so that all classes are handled alike.
func (p part) labelsToText() {
	if len(p.Y) != p.Len {
		return
	}
	codes := map[float64]int32{}
	p.Label.Codes = make([]int32, p.Len)
	for i, y := range p.Y {
		code, ok := codes[y]
		if !ok {
			code = int32(len(codes))
			codes[y], p.Label.Names = code, append(p.Label.Names, dataset.FormatNumber(y))
		}
		p.Label.Codes[i] = code
	}
	p.Y = nil
}

// numberClasses keeps the numbers of labels that are already class indices. Others stay in sorted order.
func numberClasses(m *LabelMap, c *reader.RawDataset, req Request) error {
	values := make([]float64, len(m.Names))
	for i, name := range m.Names {
		v, ok := dataset.ParseNumber(name)
		if !ok {
			return nil
		} else if v != math.Trunc(v) {
			return option.Errorf("train.loss", "needs classes, but one label is %s; to predict a value, use mse", name)
		}
		values[i] = v
	}
	minimum, maximum := slices.Min(values), slices.Max(values)
	indices := minimum == 0 || maximum < float64(req.Classes) || maximum < float64(len(c.Classes))
	gaps := c.Kind != reader.Table && maximum != float64(len(values)) // and not 1, 2, ..., K
	if minimum >= 0 && maximum < reader.MaxClasses && (indices || gaps || m.Shape != nil) && slices.IsSorted(values) {
		if m.Names = dataset.IndexNames(max(int(maximum)+1, len(c.Classes))); 2*len(values) < int(maximum) && req.Classes == 0 && c.Classes == nil {
			req.warnf("labels are taken as class numbers, so there are %d classes though only %d occur; list those in data.classes to renumber them", len(m.Names), len(values))
		}
	} else {
		req.warnf("the labels %s are numbered from 0, in that order", formatNames(m.Names))
	}
	return nil
}

func checkBinary(m *LabelMap, req Request) error {
	switch all := strings.Join(m.Names, " "); {
	case len(m.Names) > 2:
		return newKeyError("positive_label", "is needed: the loss is binary, but the labels are %s", formatNames(m.Names))
	case all == "0" || all == "1":
		m.Names = dataset.IndexNames(2)
	case len(m.Names) < 2:
		return fmt.Errorf("every example has the label %q; a binary loss needs two", all)
	case all != "0 1" && all != "-1 1":
		req.warnf("the model's output is positive for %q and negative for %q; data.positive_label changes that", m.Names[1], m.Names[0])
	}
	return nil
}

func (l *loader) makeBinary() error {
	m := &l.recipe.Labels
	class, err := newRecipeIndex(&l.recipe, m.Names).findClass(l.PositiveLabel)
	if err != nil {
		return newKeyError("positive_label", "%w", err)
	}
	if m.Positive = m.Names[class]; len(m.Names) == 2 {
		m.Names = []string{m.Names[1-class], m.Names[class]}
	} else {
		m.Names, m.Rest = []string{"not " + m.Names[class], m.Names[class]}, true
	}
	return nil
}

// encodeLabels encodes every label as float32, and drops the examples that the recipe excludes.
func (s *store) encodeLabels(r *Recipe, req Request) error {
	if r.PredictsTokens() { // the labels are in the texts
		return nil
	}
	m := r.Labels
	s.targets = m.Targets
	names, keep := newRecipeIndex(r, m.Names), newRecipeIndex(r, m.Keep)
	if m.OneHot > 0 {
		classes := r.Columns.Targets
		if len(classes) != m.OneHot {
			classes = dataset.IndexNames(m.OneHot)
		}
		if err := s.decodeOneHot(classes); err != nil {
			return err
		}
	}
	if m.Shape != nil {
		if err := s.conformMasks(m); err != nil {
			return err
		}
	}
	for k := range s.parts {
		p := &s.parts[k]
		if m.Shape != nil && p.Mask != nil {
			if err := p.encodeMask(r, s.declaredClasses, names, keep); err != nil {
				return err
			}
			continue
		} else if p.TargetCount() != m.Targets {
			return fmt.Errorf("%s: a label has %d values; expected %d", p.Origin, p.TargetCount(), m.Targets)
		}
		p.y = make([]float32, p.Len*m.Targets)
		if m.Names == nil {
			if err := p.copyValues(m); err != nil {
				return err
			}
			continue
		}
		p.labelsToText()
		classes, errs := make([]int, len(p.Label.Names)), make([]error, len(p.Label.Names))
		for code, name := range p.Label.Names {
			classes[code], errs[code] = classOf(r, name, names, keep)
		}
		for i := range p.y {
			code := p.Label.Code(i)
			if errs[code] != nil {
				return fmt.Errorf("%s: %w", p.Locate(i), errs[code])
			}
			if p.y[i] = float32(classes[code]); classes[code] < 0 {
				p.drop(i)
			}
		}
	}
	if m.Kind == BinaryLabels && m.Names == nil && !r.IsLegacy() {
		if err := s.checkNegativeTags(); err != nil {
			return err
		}
	}
	return s.handleMissing(r, req)
}

// classOf returns a label's class, or -1 if it is excluded.
func classOf(r *Recipe, label string, names, keep nameIndex) (int, error) {
	if r.Characters && r.IsLegacy() && len([]rune(label)) == 1 && !strings.Contains(leafAlphabet, label) {
		label = leafAlphabet[len(leafAlphabet)-1:] // as LEAF does
	}
	if _, kept := keep.find(label); r.Labels.Keep != nil && !kept {
		return -1, nil
	}
	if class, ok := names.find(label); ok || r.Labels.Rest {
		return class, nil
	}
	return names.findClass(label)
}

// copyValues copies regression or multi-label targets.
func (p *part) copyValues(m LabelMap) error {
	if p.Y == nil {
		return fmt.Errorf("%s: the label is %q, but the loss needs a number", p.Locate(0), p.Label.At(0))
	}
	for i, y := range p.Y {
		if p.y[i] = float32(y); m.Kind == SurvivalLabels && i%2 == 1 && y != 0 && y != 1 {
			return fmt.Errorf("%s: the event is %v; a survival label is a time, then 1 for an event or 0 for censoring", p.Locate(i/2), y)
		} else if m.Kind != BinaryLabels {
			continue
		}
		if p.y[i] = max(p.y[i], 0); y != 0 && y != 1 && y != -1 {
			return fmt.Errorf("%s: a multi-label target is %v; it must be 0 or 1", p.Locate(i/m.Targets), y)
		}
	}
	return nil
}

// checkListedClasses checks data.classes against the labels that occur. Under NoFit, a class need not occur.
func (l *loader) checkListedClasses(found []string) error {
	occurring, listed := newRecipeIndex(&l.recipe, found), newRecipeIndex(&l.recipe, l.Classes)
	for i, label := range l.Classes {
		if slices.Contains(l.Classes[:i], label) {
			return fmt.Errorf("lists %q twice", label)
		} else if _, err := occurring.findClass(label); err != nil && !l.req.NoFit {
			return err
		}
	}
	if len(l.Classes) < 2 {
		return fmt.Errorf("needs at least two of the labels %s", formatNames(found))
	}
	if unlisted := slices.DeleteFunc(slices.Clone(found), listed.contains); len(unlisted) > 0 {
		if l.recipe.Labels.Shape != nil {
			l.req.warnf("positions with the labels %s are ignored, since data.classes does not list them", formatNames(unlisted))
			return nil
		}
		l.req.warnf("examples with the labels %s are left out, since data.classes does not list them", formatNames(unlisted))
	}
	return nil
}

// mustDeclareClasses reports whether the classes would be inferred from clients' data, which NoFit forbids.
func (l *loader) mustDeclareClasses() bool {
	return l.isPrivate() && !l.nextCharacter && l.recipe.Labels.OneHot == 0 && (l.Source == nil || l.raw.Classes == nil)
}

// declareClasses takes the classes from data.positive_label, model.classes or a binary loss, without data.classes.
func (l *loader) declareClasses(found []string) error {
	m := &l.recipe.Labels
	switch {
	case l.PositiveLabel != "":
		m.Names, m.Rest, m.Positive = []string{"not " + l.PositiveLabel, l.PositiveLabel}, true, l.PositiveLabel
		if !newRecipeIndex(&l.recipe, found).contains(m.Positive) {
			l.req.warnf("no example has the label %q, which is data.positive_label", m.Positive)
		}
		return nil
	case m.Kind == BinaryLabels:
		m.Names = dataset.IndexNames(2)
	default:
		m.Names = dataset.IndexNames(min(l.req.Classes, reader.MaxClasses))
	}
	if len(slices.DeleteFunc(found, newNameIndex(m.Names).contains)) > 0 {
		return newKeyError("classes", "must list the labels, since this run forbids finding them in clients' data; for the labels 0 to K-1, model.classes: K does too")
	}
	return nil
}

// decodeOneHot replaces each one-hot label by the class of its 1.
func (s *store) decodeOneHot(classes []string) error {
	for _, p := range s.parts {
		if p.TargetCount() != len(classes) {
			continue
		}
		codes := make([]int32, p.Len)
		for i := range codes {
			y := p.Y[i*len(classes):][:len(classes)]
			class, isOneHot := findOneHot(y)
			if !isOneHot {
				return fmt.Errorf("%s: a label has %d values and is not one-hot, so it is not a class; use train.loss: bce for multi-label classification, or mse for regression", p.Locate(i), len(y))
			}
			codes[i] = int32(class)
		}
		p.Y, p.Label = nil, reader.StringColumn{Names: classes, Codes: codes}
	}
	return nil
}

// findOneHot returns the index of the 1 in y, and whether all other values are 0.
func findOneHot(y []float64) (int, bool) {
	i := slices.Index(y, 1)
	return i, i >= 0 && !slices.ContainsFunc(y[:i], isNonzero) && !slices.ContainsFunc(y[i+1:], isNonzero)
}

func isNonzero(v float64) bool { return v != 0 }
