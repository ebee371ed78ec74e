package data

import (
	"encoding/json"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPixelsAreScaledOnce(t *testing.T) {
	sources := map[string]files{
		"bytes":     {"images-idx3": idxImages, "labels-idx1": idxLabels},
		"0 to 255":  {"a.json": formatLEAF("[[[[0, 51], [102, 255]]]]", "[2]")},
		"fractions": {"a.json": formatLEAF("[[[[0, 0.2], [0.4, 1]]]]", "[2]")},
	}
	for section, expected := range map[string]string{
		"":                        "0 0.2 0.4 1",
		"scale: unit":             "0 0.2 0.4 1",
		"scale: symmetric":        "-1 -0.6 -0.2 1",
		"mean: [0.2], std: [0.4]": "-0.5 0 0.5 2",
		"scale: channel":          "-1.069 -0.5345 0 1.604", // the mean is 0.4 and the variance 0.14
		"scale: image":            "-1.069 -0.5345 0 1.604",
		"scale: feature":          "0 0 0 0",
	} {
		for name, f := range sources {
			assertEqual(t, name+", "+section, formatDataset(load(t, f.write(t), oneClient+"path: ., "+section, Request{})), "0 train: "+expected+">2")
		}
	}
	normalized := files{"a.json": formatLEAF("[[[[-1, 1]]]]", "[0]")}.write(t)
	assertEqual(t, "normalized", formatDataset(load(t, normalized, "path: .", Request{})), "a train: -1 1>0")
	_, err := tryLoad(t, normalized, "path: ., scale: symmetric", Request{})
	assertErrorContains(t, err, "already scaled")
}

var sites = files{
	"train.csv": "site,x,kind,y\na,1,p,0\na,3,q,1\nb,,p,0\nz,900,rare,1\n",
	"test.csv":  "site,x,kind,y\na,500,new,0\n",
}

func TestStatisticsComeFromTrainingDataOfClientsThatTrain(t *testing.T) {
	d := load(t, sites.write(t), "path: ., client: site", Request{HeldOut: 1})
	assertEqual(t, "features", d.Recipe.Features, []Feature{{Name: "x", Fill: 2}, {Name: "kind", Categories: []string{"p", "q"}}})
	// x is 1, 3 and the filled 2, whose deviation is √(2/3).
	assertEqual(t, "examples", formatDataset(d), "a train: -1.225 1 0>0, 1.225 0 1>1\na test: 609.9 0 0>0\nb train: 0 1 0>0\nz train: 1100 0 0>1")
}

func TestNoFit(t *testing.T) {
	dir, req := files{"train.csv": sites["train.csv"]}.write(t), Request{NoFit: true, Classes: 2}
	const given = "missing: zero, categories: {kind: [q, p]}"
	for section, expected := range map[string]string{"scale: none": "data.missing", "scale: none, missing: zero": "data.categories", given + ", scale: feature": "data.scale"} {
		_, err := tryLoad(t, dir, unsplit+"path: ., client: site, "+section, req)
		assertErrorContains(t, err, expected)
	}
	d := load(t, dir, unsplit+"path: ., client: site, scale: none, "+given, req)
	assertEqual(t, "examples", formatSet(d.Clients.Client(0).Train, d.Schema), "1 0 1>0, 3 1 0>1")
}

// roundTripRecipe returns a recipe after a round trip through JSON.
func roundTripRecipe(t *testing.T, d *Dataset) (r Recipe) {
	t.Helper()
	text, err := json.Marshal(d.Recipe)
	requireNoError(t, err)
	requireNoError(t, json.Unmarshal(text, &r))
	assertEqual(t, "schema", r.Schema(), d.Schema)
	return r
}

func TestRecipeReadsNewFiles(t *testing.T) {
	table := roundTripRecipe(t, load(t, sites.write(t), "path: ., client: site", Request{HeldOut: 1}))
	pixels := roundTripRecipe(t, load(t, files{"a.json": formatLEAF("[[[[0, 1]]], [[[1, 1]]]]", `["cat", "dog"]`)}.write(t), "path: ., scale: symmetric", Request{}))
	text := roundTripRecipe(t, load(t, files{"a.csv": "x,y\ngood film,1\ngood,0\n"}.write(t), oneClient+unsplit+"path: ., max_length: 2", tokens))
	for _, c := range []struct {
		recipe          Recipe
		files           files
		expected, first string
		labeled         bool
	}{
		{table, files{"new.csv": "Y;Kind;extra;X\n1;q;a;3,0\n0;other;b;\n"}, "1.225 0 1>1, 0 0 0>0", "2", true},
		{table, files{"new.csv": "kind,x\nq,3\n"}, "1.225 0 1>0", "2", false},
		{table, files{"new.csv": "kind,x,y\nq,3,7\nq,3,\n"}, "1.225 0 1>0, 1.225 0 1>0", "2", false},
		{pixels, files{"dog/a.png": encodeGrayPNG(51, 255)}, "-0.6 1>1", "a.png", true},
		{pixels, files{"a.png": encodeGrayPNG(255, 255, 255, 255)}, "1 1>0", "a.png", false},
		{pixels, files{"a.json": formatLEAF("[[0.2, 1]]", "[]")}, "-0.6 1>0", "1", false},
		{text, files{"new.csv": "note,x\n1,Film noir\n"}, "1 2>0", "2", false},
	} {
		e, err := c.recipe.Read(t.Context(), c.files.write(t))
		requireNoError(t, err)
		assertEqual(t, "examples", formatSet(e, c.recipe.Schema()), c.expected)
		assertEqual(t, "labeled", e.Labeled, c.labeled)
		assertEqual(t, "name", filepath.Base(e.Name(0)), c.first)
	}
	for content, expected := range map[string]string{"kind,z\nq,1\n": `no column is named "x"`, "kind,x\nq,high\n": `column "x" holds "high"`} {
		_, err := table.Read(t.Context(), files{"new.csv": content}.write(t))
		assertErrorContains(t, err, expected)
	}
}

func TestCentralFile(t *testing.T) {
	dir := files{"own.csv": "x,y\n1,a\n3,b\n", "server.csv": "x,y\n5,b\n", "odd.csv": "x,y\n5,c\n"}.write(t)
	d := load(t, dir, oneClient+unsplit+"path: own.csv, central: server.csv", Request{})
	assertEqual(t, "central", formatSet(d.Central, d.Schema), "3>1")
	_, err := tryLoad(t, dir, oneClient+"path: own.csv, central: odd.csv", Request{})
	assertErrorContains(t, err, `odd.csv:2: the label "c" is not one of "a", "b"`)
}

func TestCropAndFlip(t *testing.T) {
	dir := files{"a.json": formatLEAF("[[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]]", "[0]")}.write(t)
	for section, c := range map[string]struct{ evaluated, trained string }{
		"crop: [1, 1]":                  {"5", "1|2|3|4|5|6|7|8|9"},
		"crop: [1, 3], flip: true":      {"4 5 6", "1 2 3|3 2 1|4 5 6|6 5 4|7 8 9|9 8 7"},
		"crop: [3, 1], crop_padding: 1": {"2 5 8", "0 0 0|0 1 4|0 2 5|0 3 6|1 4 7|2 5 8|3 6 9|4 7 0|5 8 0|6 9 0"},
	} {
		d := load(t, dir, "path: ., "+section, Request{})
		set := Slice(Concat(d.Clients.Client(0).Train, d.Clients.Client(0).Train), 0, 2)
		assertEqual(t, section, formatSet(set, d.Schema), c.evaluated+">0, "+c.evaluated+">0")
		seen, expected := map[string]bool{}, map[string]bool{}
		for window := range strings.SplitSeq(c.trained, "|") {
			expected[window+">0"] = true
		}
		random := d.Augment(Concat(d.Clients.Client(0).Train), rand.New(rand.NewPCG(1, 2)))
		for range 300 {
			seen[formatSet(Slice(random, 0, 1), d.Schema)] = true
		}
		assertEqual(t, section, seen, expected)
	}
}

func TestChannelsAreScaledSeparately(t *testing.T) {
	for _, f := range []files{
		{"c/a.ppm": "P6 2 1 255\n\x00\x33\x66\x33\x66\xff", "c/b.ppm": "P6 2 1 255\n\xff\xff\xff\x00\x00\x00"},
		{"a.json": formatLEAF("[[[[0, 0.2]], [[0.2, 0.4]], [[0.4, 1]]], [[[1, 0]], [[1, 0]], [[1, 0]]]]", "[0, 0]")},
	} {
		d := load(t, f.write(t), unsplit+"path: ., partition: {clients: 1}, seed: 1, mean: [0, 1, 2], std: [1, 2, 4]", Request{})
		got := strings.Split(formatSet(d.Clients.Client(0).Train, d.Schema), ", ")
		slices.Sort(got)
		assertEqual(t, "examples", got, []string{"0 0.2 -0.4 -0.3 -0.4 -0.25>0", "1 0 0 -0.5 -0.25 -0.5>0"})
	}
}
