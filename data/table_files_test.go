package data

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/xuri/excelize/v2"
)

func encodeWorkbook(t *testing.T, sheets map[string][][]any) string {
	t.Helper()
	book := excelize.NewFile()
	for name, rows := range sheets {
		_, err := book.NewSheet(name)
		requireNoError(t, err)
		for i, row := range rows {
			requireNoError(t, book.SetSheetRow(name, fmt.Sprint("A", i+1), &row))
		}
	}
	content, err := book.WriteToBuffer()
	requireNoError(t, err)
	return content.String()
}

func encodeParquet[T any](t *testing.T, rows []T, options ...parquet.WriterOption) string {
	t.Helper()
	var content bytes.Buffer
	requireNoError(t, parquet.Write(&content, rows, options...))
	return content.String()
}

func TestSplitNames(t *testing.T) {
	train, other := createNumberedTable(0, 4, 2), createNumberedTable(4, 6, 2)
	for _, c := range []struct {
		trainName, otherName, section string
		expected                      string // the sizes, or an error
	}{
		{"salesTrain.csv", "salesTest.csv", "", "{4 0 2}"},
		{"UCITrain1.csv", "UCITest1.tsv", "", "{4 0 2}"},
		{"train.csv", "eval.csv", "", "{4 0 2}"},
		{"train/a.csv", "test.csv", "", "{4 0 2}"},
		{"train.csv", "dev.csv", unsplit, "{4 2 0}"},
		{"train/a.csv", "dev/a.csv", unsplit, "{4 2 0}"},
		{"train.csv", "extra.csv", unsplit + "splits: {extra: train}", "{6 0 0}"},
		{"train/a.csv", "extra/a.csv", unsplit + "splits: {extra: skip}", "{4 0 0}"},
		{"train.csv", "dataset_info.json", unsplit, "{4 0 0}"},
		{"a.csv", "server.csv", unsplit + "central: server.csv", "{4 0 0}"},
		{"train.csv", "extra.csv", "", `data.splits: {"extra.csv": `},
		{"train.csv", "more.csv", "", `data.splits: {"more.csv": `},
		{"a.csv", "holdout.csv", "", `data.splits: {"holdout.csv": `},
		{"north.csv", "ValVerde.csv", "", `data.splits: {"ValVerde.csv": `},
		{"trainset.csv", "testset.csv", "", `data.splits: {"testset.csv": `},
		{"train.csv", "train_test.csv", "", `data.splits: {"train_test.csv": `},
		{"train/a.csv", "extra/a.csv", "", "extra/a.csv would not be read"},
		{"train/a.csv", "train/2024/b.csv", "", "2024/b.csv would not be read"},
		{"a.csv", "b.xls", "", "b.xls would not be read"},
		{"a.csv", "b.parquet", "", "a.csv would not be read"},
		{"a.csv", "a.xlsx", "", "a.xlsx may be a copy"},
	} {
		content := other
		if strings.HasSuffix(c.otherName, ".json") {
			content = `{"description": "sales"}`
		}
		d, err := tryLoad(t, files{c.trainName: train, c.otherName: content}.write(t), oneClient+"path: ., "+c.section, Request{})
		if c.expected[0] != '{' {
			assertErrorContains(t, err, c.expected)
			continue
		}
		requireNoError(t, err)
		assertEqual(t, c.otherName, fmt.Sprint(Describe(d).Examples), c.expected)
	}
}

func TestMixedTableFormats(t *testing.T) {
	directory := files{
		"a.csv":   "x,flag,y\n1.5,TRUE,no\n",
		"b.jsonl": `{"y": "yes", "x": 1.234, "flag": "FALSE"}` + "\n\n" + `{"x": null, "y": "no", "flag": "TRUE"}`,
		"c.xlsx":  encodeWorkbook(t, map[string][][]any{"Sheet1": {{"Export"}, {}, {"X", "flag", "y"}, {2.125, false, "yes"}, {nil, true, "no"}}}),
	}.write(t)
	d := load(t, directory, unsplit+"path: ., scale: none, missing: zero", Request{})
	assertEqual(t, "examples", formatDataset(d), "a train: 1.5 0 1>0\nb train: 1.234 1 0>1, 0 0 1>0\nc train: 2.125 1 0>1, 0 0 1>0")
}

func TestWorkbookWithSeveralSheets(t *testing.T) {
	directory := files{"t.xlsx": encodeWorkbook(t, map[string][][]any{"a": {{"x", "y"}, {1, 0}}, "b": {{"x", "y"}, {2, 0}}})}.write(t)
	_, err := tryLoad(t, directory, oneClient+"path: t.xlsx", Request{})
	assertErrorContains(t, err, "data.sheet")
	assertEqual(t, "examples", formatDataset(load(t, directory, oneClient+unsplit+"path: t.xlsx, sheet: b, scale: none", Request{})), "0 train: 2>0")
}

func TestDateColumnsAreRejected(t *testing.T) {
	type visit struct {
		Day time.Time `parquet:"day,timestamp"`
		Y   int32     `parquet:"y"`
	}
	first, second := time.Date(2024, 1, 31, 0, 0, 0, 0, time.UTC), time.Date(2024, 2, 1, 0, 0, 0, 0, time.UTC)
	tables := []files{
		{"t.parquet": encodeParquet(t, []visit{{first, 0}, {second, 1}})},
		{"t.xlsx": encodeWorkbook(t, map[string][][]any{"Sheet1": {{"day", "y"}, {first, 0}, {second, 1}}})},
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, time.RFC1123, "02.01.2006", "1/2/06 15:04", "2 January 2006", "Jan 2, 2006", "2006-01", "2006年1月2日", "15:04"} {
		tables = append(tables, files{"t.tsv": "day\ty\n" + first.Format(layout) + "\t0\n" + second.Format(layout) + "\t1\n"})
	}
	for _, table := range tables {
		directory := table.write(t)
		_, err := tryLoad(t, directory, oneClient+"path: .", Request{})
		assertErrorContains(t, err, `column "day" holds dates or times`)
		load(t, directory, oneClient+"path: ., categories: {day: []}", Request{})
	}
	load(t, files{"t.csv": "age,y\n10-19,0\n20-29,1\n"}.write(t), oneClient+"path: .", Request{})
}

func TestParquetNullsInLists(t *testing.T) {
	type example struct {
		X []*float64 `parquet:"x,list"`
		Y int32      `parquet:"y"`
	}
	rows := []example{{[]*float64{nil, new(2.)}, 0}, {[]*float64{new(3.), nil}, 1}, {[]*float64{new(5.), new(6.)}, 1}}
	directory := files{"t.parquet": encodeParquet(t, rows)}.write(t)
	for section, expected := range map[string]string{"": "4 2>0, 3 4>1, 5 6>1", "missing: zero": "0 2>0, 3 0>1, 5 6>1", "missing: drop": "5 6>1"} {
		assertTrainingExamples(t, section, load(t, directory, oneClient+unsplit+"path: ., "+section, Request{}), expected)
	}
}

func TestParquetClassNamedNAAndColumnNamedBytes(t *testing.T) {
	type example struct {
		Bytes  int64 `parquet:"bytes"`
		Region int64 `parquet:"region"`
	}
	names := parquet.KeyValueMetadata("huggingface", `{"info": {"features": {"region": {"names": ["NA", "EU"]}}}}`)
	d := load(t, files{"t.parquet": encodeParquet(t, []example{{512, 0}, {64, 1}}, names)}.write(t), oneClient+unsplit+"path: ., scale: none", Request{})
	assertEqual(t, "examples", formatDataset(d), "0 train: 512>0, 64>1")
	assertEqual(t, "labels", d.Labels, []string{"NA", "EU"})
	_, err := tryLoad(t, files{"t.parquet": encodeParquet(t, []example{{512, -1}}, names)}.write(t), oneClient+"path: .", Request{})
	assertErrorContains(t, err, "has no label, but -1")
}

func TestMissingHeader(t *testing.T) {
	for _, section := range []string{"", "label: outcome", "client: site"} {
		_, err := tryLoad(t, files{"t.csv": "0.5,a,0\n1.5,b,1\n"}.write(t), "path: t.csv, "+section, Request{})
		assertErrorContains(t, err, "the header seems to be missing")
	}
}

func TestParquetListBesideOtherColumns(t *testing.T) {
	type example struct {
		Age  float64   `parquet:"age"`
		Tags []float64 `parquet:"tags,list"`
		Y    int32     `parquet:"y"`
	}
	directory := files{"t.parquet": encodeParquet(t, []example{{30, []float64{1, 2}, 0}})}.write(t)
	_, err := tryLoad(t, directory, oneClient+"path: .", Request{})
	assertErrorContains(t, err, `without "age"`)
	for section, expected := range map[string]string{"features: [tags]": "1 2>0", "exclude: [tags]": "30>0"} {
		assertTrainingExamples(t, section, load(t, directory, oneClient+unsplit+"path: ., scale: none, "+section, Request{}), expected)
	}
}

func TestParquetBooleansMatchThoseOfCSV(t *testing.T) {
	type example struct {
		Smoker bool `parquet:"smoker"`
		Y      bool `parquet:"y"`
	}
	dir := files{"t.parquet": encodeParquet(t, []example{{true, false}, {false, true}}), "new.csv": "smoker,y\nTrue,FALSE\nFalse,TRUE\n"}.write(t)
	d := load(t, dir, oneClient+unsplit+"path: t.parquet, central: new.csv", Request{})
	assertEqual(t, "central", formatSet(d.Central, d.Schema), "0 1>0, 1 0>1")
}

func TestParquetNanosecondsKeepTheirVariation(t *testing.T) {
	type event struct {
		Time int64 `parquet:"time"`
		Y    int32 `parquet:"y"`
	}
	const start, interval = 1_700_000_000_000_000_000, 1 << 20
	directory := files{"t.parquet": encodeParquet(t, []event{{start, 0}, {start + interval, 0}, {start + 2*interval, 1}})}.write(t)
	// The standard deviation of -1, 0 and 1 is √(2/3).
	assertTrainingExamples(t, "standardized", load(t, directory, oneClient+unsplit+"path: .", Request{}), "-1.225>0, 0>0, 1.225>1")
}
