package data

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// readInputs returns the row numbers in one split of all clients, for data made by createNumberedTable.
func readInputs(d *Dataset, s Split) (rows []float32) {
	for i := range d.Clients.Len() {
		rows = append(rows, readAll(d.Clients.Client(i).Split(s), d.Schema).X...)
	}
	return rows
}

func TestTestDataRules(t *testing.T) {
	official := files{"train.csv": createNumberedTable(0, 80, 2), "test.csv": createNumberedTable(80, 120, 2)}.write(t)
	own := files{"train/a.csv": createNumberedTable(0, 40, 2), "train/b.csv": createNumberedTable(40, 80, 2), "test/a.csv": createNumberedTable(80, 120, 2)}.write(t)
	none := files{"all.csv": createNumberedTable(0, 120, 2)}.write(t)
	const four = "partition: {clients: 4}, "
	for _, c := range []struct {
		dir, section string
		expected     [4]int // train, validation, test, central
	}{
		{official, four, [4]int{80, 0, 40, 40}},
		{official, four + "test_fraction: 0.25", [4]int{60, 0, 20, 40}},
		{official, four + "test_fraction: 0", [4]int{80, 0, 0, 40}},
		{official, four + "validation_fraction: 0.1", [4]int{72, 8, 40, 40}},
		{official, four + "pool: true", [4]int{96, 0, 24, 0}},
		{own, "", [4]int{80, 0, 40, 0}},
		{own, "test_fraction: 0.1, validation_fraction: 0.1", [4]int{96, 12, 12, 0}},
		{own, four, [4]int{80, 0, 40, 40}},
		{none, four, [4]int{96, 0, 24, 0}},
	} {
		d := load(t, c.dir, "path: ., scale: none, "+c.section, Request{})
		train, validation, test := readInputs(d, Train), readInputs(d, Validation), readInputs(d, Test)
		got := [4]int{len(train), len(validation), len(test)}
		if d.Central != nil {
			got[3] = d.Central.Len()
			if slices.Max(train) >= 80 {
				t.Errorf("%s: the central set is trained on", c.section)
			}
		}
		assertEqual(t, c.section, got, c.expected)
		all := slices.Concat(train, validation, test)
		assertEqual(t, "distinct examples", len(slices.Compact(slices.Sorted(slices.Values(all)))), len(all))
	}
}

func TestOfficialTestSetFollowsTrainingLabels(t *testing.T) {
	dir := files{"train.csv": createNumberedTable(0, 120, 4), "test.csv": createNumberedTable(120, 160, 4)}.write(t)
	var warnings []string
	d := load(t, dir, "path: ., partition: {scheme: labels, labels: [[0, 1], [1, 2]]}", Request{Note: func(s string) { warnings = append(warnings, s) }})
	assertEqual(t, "train", countLabels(d.Clients.Client(0).Train, d.Schema), []int{30, 15, 0, 0})
	assertEqual(t, "test", countLabels(d.Clients.Client(0).Test, d.Schema), []int{10, 5, 0, 0})
	assertEqual(t, "warnings", warnings, []string{
		"the partition leaves 30 of 120 examples with no client",
		"10 of 40 test examples go to no client, since none trains on their class",
	})
}

func TestSplitsAreStratified(t *testing.T) {
	dir := files{"t.csv": "x,y\n" + strings.Repeat("1,0\n", 90) + strings.Repeat("1,1\n", 10)}.write(t)
	varied := false
	for seed := range uint64(10) {
		d := load(t, dir, oneClient+"path: ., validation_fraction: 0.1", Request{Seed: seed})
		assertEqual(t, "test", countLabels(d.Clients.Client(0).Test, d.Schema), []int{18, 2})
		assertEqual(t, "validation", countLabels(d.Clients.Client(0).Validation, d.Schema), []int{9, 1})
		d = load(t, dir, oneClient+"path: ., stratify: false", Request{Seed: seed})
		varied = varied || countLabels(d.Clients.Client(0).Test, d.Schema)[1] != 2
	}
	assertEqual(t, "varies without stratify", varied, true)
}

func TestGroupsStayInOneSplit(t *testing.T) {
	table := []byte("site,patient,x,y\n")
	for i := range 200 {
		table = fmt.Appendf(table, "s%d,p%d,%[2]d,%d\n", i%3, i%40, i%2) // each patient visits several sites
	}
	dir := files{"t.csv": string(table)}.write(t)
	for _, section := range []string{"client: site", "exclude: [site], partition: {scheme: dirichlet, clients: 3}"} {
		d := load(t, dir, "path: ., scale: none, group: patient, "+section, Request{})
		train, test := readInputs(d, Train), readInputs(d, Test)
		if len(test) < 40 || len(train)+len(test) != 200 || slices.ContainsFunc(test, func(p float32) bool { return slices.Contains(train, p) }) {
			t.Errorf("%s: patients in train %v and in test %v", section, train, test)
		}
	}
}

func TestWindowsAreSplitByPosition(t *testing.T) {
	var x, y []any
	for i := range 50 {
		x, y = append(x, []int{i, i + 1, i + 2, i + 3}), append(y, i+4)
	}
	xText, _ := json.Marshal(x)
	yText, _ := json.Marshal(y)
	dir := files{"a.json": formatLEAF(string(xText), string(yText))}.write(t)
	d := load(t, dir, "path: .", tokens)
	assertEqual(t, "last token trained on, a label", slices.Max(readAll(d.Clients.Client(0).Train, d.Schema).Y), 43)
	assertEqual(t, "first token tested on", slices.Min(readInputs(d, Test)), 44)
	d = load(t, dir, "path: ., partition: {clients: 2}", tokens)
	assertEqual(t, "last input trained on, with a partition", slices.Max(readInputs(d, Train)), 42)
	assertEqual(t, "first token tested on, with a partition", slices.Min(readInputs(d, Test)), 44)
}

func TestSeeds(t *testing.T) {
	dir := files{"t.csv": createNumberedTable(0, 100, 5)}.write(t)
	fingerprint := func(section string, seed uint64) string {
		return Fingerprint(load(t, dir, "path: ., partition: {scheme: dirichlet, clients: 4}, "+section, Request{Seed: seed}))
	}
	assertEqual(t, "data.seed replaces the run's", fingerprint("seed: 1", 2), fingerprint("", 1))
	assertEqual(t, "another seed gives the same split", fingerprint("", 2) == fingerprint("", 1), false)
}

func TestOptionsWithoutEffectAreRejected(t *testing.T) {
	dir := files{"t.csv": createNumberedTable(0, 9, 2), "train/a.json": formatLEAF("[[1]]", "[0]"), "test/a.json": formatLEAF("[[1]]", "[0]")}.write(t)
	const table, own = "path: t.csv, ", "path: ., format: leaf, "
	for section, key := range map[string]string{
		"":                             "data.path",
		"name: synthetic, format: csv": "data.format",
		"name: synthetic, label: y":    "data.label",
		"name: synthetic, validation_fraction: 0.9":  "data.validation_fraction",
		"name: mnist, variant: digits":               "data.variant",
		table:                                        "data.partition",
		table + "partition: {}":                      "data.partition.clients",
		table + "partition: {clients: 10}":           "data.partition.clients",
		table + oneClient + "pool: true":             "data.pool",
		table + oneClient + "client: x":              "data.partition",
		table + oneClient + "scale: channel":         "data.scale",
		table + oneClient + "flip: true":             "data.flip",
		table + oneClient + "max_length: 3":          "data.max_length",
		own + "client: site":                         "data.client",
		own + "folders: class":                       "data.folders",
		own + "stratify: true":                       "data.stratify",
		own + "mean: [1]":                            "data.std",
		own + "mean: [1, 1], std: [1, 1]":            "data.mean",
		own + "shape: [1,1,1], crop: [2, 2]":         "data.crop",
		own + "pool: true, validation_fraction: 0.8": "data.validation_fraction",
	} {
		_, err := tryLoad(t, dir, section, Request{})
		assertErrorContains(t, err, key+":")
	}
}

func TestWrittenSplitReadsBack(t *testing.T) {
	for name, c := range map[string]struct {
		files   files
		section string
		req     Request
	}{
		"ids like paths": {files{"t.csv": "who,x,y\n../up,1,b\n../up,2,a\n10,3,b\n9,5,a\n"}, "client: who, positive_label: a", binary},
		"central":        {files{"train.csv": createNumberedTable(0, 40, 3), "test.csv": createNumberedTable(40, 50, 3)}, "partition: {clients: 12}, validation_fraction: 0.3", Request{}},
		"characters":     {files{"a.json": `{"hierarchies": ["Lear"], ` + formatLEAF(`["abc", "d", "e"]`, `["x", "y", " "]`)[1:]}, "", tokens},
		"values":         {files{"a.json": formatLEAF("[[[0, 200]]]", "[[0.5, 1]]")}, unsplit + "scale: none", values},
	} {
		d, out := load(t, c.files.write(t), "path: ., "+c.section, c.req), filepath.Join(t.TempDir(), "new", "split")
		requireNoError(t, WriteNPZ(t.Context(), d, out))
		back := load(t, out, "path: .", c.req)
		assertEqual(t, name, formatDataset(back), formatDataset(d))
		assertEqual(t, name, Fingerprint(back), Fingerprint(d))
		e, err := d.Recipe.Read(t.Context(), filepath.Join(out, "train", "0.npz"))
		requireNoError(t, err)
		assertEqual(t, name+", under the recipe", readAll(e, d.Schema).X, readAll(d.Clients.Client(0).Train, d.Schema).X)
		assertErrorContains(t, WriteNPZ(t.Context(), d, out), "already exists")
	}
}

func TestDescribe(t *testing.T) {
	dir := files{"train.csv": "who,x,y\na,1,0\na,2,1\na,3,1\nb,-4,0\n", "test.csv": "who,x,y\nb,9,0\nb,2,1\nc,3,0\n"}.write(t)
	assertEqual(t, "description", Describe(load(t, dir, "path: ., client: who, scale: none", Request{})), Description{
		Clients: 3, Examples: Sizes{Train: 4, Test: 3}, Median: 1, Largest: 3, Min: -4, Max: 9,
		NoTrain: Finding[string]{1, []string{"c"}}, NoTest: Finding[string]{1, []string{"a"}},
		Leaks:   Finding[Leak]{1, []Leak{{Client: "b", Example: 2, TrainedBy: "a"}}},
		Details: []ClientOverview{{"a", Sizes{3, 0, 0}, []int{1, 2}}, {"b", Sizes{1, 0, 2}, []int{1, 0}}, {"c", Sizes{0, 0, 1}, []int{0, 0}}},
	})
	huge := Describe(load(t, ".", "name: synthetic, clients: 20000", Request{}))
	assertEqual(t, "sampled", [2]any{huge.Sampled, len(huge.Details)}, [2]any{true, 500})
}

func TestCompleteFillsInTheDefaultsThatApply(t *testing.T) {
	dir := files{
		"t.csv": "site,x,Y\na,1,0\na,2,1\n", "words.csv": "site,x,y\na,so good,0\na,so bad,1\n",
		"leaf/train/a.json": formatLEAF("[[1]]", "[0]"), "leaf/test/a.json": formatLEAF("[[2]]", "[1]"),
		"pictures/a/cat/1.png": encodeGrayPNG(1, 2), "pictures/b/cat/1.png": encodeGrayPNG(3, 4),
	}.write(t)
	const fractions = ", test_fraction: 0.2, stratify: true"
	for _, tt := range []struct {
		section, added string
		req            Request
	}{
		{"name: synthetic, clients: 2", ", test_fraction: 0.2", Request{}},
		{"path: t.csv, client: site", ", format: csv, label: Y, missing: median, scale: feature" + fractions, Request{}},
		{"path: t.csv, client: site, mean: [1], std: [2], test_fraction: 0", ", format: csv, label: Y, missing: median", Request{}},
		{"path: words.csv, client: site", ", format: csv, label: y, vocabulary: 10000" + fractions, tokens},
		{"path: leaf", ", format: leaf", Request{}},
		{"path: pictures", ", format: images, folders: client/class, scale: unit" + fractions, Request{}},
	} {
		given, err := decodeConfig(t, dir, tt.section)
		requireNoError(t, err)
		expected, err := decodeConfig(t, dir, tt.section+tt.added)
		requireNoError(t, err)
		assertEqual(t, tt.section, given.Complete(load(t, dir, tt.section, tt.req)), expected)
	}
}
