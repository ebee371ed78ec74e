package data

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestPositiveClass(t *testing.T) {
	for _, c := range []struct{ labels, section, expected string }{
		{"0 1", "", "1"}, {"-1 +1", "", "1"}, {"YES no", "", "YES"}, {"True False", "", "True"},
		{"yes no", "classes: ['yes', 'no']", "yes"}, {"0 1", "classes: [1, 0]", "1"},
		{"fraud legit", "positive_label: fraud", "fraud"}, {"0 1", "positive_label: 0", "0"},
		{"fraud legit", "", ""}, {"1 2", "", ""},
	} {
		d := load(t, files{"t.csv": "x,y\n0," + strings.ReplaceAll(c.labels, " ", "\n0,")}.write(t), oneClient+"path: ., "+c.section, Request{})
		positive := ""
		if class, ok := d.PositiveClass(); ok {
			positive = d.Label(class)
		}
		assertEqual(t, c.labels+" "+c.section, positive, c.expected)
	}
}

func TestPlaceholderLabels(t *testing.T) {
	train := createNumberedTable(0, 100, 2)
	constant := func(label string) string {
		return formatTable("x,label", 30, func(i int) string { return fmt.Sprint(i, ",", label) })
	}
	for _, c := range []struct {
		test, section string
		req           Request
		expected      string
	}{
		{test: createNumberedTable(0, 30, 2) + "1,-1\n", expected: "test.csv:32: the label -1 is in no training example"},
		{test: constant("-1"), req: binary, expected: "the label -1 is in no training example"},
		{test: constant("unknown"), expected: `the label "unknown" is in no training example`},
		{test: constant("0"), expected: "have the label 0"},
		{test: constant("0"), section: "path: ., classes: [0, 1]", expected: "have the label 0"},
		{test: constant("-999"), req: values, expected: "have the label -999"},
		{test: constant("-1"), section: "path: train.csv, central: test.csv, positive_label: 1", expected: `the label "-1" is not one of`},
		{test: constant("?"), expected: `has no label, but "?"`},
	} {
		if c.section == "" {
			c.section = "path: ."
		}
		_, err := tryLoad(t, files{"train.csv": train, "test.csv": c.test}.write(t), oneClient+c.section, c.req)
		assertErrorContains(t, err, c.expected)
	}
	d := load(t, files{"train.csv": train + "1,-1\n", "test.csv": createNumberedTable(0, 30, 2) + "1,-1\n2,7\n"}.write(t), oneClient+"path: .", Request{})
	assertEqual(t, "labels", d.Labels, []string{"-1", "0", "1", "7"})
}

func TestConstantTestLabelsOfImbalancedData(t *testing.T) {
	train := formatTable("x,label", 1000, func(i int) string { return fmt.Sprint(i%7, ",", i/950) })
	for rowCount, rejected := range map[int]bool{150: true, 100: false} { // 0.95^150 is 5e-4, and 0.95^100 is 6e-3
		_, err := tryLoad(t, files{"train.csv": train, "test.csv": "x,label\n" + strings.Repeat("1,0\n", rowCount)}.write(t), oneClient+"path: .", Request{})
		assertEqual(t, fmt.Sprint(rowCount, " rows: ", err), err != nil, rejected)
	}
}

func TestListedClassMayOccurOnlyInTestData(t *testing.T) {
	dir := files{"train.csv": createNumberedTable(0, 100, 2), "test.csv": "x,label\n" + strings.Repeat("1,2\n", 30)}.write(t)
	d := load(t, dir, oneClient+"path: ., classes: [0, 1, 2]", Request{})
	assertEqual(t, "central labels", countLabels(d.Central, d.Schema), []int{0, 0, 30})
}

func TestThirdValueInMultiLabelTargets(t *testing.T) {
	const section = oneClient + unsplit + "path: ., targets: [a, b], scale: none"
	_, err := tryLoad(t, files{"t.csv": "x,a,b\n1,0,1\n2,1,-1\n"}.write(t), section, binary)
	assertErrorContains(t, err, "t.csv:3: a multi-label target is -1")
	assertEqual(t, "±1", formatDataset(load(t, files{"t.csv": "x,a,b\n1,-1,1\n"}.write(t), section, binary)), "0 train: 1>0 1")
}

func TestOneHotLabels(t *testing.T) {
	d := load(t, files{"a.json": formatLEAF("[[1], [2]]", "[[0, 1, 0], [1, 0, 0]]")}.write(t), unsplit+"path: .", Request{})
	assertEqual(t, "arrays", []any{formatDataset(d), d.Classes}, []any{"a train: 1>1, 2>0", 3})
	directory := files{"t.csv": "x,dog,cat\n1,0,1\n2,1,0\n"}.write(t)
	d = load(t, directory, oneClient+unsplit+"path: ., targets: [dog, cat], scale: none", Request{})
	assertTrainingExamples(t, "table", d, "1>1, 2>0")
	assertEqual(t, "labels", d.Labels, []string{"dog", "cat"})
	examples, err := d.Recipe.Read(t.Context(), directory)
	requireNoError(t, err)
	assertEqual(t, "new file", formatSet(examples, d.Schema), "1>1, 2>0")
	_, err = tryLoad(t, files{"a.json": formatLEAF("[[1]]", "[[1, 1, 0]]")}.write(t), "path: .", Request{})
	assertErrorContains(t, err, "is not one-hot")
}

func TestStandardizedTargets(t *testing.T) {
	directory := files{"train.csv": "x,y\n1,160\n3,180\n", "test.csv": "x,y\n2,195\n"}.write(t)
	d := load(t, directory, oneClient+"path: .", values)
	assertEqual(t, "scaling", d.TargetScaling, TargetScaling{Mean: []float64{170}, Std: []float64{10}})
	assertEqual(t, "examples", formatDataset(d), "0 train: -1>-1, 1>1\n0 test: 0>2.5\ncentral: 0>2.5")
	outputs := []float32{2.5}
	d.TargetScaling.Restore(outputs)
	assertEqual(t, "restored", outputs, []float32{195})

	examples, err := d.Recipe.Read(t.Context(), filepath.Join(directory, "test.csv"))
	requireNoError(t, err)
	assertEqual(t, "new file", []any{formatSet(examples, d.Schema), examples.Targets(0)}, []any{"0>2.5", []float64{195}})
	assertEqual(t, "scale: none", formatSet(load(t, directory, oneClient+"path: ., scale: none", values).Central, d.Schema), "2>195")

	output := t.TempDir()
	requireNoError(t, WriteNPZ(t.Context(), d, output))
	assertEqual(t, "written", Fingerprint(load(t, output, "path: .", values)), Fingerprint(d))
}

func TestTargetsAsFeatures(t *testing.T) {
	directory := files{"t.csv": "a,b\n1,2\n3,4\n"}.write(t)
	d := load(t, directory, oneClient+unsplit+"path: ., features: [a, b], targets: [a, b], scale: none", values)
	assertEqual(t, "examples", formatDataset(d), "0 train: 1 2>1 2, 3 4>3 4")
	_, err := tryLoad(t, directory, oneClient+"path: ., features: [a, b], label: b", values)
	assertErrorContains(t, err, "data.targets")
}

func TestRecipeUnderNoFitHoldsOnlyDeclaredValues(t *testing.T) {
	others := files{"b.csv": "dose,kind,y\n1,p,no\n2,p,yes\n", "c.csv": "dose,kind,y\n1,p,no\n"}
	all := files{"a.csv": "KIND,Dose,Y\nsecret,1e9,rare\nq,7,YES\nq,7,maybe\n", "b.csv": others["b.csv"], "c.csv": others["c.csv"]}
	const declared = "path: ., scale: none, features: [dose, kind], categories: {kind: [p, q]}, "
	for _, section := range []string{"classes: ['no', 'yes', maybe]", "positive_label: maybe, spelling: exact"} {
		var recipes []string
		for _, clients := range []files{others, all} {
			text, err := json.Marshal(load(t, clients.write(t), declared+section, Request{NoFit: true}).Recipe)
			requireNoError(t, err)
			recipes = append(recipes, string(text))
		}
		assertEqual(t, section, recipes[1], recipes[0])
	}
	for _, c := range []struct {
		clients           files
		section, expected string
	}{
		{others, declared, "data.classes: must list"},
		{others, "path: ., classes: ['no', 'yes']", "data.scale: must be explicit"},
		{all, "path: ., classes: ['no', 'yes'], scale: none", "list data.features"},
		{files{"a.csv": "site;x;y\na;1,5;0\n"}, "path: ., client: site", "data.decimal: comma"},
	} {
		_, err := tryLoad(t, c.clients.write(t), c.section, Request{NoFit: true})
		assertErrorContains(t, err, c.expected)
	}
}
