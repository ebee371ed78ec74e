package data

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	clinic        = "site,dose mg,sex,outcome\nA,1200.5,f,yes\nA,-0.25,m,no\nB,3,f,no\nB,,m,yes\nA,7,f,yes\nB,5,f,no\n"
	clinicSection = "path: t.csv, client: site, label: outcome, "
)

func TestCSVDialects(t *testing.T) {
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clinic) }
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(replace(",", "\t"))
	requireNoError(t, err)
	for name, table := range map[string]string{
		"clean":                                 clinic,
		"semicolons and decimal commas":         replace(",", ";", ".", ","),
		"both separators":                       replace("1200.5", "1.200,5", ",", ";", ".", ","),
		"quoted decimal commas":                 replace("1200.5", `"1200,5"`, "-0.25", `"-0,25"`),
		"thousands":                             replace("1200.5", `"1,200.50"`),
		"currency, percent and minus":           replace("1200.5", "$1 200.5", "-0.25", "−25%"),
		"tabs":                                  replace(",", "\t"),
		"byte-order mark":                       "\ufeff" + clinic,
		"UTF-16":                                utf16,
		"CRLF":                                  replace("\n", "\r\n"),
		"CR":                                    replace("\n", "\r"),
		"blank rows":                            replace("yes\n", "yes\n\n,,,\n  \n"),
		"title":                                 "Trial \"B\", exported today\nDoses,,,\n\n" + clinic,
		"letter case and spaces":                replace("site", " Site", "outcome", "OUTCOME ", "B,3,f,no", "b ,3,F,No ", ",", ", "),
		"full-width characters and a full stop": replace("B,3,f,no", "Ｂ,３,f,no."),
		"trailing delimiters":                   replace("\n", ",\n"),
		"row index":                             "," + strings.TrimSuffix(replace("\n", "\n0,"), "0,"),
		"missing-value markers":                 replace(",,", ",N/A,"),
	} {
		section := clinicSection + unsplit + "scale: none"
		if strings.Contains(name, "letter case") || strings.Contains(name, "full-width") {
			section += ", spelling: normalized"
		}
		d, err := tryLoad(t, files{"t.csv": table}.write(t), section, Request{})
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		assertEqual(t, name, formatDataset(d), "A train: 1200 1 0>1, -0.25 0 1>0, 7 1 0>1\nB train: 3 1 0>0, 5 0 1>1, 5 1 0>0")
		assertEqual(t, name, d.Labels, []string{"no", "yes"})
	}
}

func TestTableOptions(t *testing.T) {
	for section, expected := range map[string]string{
		"features: [Dose_MG], missing: zero":                 "B train: 3>0, 0>1, 5>0",
		"exclude: [sex], missing: mean":                      "B train: 3>0, 243.1>1, 5>0",
		"exclude: [sex], missing: drop":                      "B train: 3>0, 5>0",
		"features: [sex], categories: {sex: [f, x]}":         "B train: 1 0>0, 0 0>1, 1 0>0",
		"features: [sex], positive_label: 'no'":              "B train: 1 0>1, 0 1>0, 1 0>1",
		"exclude: [sex], categories: {dose mg: [3.0, 5, 7]}": "B train: 1 0 0>0, 0 0 0>1, 0 1 0>0",
		"features: [sex], classes: ['yes', 'no']":            "B train: 1 0>1, 0 1>0, 1 0>1",
		"features: [sex], delimiter: ',', decimal: point ":   "B train: 1 0>0, 0 1>1, 1 0>0",
	} {
		d := load(t, files{"t.csv": clinic}.write(t), clinicSection+unsplit+"scale: none, "+section, Request{})
		assertEqual(t, section, strings.Split(formatDataset(d), "\n")[1], expected)
	}
}

func TestBadTables(t *testing.T) {
	for expected, c := range map[string]struct{ table, section string }{
		`t.csv:4: column "x" holds "3O", which is not a number`: {table: "x,y\n1,0\n2,0\n3O,1\n"},
		`t.csv:2: column "x" holds "oops"`:                      {table: "x,y\noops,0\n2,0\n3,1\n"},
		`t.csv:4: column "x" holds the number 3 among `:         {table: "x,y\na,0\nb,0\n3,1\n"},
		`t.csv:2: column "x" holds inf`:                         {table: "x,y\ninf,0\n"},
		`t.csv:2: column "x" holds "1.234", whose separator`:    {table: "x;y\n1.234;0\n"},
		`t.csv:3: column "x" holds "1,5", which is not`:         {table: "x;y\n1.5;0\n1,5;0\n2.5;0\n"},
		`column "who" has 6 `:                                   {table: "who,y\na,0\nb,0\nc,0\nd,1\ne,1\nf,1\n"},
		`t.csv:3: column "y" has no label`:                      {table: "x,y\n1,0\n2,\n"},
		"t.csv:3: the row has 3 cells, but the header has 2":    {table: "x,y\n1,0\n2,1,7\n3,0\n"},
		"t.csv:4: the row has 1 cells":                          {table: "x,y\n1,0\n1,0\n2"},
		`t.csv:3: extraneous or missing "`:                      {table: "x,y\n1,0\n\"2,1\n3,0\n"},
		"is not UTF-8 text":                                     {table: "x,y\n1,caf\xe9\n"},
		`columns 1 and 2 are both named "x"`:                    {table: "x,x,y\n1,2,0\n"},
		`no column is named "z"; the header row has ["x" "y"]`:  {"x,y\n1,0\n", "label: z"},
		`data.label must say which column`:                      {table: "1,0\n2,1\n"},
		"data.features has an empty name, or the label":         {"x,y\n1,0\n", "features: [x, y]"},
		`t.csv:2: column "x" is empty, and data.missing`:        {"x,y\n,0\n", "missing: error"},
		"data.features: are all empty":                          {"x,y\n,0\n", "categories: {x: []}"},
		"found no header row":                                   {table: "\n"},
	} {
		_, err := tryLoad(t, files{"t.csv": c.table}.write(t), oneClient+"path: t.csv, "+c.section, Request{})
		assertErrorContains(t, err, expected)
	}
}

func TestLabelNumbering(t *testing.T) {
	for _, c := range []struct {
		labels, section string
		req             Request
		expected        string // the classes, then what they stand for; or an error
	}{
		{labels: "0 3 1.0", expected: "0 3 1 / 0 1 2 3"},
		{labels: "0 1", req: Request{Classes: 3}, expected: "0 1 / 0 1 2"},
		{labels: "1 3 2", expected: "0 2 1 / 1 2 3"},
		{labels: "1 3 2", req: Request{Classes: 4}, expected: "1 3 2 / 0 1 2 3"},
		{labels: "+1 -1 1", expected: "1 0 1 / -1 1"},
		{labels: "10 2 -5", expected: "2 1 0 / -5 2 10"},
		{labels: "Dog cat", expected: "1 0 / cat Dog"},
		{labels: "4 2", req: binary, expected: "1 0 / 2 4"},
		{labels: "1 1", req: binary, expected: "1 1 / 0 1"},
		{labels: "a b c", section: "positive_label: b", req: binary, expected: "0 1 0 / not b b"},
		{labels: "0 2 6 5", section: "classes: [6, 0]", expected: "1 0 / 6 0"},
		{labels: "0.5 -2", section: "scale: none", req: values, expected: "0.5 -2 /"},
		{labels: "0 1 5", req: Request{Classes: 3}, expected: "model.classes: is 3, but the labels need 6"},
		{labels: "0 0.5", expected: "train.loss: needs classes, but one label is 0.5; to predict a value, use mse"},
		{labels: "0 1 2", req: binary, expected: "data.positive_label: is needed: the loss is binary, but the labels are 0, 1, 2"},
		{labels: "a b", section: "classes: [a, z]", expected: `data.classes: the label "z" is not one of "a", "b"`},
	} {
		table := "who,x,y\na,0," + strings.ReplaceAll(c.labels, " ", "\na,0,")
		d, err := tryLoad(t, files{"t.csv": table}.write(t), unsplit+"path: t.csv, client: who, "+c.section, c.req)
		if err != nil {
			assertEqual(t, c.labels, err.Error(), c.expected)
			continue
		}
		got := []string{strings.NewReplacer("a train: ", "", "0>", "", ",", "").Replace(formatDataset(d)), "/"}
		for class := range d.Classes {
			got = append(got, d.Label(class))
		}
		assertEqual(t, c.labels, strings.Join(got, " "), c.expected)
	}
}

func TestAccentsAreComposed(t *testing.T) {
	d := load(t, files{"t.csv": "who,x,y\nZo\u00eb,1,0\nZoe\u0308,2,1\n"}.write(t), unsplit+"path: ., client: who, scale: none", Request{})
	assertEqual(t, "examples", formatDataset(d), "Zoë train: 1>0, 2>1")
}

func TestMultiLabelTargetsAsStrings(t *testing.T) {
	dir := files{"t.csv": "site,x,fever,cough\na,1,True,no\na,2,FALSE,Yes\na,3,0,1\n"}.write(t)
	d := load(t, dir, unsplit+"path: t.csv, client: site, scale: none, targets: [fever, cough]", binary)
	assertEqual(t, "targets", formatDataset(d), "a train: 1>1 0, 2>0 1, 3>0 1")
}

// collectWarnings returns the warnings from loading one client's data.
func collectWarnings(t *testing.T, f files, req Request) (warnings string) {
	req.Note = func(text string) { warnings += text }
	load(t, f.write(t), oneClient+unsplit+"path: .", req)
	return warnings
}

func TestWarningForLargeUnscaledTargets(t *testing.T) {
	for y, large := range map[string]bool{"30": false, "-250000": true} {
		warnings := collectWarnings(t, files{"a.json": formatLEAF("[[1], [2]]", "[0, "+y+"]")}, values)
		assertEqual(t, y, strings.Contains(warnings, "labels reach 2.5e+05"), large)
	}
}
