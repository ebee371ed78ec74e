package data

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/starling/starling/internal/rng"
)

// splitFractions are the fractions of a client's data that are held out.
type splitFractions struct{ validation, test float64 }

func (f splitFractions) validate() error {
	if f.validation+f.test >= 1 {
		return newKeyError("validation_fraction", "and the test fraction of %v leave nothing to train on", f.test)
	}
	return nil
}

// computeSizes splits n examples at ⌊(1 − validation − test)·n⌋ and ⌊(1 − test)·n⌋, but always leaves one to train on.
func (f splitFractions) computeSizes(n int) [len(splits)]int {
	at := func(share float64) int { return max(min(n, 1), int(float64(share*float64(n))+1e-6)) }
	train, rest := at(1-f.validation-f.test), at(1-f.test)
	return [...]int{Train: train, Validation: rest - train, Test: n - rest}
}

// splitClients holds out validation and test data from each client's training data. A configured split
// replaces the client's own.
func (l *loader) splitClients(clients []clientRows, fractions splitFractions, key rng.Key) (err error) {
	if fractions == (splitFractions{}) && l.Stratify != nil {
		return newKeyError("stratify", "has no effect, as no data is held out; set test_fraction or validation_fraction")
	}
	assigned, merged, anyWindows := map[string]Split{}, false, false
	for k := range clients {
		m := &clients[k]
		if l.Pool || fractions.validation > 0 {
			m.mergeIntoTrain(Validation)
		}
		if l.Pool || l.TestFraction != nil {
			merged = merged || len(m.rows[Test]) > 0
			m.mergeIntoTrain(Test)
		}
		fractions := fractions
		if len(m.rows[Test]) > 0 { // its own test data stays, in place of the default test fraction
			fractions.test = 0
		}
		if fractions == (splitFractions{}) {
			continue
		}
		var parts [len(splits)][]int
		windows := false
		if l.Partition == nil { // a partition has checked the rows before assigning them
			if parts, windows, err = l.splitWindows(m.rows[Train], fractions); err != nil {
				return err
			}
		}
		switch {
		case windows:
			anyWindows = true
		case l.Group != "" && l.isolatesClients():
			parts = l.splitByGroupName(m.rows[Train], fractions, key)
		default:
			parts = l.splitRandomly(m.rows[Train], fractions, assigned, key.Derive(m.id).Stream("split"))
		}
		m.rows = [...][]int{parts[Train], append(m.rows[Validation], parts[Validation]...), append(m.rows[Test], parts[Test]...)}
	}
	if merged && !l.Pool {
		l.req.warnf("data.test_fraction is set, so each client's own train and test data are merged and split again")
	}
	if anyWindows {
		l.req.warnf(windowsWarning)
	}
	return nil
}

// splitByGroupName draws each group's split from its name alone. So a group that spans clients is in the same split in
// all, and no client decides it for another.
func (l *loader) splitByGroupName(rows []int, fractions splitFractions, key rng.Key) (parts [len(splits)][]int) {
	groupsOfRows := l.groupRows(rows)
	for _, representative := range groupsOfRows.representatives {
		split := Train
		if x := key.Stream("group " + l.groupName(representative)).Float64(); x < fractions.test {
			split = Test
		} else if x < fractions.test+fractions.validation {
			split = Validation
		}
		parts[split] = append(parts[split], groupsOfRows.rows[representative]...)
	}
	return parts
}

// splitRandomly keeps the order of rows within each split. assigned records the split of each group, so that one
// which spans clients is in the same split in all.
func (l *loader) splitRandomly(rows []int, fractions splitFractions, assigned map[string]Split, r *rand.Rand) (parts [len(splits)][]int) {
	groupsOfRows := l.groupRows(rows)
	var free []int // indices of representatives
	split := make([]Split, len(groupsOfRows.representatives))
	for i, row := range groupsOfRows.representatives {
		var decided bool
		if split[i], decided = assigned[l.groupName(row)]; !decided {
			free = append(free, i)
		}
	}
	shuffle(free, r)
	if *l.Stratify {
		free = bucketSort(free, func(i int) int { return l.classOfRow(groupsOfRows.representatives[i]) })
	}
	sizes := fractions.computeSizes(len(free))
	for _, s := range []Split{Test, Validation} {
		free = sampleSystematically(free, sizes[s], r, func(i int) { split[i] = s })
	}
	for i, row := range groupsOfRows.representatives {
		if parts[split[i]] = append(parts[split[i]], row); l.Group != "" {
			assigned[l.groupName(row)] = split[i]
		}
	}
	for s := range parts {
		parts[s] = groupsOfRows.listRows(parts[s])
	}
	return parts
}

// bucketSort sorts items stably by a key that has few values, in linear time.
func bucketSort(items []int, key func(int) int) []int {
	buckets := map[int][]int{}
	for _, item := range items {
		k := key(item)
		buckets[k] = append(buckets[k], item)
	}
	items = items[:0]
	for _, k := range slices.Sorted(maps.Keys(buckets)) {
		items = append(items, buckets[k]...)
	}
	return items
}

// sampleSystematically takes n items, evenly spaced from a random start, and returns the rest. From items that are sorted
// by class it takes each class in its proportion, to within one.
func sampleSystematically(items []int, n int, r *rand.Rand, take func(item int)) (rest []int) {
	if n == 0 {
		return items
	}
	due := r.IntN(len(items))
	for _, item := range items {
		if due += n; due < len(items) {
			rest = append(rest, item)
		} else {
			due -= len(items)
			take(item)
		}
	}
	return rest
}

// rowGroups are the groups of rows that must stay together. Each is represented by the row with its highest
// class, so that a patient with any positive row counts as positive.
type rowGroups struct {
	representatives []int
	rows            map[int][]int // by representative; nil if every row is its own group
}

func (l *loader) groupName(row int) string {
	if p, i := l.resolveRow(row); p.ExampleGroup.Names != nil {
		return p.ExampleGroup.At(i)
	}
	return ""
}

func (l *loader) groupRows(rows []int) rowGroups {
	if l.Group == "" {
		return rowGroups{representatives: rows}
	}
	var names []string
	groups := map[string][]int{}
	for _, row := range rows {
		name := l.groupName(row)
		if groups[name] = append(groups[name], row); len(groups[name]) == 1 {
			names = append(names, name)
		}
	}
	u := rowGroups{rows: map[int][]int{}}
	for _, name := range names {
		representative := slices.MaxFunc(groups[name], func(a, b int) int { return cmp.Compare(l.classOfRow(a), l.classOfRow(b)) })
		u.representatives, u.rows[representative] = append(u.representatives, representative), groups[name]
	}
	return u
}

// listRows returns all the rows of the groups with these representatives.
func (u rowGroups) listRows(representatives []int) []int {
	if u.rows == nil {
		return representatives
	}
	var rows []int
	for _, representative := range representatives {
		rows = append(rows, u.rows[representative]...)
	}
	return rows
}

const windowsWarning = "examples are overlapping windows, so they are split by position, with a window left out between them"

// splitWindows splits rows by position if they are overlapping windows, so that no value is in two splits. It reports
// whether they are.
func (l *loader) splitWindows(rows []int, fractions splitFractions) (parts [len(splits)][]int, windows bool, err error) {
	switch {
	case l.Group != "" || fractions == (splitFractions{}):
		return parts, false, nil
	case !l.isolatesClients() && l.advancesByToken(rows): // which sees the padding that other clients' lengths cause
		return l.splitTokenWindows(rows, fractions), true, nil
	case l.recipe.IsLegacy():
		return parts, false, nil
	}
	gap, shuffled := l.findOverlap(rows)
	if shuffled {
		p, i := l.resolveRow(rows[0])
		return parts, false, newKeyError("test_fraction", "%s: the examples are overlapping windows that are not in order at a constant stride, so any split would test on "+
			"training data; sort them by series and position, name the series with data.group, or give separate test data", p.Locate(i))
	}
	if gap == 0 {
		return parts, false, nil
	}
	return l.splitWithGaps(rows, fractions, gap), true, nil
}

// splitWithGaps gives the start of each stratum to training and its end to testing. Examples of different splits are
// more than gap rows apart.
func (l *loader) splitWithGaps(rows []int, fractions splitFractions, gap int) (parts [len(splits)][]int) {
	const unused Split = -1
	assigned := slices.Repeat([]Split{unused}, len(rows))
	gapCount := int(math.Ceil(fractions.validation) + math.Ceil(fractions.test)) // one before each held-out split
	for _, stratum := range l.listStrata(rows, gap) {
		sizes := [len(splits)]int{Train: len(stratum)}
		if n := len(stratum) - gapCount*gap; n > 1 {
			sizes = fractions.computeSizes(n)
		}
		for _, s := range splits {
			if s != Train && sizes[s] > 0 {
				stratum = stratum[gap:]
			}
			for _, i := range stratum[:sizes[s]] {
				assigned[i] = s
			}
			stratum = stratum[sizes[s]:]
		}
	}
	for i, split := range assigned {
		// Where two strata meet, the windows of the earlier split are dropped.
		if split != unused && slices.Max(assigned[max(i-gap, 0):min(i+gap+1, len(assigned))]) == split {
			parts[split] = append(parts[split], rows[i])
		}
	}
	if len(parts[Train]) == 0 {
		return [len(splits)][]int{Train: rows}
	}
	return parts
}

// listStrata returns the indices of rows by class, if a class lasts for many windows, as an activity does in a
// recording. Otherwise all rows are one stratum.
func (l *loader) listStrata(rows []int, gap int) [][]int {
	classes, strata := make([]int, len(rows)), map[int][]int{}
	for i, row := range rows {
		classes[i] = l.classOfRow(row)
		strata[classes[i]] = append(strata[classes[i]], i)
	}
	if !*l.Stratify || 4*(gap+1)*countChanges(classes) > len(rows) {
		return [][]int{listIndices(len(rows))}
	}
	return slices.Collect(maps.Values(strata))
}

// splitTokenWindows gives the first rows to training, and takes the gaps from the later splits.
func (l *loader) splitTokenWindows(rows []int, fractions splitFractions) (parts [len(splits)][]int) {
	gap := len(l.readTokens(rows[0]))
	for s, n := range fractions.computeSizes(len(rows)) {
		if parts[s], rows = rows[:n:n], rows[n:]; s > 0 {
			parts[s] = parts[s][min(gap, n):]
		}
	}
	return parts
}

// advancesByToken reports whether the first rows are mostly windows of one text that advance by a token. Stored runs
// have such windows split by splitTokenWindows, and all others at random.
func (l *loader) advancesByToken(rows []int) bool {
	if !l.req.Tokens {
		return false
	}
	pairs, overlaps := min(len(rows)-1, 64), 0
	for i := range pairs {
		a, b := l.readTokens(rows[i]), l.readTokens(rows[i+1])
		if len(a) > 3 && len(a) == len(b) && slices.Equal(a[1:], b[:len(b)-1]) && !slices.Equal(a, b) {
			overlaps++
		}
	}
	return overlaps > 0 && 2*overlaps > pairs
}
