package data

import (
	"fmt"
	"strings"
	"testing"
)

// formatTable returns a header and rowCount rows.
func formatTable(header string, rowCount int, formatRow func(i int) string) string {
	lines := []string{header}
	for i := range rowCount {
		lines = append(lines, formatRow(i))
	}
	return strings.Join(lines, "\n") + "\n"
}

func TestNumericIDColumns(t *testing.T) {
	for _, c := range []struct {
		name     string
		getValue func(i int) int
		rejected bool
	}{
		{"PatientId", func(i int) int { return i % 7 }, true},
		{"id_number", func(i int) int { return i % 7 }, true},
		{"record", func(i int) int { return 100 + 3*i }, true},
		{"row", func(i int) int { return 7 * i % 40 }, true},
		{"acid", func(i int) int { return i % 7 }, false},
		{"COVID", func(i int) int { return i % 7 }, false},
		{"has_id", func(i int) int { return i % 2 }, false},
		{"time", func(i int) int { return 1_700_000_000 + 1000*i }, false},
	} {
		directory := files{"t.csv": formatTable(c.name+",x,y", 40, func(i int) string { return fmt.Sprint(c.getValue(i), ",0.5,", i/20) })}.write(t)
		_, err := tryLoad(t, directory, oneClient+"path: .", Request{})
		assertEqual(t, c.name, err != nil && strings.Contains(err.Error(), "data.exclude: ["+c.name+"]"), c.rejected)
		load(t, directory, oneClient+"path: ., features: ["+c.name+"]", Request{})
	}
}

func TestColumnWithLargeOffset(t *testing.T) {
	directory := files{"t.csv": "time,year,y\n1700000001,2020,0\n,2021,0\n1700000003,2022,1\n"}.write(t)
	for section, expected := range map[string]string{
		"":                                      "-1.225 -1.225>0, 0 0>0, 1.225 1.225>1", // the deviation of -1, 0, 1 is √(2/3)
		"mean: [1700000001, 2020], std: [2, 1]": "0 0>0, 0.5 1>0, 1 2>1",
	} {
		d := load(t, directory, oneClient+unsplit+"path: t.csv, "+section, Request{})
		assertTrainingExamples(t, section, d, expected)
		assertEqual(t, "the offset of year", d.Recipe.Features[1].Offset, 0)
		recipe := roundTripRecipe(t, d)
		examples, err := recipe.Read(t.Context(), directory)
		requireNoError(t, err)
		assertEqual(t, "new file", formatSet(examples, d.Schema), expected)
		assertEqual(t, "stored run", Fingerprint(load(t, directory, oneClient+unsplit+"path: t.csv, "+section, Request{Saved: &recipe})), Fingerprint(d))
	}
}

func TestValuesThatDifferInSpelling(t *testing.T) {
	directory := files{"t.csv": "kind,y\naa,aa\nAa,Aa\naa,bb\n"}.write(t)
	for section, expected := range map[string]string{
		"spelling: exact":                                     "0 1>1, 1 0>0, 0 1>2",
		"spelling: normalized, classes: [aa, bb]":             "1>0, 1>0, 1>1",
		"classes: [aa, Aa, bb], categories: {Kind: [aa, Aa]}": "1 0>0, 0 1>1, 1 0>2",
	} {
		assertTrainingExamples(t, section, load(t, directory, oneClient+unsplit+"path: ., scale: none, "+section, Request{}), expected)
	}
	for _, section := range []string{"", "classes: [aa, Aa, bb]", "categories: {kind: [aa, Aa]}"} {
		_, err := tryLoad(t, directory, oneClient+"path: ., "+section, Request{})
		assertErrorContains(t, err, "data.spelling")
	}
	codes := files{"t.csv": "code,y\n1.1,NA\n1.10,EU\n"}.write(t)
	d := load(t, codes, oneClient+unsplit+`path: ., categories: {code: ["1.1", "1.10"]}, classes: [NA, EU]`, Request{})
	assertEqual(t, "listed codes", formatDataset(d), "0 train: 1 0>0, 0 1>1")
}

func TestClientIDsWrittenAsFloats(t *testing.T) {
	d := load(t, files{"train.csv": "site,x,y\n1,1,0\n2,2,1\n", "test.csv": "site,x,y\n1.0,3,0\n2.00,4,1\n"}.write(t), "path: ., client: site, scale: none", Request{})
	assertEqual(t, "examples", formatDataset(d), "1 train: 1>0\n1 test: 3>0\n2 train: 2>1\n2 test: 4>1")
	_, err := tryLoad(t, files{"train.csv": "site,x,y\n01,1,0\n", "test.csv": "site,x,y\n1,3,0\n"}.write(t), "path: ., client: site", Request{})
	assertErrorContains(t, err, `holds "1" and "01"`)
}

func TestUnknownCategories(t *testing.T) {
	const train, renamed = "smoker,y\nyes,1\nno,0\n", "smoker,y\nY,1\nN,0\nno,0\n"
	const expected = `2 of 3 values in column "smoker" are unknown`
	directory := files{"train.csv": train, "test.csv": renamed}.write(t)
	for _, section := range []string{"path: .", "path: train.csv, central: test.csv"} {
		_, err := tryLoad(t, directory, oneClient+unsplit+section, Request{})
		assertErrorContains(t, err, expected)
	}
	recipe := load(t, directory, oneClient+unsplit+"path: train.csv", Request{}).Recipe
	_, err := recipe.Read(t.Context(), files{"new.csv": renamed}.write(t))
	assertErrorContains(t, err, expected)
	examples, err := recipe.Read(t.Context(), files{"new.csv": train + "former,0\n"}.write(t))
	requireNoError(t, err)
	assertEqual(t, "warnings", examples.Warnings, []string{`1 rows hold "former" in column "smoker", outside its categories; they count as empty`})
}

func TestAmbiguousNumberInPrediction(t *testing.T) {
	recipe := load(t, files{"t.csv": "x,y\n1,0\n2,1\n"}.write(t), oneClient+"path: .", Request{}).Recipe
	for _, cell := range []string{`"1,250"`, "high"} {
		_, err := recipe.Read(t.Context(), files{"new.csv": "x,y\n" + cell + ",0\n"}.write(t))
		if err == nil || strings.Contains(err.Error(), " data.") {
			t.Errorf("%s: got %v, expected an error that names no key of the experiment", cell, err)
		}
	}
}

func TestLegacyRecipeKeepsItsExamples(t *testing.T) {
	directory := files{"train.csv": "site,id,y\na,1,1\nA,2,3\na,3,5\n", "dev.csv": "site,id,y\nb,4,7\n"}.write(t)
	recipe := &Recipe{Shape: []int{1}, Labels: LabelMap{Kind: RealLabels, Targets: 1}, Features: []Feature{{Name: "id"}},
		Scaling: Scaling{Rule: "feature", Mean: []float32{1}, Std: []float32{2}}}
	d := load(t, directory, unsplit+"path: ., format: csv, client: site, scale: feature", Request{Labels: RealLabels, Saved: recipe})
	assertEqual(t, "examples", formatDataset(d), "a train: 0>1, 0.5>3, 1>5\nb train: 1.5>7")
}
