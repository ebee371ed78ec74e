package data

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// Published test sets often hide their labels behind a placeholder, on which metrics are meaningless.

// significance is the probability below which a pattern of labels is not attributed to chance.
const significance = 1e-3

const placeholderAdvice = "supply the real labels, or leave the file out (data.splits) and pass it to starling predict"

// checkUnseenLabels rejects a label of a validation or test set that no training example has, if it is a negative
// number, or too frequent for its absence to be chance.
func (l *loader) checkUnseenLabels() error {
	if l.Classes != nil || l.Source != nil || l.nextCharacter {
		return nil
	}
	var totals [reader.Central + 1]float64
	var counts [reader.Central + 1]map[string]float64
	firstExample := map[string]string{}
	for _, p := range l.parts {
		if p.Label.Names == nil {
			continue
		} else if counts[p.Role] == nil {
			counts[p.Role] = map[string]float64{}
		}
		byCode := make([]float64, len(p.Label.Names))
		for i := range p.Len {
			code := p.Label.Code(i)
			if byCode[code]++; byCode[code] == 1 && p.Role != reader.Train {
				label := dataset.CanonicalName(p.Label.Names[code])
				firstExample[label] = cmp.Or(firstExample[label], p.Locate(i))
			}
		}
		for code, count := range byCode {
			counts[p.Role][dataset.CanonicalName(p.Label.Names[code])] += count
		}
		totals[p.Role] += float64(p.Len)
	}
	const minShare = 0.1
	for role := reader.Validation; role <= reader.Central && totals[reader.Train] > 0; role++ {
		for _, label := range slices.Sorted(maps.Keys(counts[role])) {
			count, total := counts[role][label], totals[role]
			value, _ := dataset.ParseNumber(label)
			frequent := count >= minShare*total && math.Pow(total/(total+totals[reader.Train]), count) < significance
			if count > 0 && counts[reader.Train][label] == 0 && (value < 0 || frequent) {
				return fmt.Errorf("%s: the label %s is in no training example, so it looks like a placeholder; %s; "+
					"if it is a real class, list the classes in data.classes", firstExample[label], formatNames([]string{label}), placeholderAdvice)
			}
		}
	}
	return nil
}

// checkConstantLabels rejects a validation or test set in evaluated whose labels are all equal, where the training labels
// vary too much for that to be chance. With role Central, all of evaluated is one set.
func (l *loader) checkConstantLabels(evaluated *store, role reader.Role) error {
	if l.Source != nil && role != reader.Central || l.req.Saved != nil || l.recipe.Labels.Shape != nil || l.recipe.PredictsTokens() {
		return nil
	}
	var label []float32
	var origin string
	var count, matchCount, trainingCount float64
	for row := range evaluated.allRows {
		p, i := evaluated.resolveRow(row)
		if p.Role != role && role != reader.Central {
			continue
		}
		y := p.y[i*l.targets:][:l.targets]
		if count++; label == nil {
			label, origin = y, p.Origin
		} else if !slices.Equal(y, label) {
			return nil
		}
	}
	const minCount = 5
	if count < minCount {
		return nil
	}
	for row := range l.allRows {
		if p, i := l.resolveRow(row); p.Role == reader.Train {
			if trainingCount++; slices.Equal(p.y[i*l.targets:][:l.targets], label) {
				matchCount++
			}
		}
	}
	isListedNewClass := l.Classes != nil && !l.req.NoFit && matchCount == 0
	if trainingCount == 0 || isListedNewClass || math.Pow((matchCount+1)/(trainingCount+1), count) > significance {
		return nil
	}
	return fmt.Errorf("%s: all %.0f examples of this set have the label %s, unlike the training data, so it looks like a placeholder; %s",
		origin, count, evaluated.formatFirstLabel(origin), placeholderAdvice)
}

// formatFirstLabel formats the first raw label of a file.
func (s *store) formatFirstLabel(origin string) string {
	p := s.parts[slices.IndexFunc(s.parts, func(p part) bool { return p.Origin == origin })]
	if p.Label.Names != nil {
		return formatNames([]string{p.Label.At(0)})
	}
	var values []string
	for _, y := range p.Y[:s.targets] {
		values = append(values, dataset.FormatNumber(y))
	}
	return formatNames(values)
}

// checkNegativeTags rejects multi-label targets that hold both 0 and -1, where -1 is a third value such as "uncertain".
func (s *store) checkNegativeTags() error {
	if !slices.ContainsFunc(s.parts, func(p part) bool { return slices.Contains(p.Y, 0) }) {
		return nil
	}
	for _, p := range s.parts {
		if i := slices.Index(p.Y, -1); i >= 0 {
			return fmt.Errorf("%s: a multi-label target is -1, a third value beside 0 and 1; the targets (data.targets) must be all 0/1 or all -1/1, so replace it or remove its rows", p.Locate(i/s.targets))
		}
	}
	return nil
}
