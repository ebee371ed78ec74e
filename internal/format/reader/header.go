package reader

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

var defaultLabelColumns = []string{"label", "y", "target", "class"}

// startFile finds the columns in the header of the next file.
func (t *table) startFile(f splitFile, header []string) (err error) {
	t.file, t.header, t.block = f, header, nil
	if t.firstHeader == nil {
		t.firstHeader = header
		t.listedLabels = t.newListedSet(t.ListedLabels)
	}
	isNumber := func(cell string) bool {
		_, err := decimalSeparator('.').parseDigits(strings.TrimSpace(cell))
		return err == nil
	}
	err = t.findColumns(newHeaderIndex(header))
	switch {
	case err != nil && slices.ContainsFunc(header, isNumber):
		return fmt.Errorf("the header seems to be missing, since the first row holds numbers; add a row of column names (%w)", err)
	case err == nil && t.NoFit && !t.Fitted && t.Features == nil && !slices.Equal(header, t.firstHeader):
		return errors.New("the header differs from the first file's; list data.features, since this run forbids taking the columns from one client's file")
	}
	return err
}

func (t *table) findColumns(index headerIndex) (err error) {
	find := func(key string, names ...string) (indices []int) {
		for _, name := range names {
			j, findErr := index.find(name)
			if indices = append(indices, j); findErr != nil && err == nil {
				err = fmt.Errorf("%w (data.%s)", findErr, key)
			}
		}
		return indices
	}
	t.client, t.group = find("client", t.Client)[0], find("group", t.Group)[0]
	if err = cmp.Or(err, t.findLabels(index)); err != nil {
		return err
	}
	used := slices.Concat(t.labels, []int{t.client, t.group})
	if t.features == nil && !t.hasExternalInputs { // the first file determines the features for all files
		names := t.Features
		if names == nil {
			names = t.listOtherColumns(slices.Concat(used, find("exclude", t.Exclude...)))
		}
		categorical := find("categories", t.Categorical...)
		if t.TargetsAsFeatures && t.Features != nil {
			used = used[len(t.labels):]
		}
		for i, j := range find(t.getFeaturesKey(), names...) {
			if err == nil && (j < 0 || slices.Contains(used, j)) {
				err = errors.New("data.features has an empty name, or the label, client or group column, or a column twice; for an autoencoder under mse, list the columns in data.targets")
			}
			if used = append(used, j); err == nil {
				t.features = append(t.features, t.newFeature(t.chooseName(names[i], index.names[j]), slices.Contains(categorical, j)))
			}
		}
		if t.isText = t.Tokens && (len(t.features) == 1 || t.HasResponses); err == nil && t.features == nil {
			err = fmt.Errorf("no column remains for features among %s", index)
		}
	}
	t.inputs = nil
	for _, f := range t.features {
		t.inputs = append(t.inputs, find(t.getFeaturesKey(), f.name)...)
	}
	return err
}

// getFeaturesKey returns the key of the experiment that names the input columns.
func (o Options) getFeaturesKey() string { return cmp.Or(o.FeaturesKey, "features") }

func (t *table) findLabels(index headerIndex) error {
	if t.Labels == nil {
		t.Labels = slices.DeleteFunc(slices.Clone(defaultLabelColumns), func(name string) bool { return index.indices[name] == nil })
		if len(t.Labels) != 1 && !t.Unlabeled {
			return fmt.Errorf("data.label must say which column holds the label; the header row has %s", index)
		}
	}
	t.labels, t.LabelColumns = nil, nil
	for _, name := range t.Labels {
		j, err := index.find(name)
		if err == nil && j >= 0 {
			t.labels, t.LabelColumns = append(t.labels, j), append(t.LabelColumns, t.chooseName(name, index.names[j]))
		} else if !t.Unlabeled {
			return fmt.Errorf("%w (data.label)", cmp.Or(err, errors.New("a label column needs a name")))
		}
	}
	return nil
}

// chooseName returns the form of a column's name to record. Under NoFit, it must not depend on a client's file.
func (o Options) chooseName(listed, inHeader string) string {
	if o.NoFit {
		return strings.TrimSpace(listed)
	}
	return inHeader
}

// isFeature reports whether Features and Exclude allow a column as an input.
func (o Options) isFeature(column string) bool {
	return (o.Features == nil || containsColumn(o.Features, column)) && !containsColumn(o.Exclude, column)
}

func containsColumn(names []string, column string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return normalizeColumnName(name) == normalizeColumnName(column) })
}

// listOtherColumns returns the names of the columns whose indices are not in used. An unnamed column is a row index, or is
// empty.
func (t *table) listOtherColumns(used []int) (names []string) {
	for j, name := range t.header {
		if normalized := NormalizeName(name); slices.Contains(used, j) {
			continue
		} else if normalized != "" && !strings.HasPrefix(normalized, "unnamed: ") && !strings.HasPrefix(normalized, "__index_level_") {
			names = append(names, name)
		} else if slices.ContainsFunc(t.header[j:], func(s string) bool { return NormalizeName(s) != "" }) {
			t.Warnf("column %d has no name, so it is ignored", j+1)
		}
	}
	return names
}

// A headerIndex finds columns by name, in any letter case and with spaces for underscores.
type headerIndex struct {
	names   []string
	indices map[string][]int
}

func normalizeColumnName(name string) string {
	return NormalizeName(strings.ReplaceAll(name, "_", " "))
}

func newHeaderIndex(header []string) headerIndex {
	h := headerIndex{indices: map[string][]int{}}
	for j, name := range header {
		h.names, h.indices[normalizeColumnName(name)] = append(h.names, strings.TrimSpace(name)), append(h.indices[normalizeColumnName(name)], j)
	}
	return h
}

// find returns the index of the named column, or -1 for the empty name.
func (h headerIndex) find(name string) (int, error) {
	indices := h.indices[normalizeColumnName(name)]
	if exact := slices.DeleteFunc(slices.Clone(indices), func(j int) bool { return h.names[j] != strings.TrimSpace(name) }); len(exact) > 0 {
		indices = exact
	}
	switch {
	case name == "":
		return -1, nil
	case indices == nil:
		return -1, fmt.Errorf("no column is named %q; the header row has %s", name, h)
	case len(indices) > 1:
		return -1, fmt.Errorf("columns %d and %d are both named %q; rename one", indices[0]+1, indices[1]+1, name)
	}
	return indices[0], nil
}

func (h headerIndex) String() string {
	const maxNameCount = 20
	if len(h.names) > maxNameCount {
		return fmt.Sprintf("%.40q and %d more", h.names[:maxNameCount], len(h.names)-maxNameCount)
	}
	return fmt.Sprintf("%.40q", h.names)
}

// FindCategories returns the values listed for a column, whose name may differ in case and spacing, or nil.
func FindCategories(listed map[string][]string, column string) []string {
	values, ok := listed[column]
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if !ok && normalizeColumnName(name) == normalizeColumnName(column) {
			values, ok = listed[name], true
		}
	}
	if len(values) == 0 {
		return nil
	}
	return values
}
