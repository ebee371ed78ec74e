package data

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestSplitWords(t *testing.T) {
	for text, expected := range map[string]string{
		"It's 3.5, (so-so)!": "it's 3 . 5 , ( so - so ) !",
		"我爱足球。":              "我 爱 足 球 。",
		"दिल दाल":            "दिल दाल",
		"Cafe\u0301 CAFÉ":    "café café",
		"ok👍🏽😡 c++":          "ok 👍🏽 😡 c + +",
		"да\u00a0нет":        "да нет",
		"ไม่ดี":              "ไ ม่ ดี",
	} {
		assertEqual(t, text, slices.Collect(splitWords(text)), strings.Fields(expected))
	}
}

func TestPunctuationStaysDistinct(t *testing.T) {
	dir := writeLEAF(t, []string{"a :)", "a :("}, []int{1, 0})
	d := load(t, dir, unsplit+"path: ., max_length: 3", tokens)
	assertEqual(t, "vocabulary", d.Recipe.Words, []string{":", "a", "(", ")"})
	assertEqual(t, "examples", formatDataset(d), "a train: 1 0 3>1, 1 0 2>0")

	earlier := Recipe{Version: 1, Shape: []int{1}, Labels: d.Recipe.Labels, Vocab: 2, Words: []string{"a"}}
	assertEqual(t, "stored run", formatDataset(load(t, dir, unsplit+"path: .", Request{Tokens: true, Saved: &earlier})), "a train: 0>1, 0>0")
}

func TestAlphabetKeepsCharactersDistinct(t *testing.T) {
	for _, c := range [][]string{{"а", "б", "в"}, {"क", "ा", "ि"}, {"का", "कि", "की"}} {
		d := load(t, writeLEAF(t, []string{c[0] + c[1], c[1] + c[2], c[2]}, []string{c[2], c[0], c[1]}), unsplit+"path: .", tokens)
		assertEqual(t, "labels", d.Labels, c)
		assertEqual(t, c[0], formatDataset(d), "a train: 0 1>2, 1 2>0, 2 -1>1")
		_, err := d.Recipe.Read(t.Context(), writeLEAF(t, []string{"é"}, []string{}))
		assertErrorContains(t, err, `"é" is not in the model's alphabet`)
	}
	var characters []string
	for r := range rune(300) {
		characters = append(characters, string('一'+r))
	}
	d := load(t, writeLEAF(t, characters, characters), unsplit+"path: .", tokens)
	assertEqual(t, "last of 300 characters", formatSet(Slice(d.Clients.Client(0).Train, 299, 300), d.Schema), "299>299")
}

func TestLegacyRecipesKeepTheirTokens(t *testing.T) {
	labels := LabelMap{Targets: 1, Names: strings.Split(leafAlphabet, "")}
	dir := writeLEAF(t, []string{"दिल + aé"}, []string{"é"})
	for expected, recipe := range map[string]Recipe{
		"53 79>79": {Shape: []int{2}, Labels: labels, Vocab: 80, Characters: true},
		"0 1>0":    {Shape: []int{2}, Labels: labels, Vocab: 3, Words: []string{"द", "ल"}},
	} {
		examples, err := recipe.Read(t.Context(), dir)
		requireNoError(t, err)
		assertEqual(t, "examples", formatSet(examples, recipe.Schema()), expected)
	}
}

func TestTextUnit(t *testing.T) {
	var sentences, grades, genes []string
	for i := range 60 {
		sentences, grades = append(sentences, "so good"), append(grades, string(rune('A'+i%3)))
		genes = append(genes, strings.NewReplacer("0", "a", "1", "t").Replace(fmt.Sprintf("%06b", i)))
	}
	for _, c := range []struct {
		texts      []string
		section    string
		characters bool
	}{{sentences, "", false}, {sentences, "text_unit: characters", true}, {genes, "", true}, {genes, "text_unit: words", false}} {
		d := load(t, writeLEAF(t, c.texts, grades), unsplit+"path: ., "+c.section, tokens)
		assertEqual(t, c.texts[0]+", "+c.section, []any{d.Recipe.Characters, d.Labels}, []any{c.characters, []string{"A", "B", "C"}})
	}
}

func TestTextIsTruncatedOnlyByMaxLength(t *testing.T) {
	table := func(wordCount int) string { return "x,y\n" + strings.Repeat("a ", wordCount-1) + "b,0\na,1\n" }
	dir := files{"a.csv": table(31), "longer.csv": table(40)}.write(t)
	for section, expected := range map[string]int{"": 31, "central: longer.csv": 40, "central: longer.csv, max_length: 5": 5} {
		assertEqual(t, section, load(t, dir, oneClient+unsplit+"path: a.csv, "+section, tokens).Shape, []int{expected})
	}
	recipe, longer := roundTripRecipe(t, load(t, dir, oneClient+unsplit+"path: a.csv", tokens)), filepath.Join(dir, "longer.csv")
	_, err := recipe.Read(t.Context(), longer)
	assertErrorContains(t, err, "data.max_length: must be set to truncate a sequence of 40 tokens")
	extended, err := ExtendLength(t.Context(), &recipe, longer)
	requireNoError(t, err)
	examples, err := extended.Read(t.Context(), longer)
	requireNoError(t, err)
	assertEqual(t, "extended", formatSet(Slice(examples, 0, 1), extended.Schema()), strings.Repeat("0 ", 39)+"1>0")
}

func TestNegativeTokenNeedsDeclaredVocab(t *testing.T) {
	dir := writeLEAF(t, [][]int{{-1, 2}}, []int{0})
	_, err := tryLoad(t, dir, "path: .", tokens)
	assertErrorContains(t, err, "data.vocabulary")
	assertTrainingExamples(t, "examples", load(t, dir, "path: .", Request{Tokens: true, Input: ModelInput{Vocab: 9}}), "8 2>0")
}

func TestPrivateSequencesAreDeclared(t *testing.T) {
	req := Request{Tokens: true, NoFit: true, Classes: 2}
	numbers := writeLEAF(t, [][]int{{1}, {2, 3}}, []int{0, 1})
	for section, key := range map[string]string{"vocabulary: 9": "data.max_length", "max_length: 3": "data.vocabulary"} {
		_, err := tryLoad(t, numbers, unsplit+"path: ., "+section, req)
		assertErrorContains(t, err, key)
	}
	req.Input.Vocab = 9
	assertEqual(t, "numbers", load(t, numbers, unsplit+"path: ., max_length: 3", req).Schema, Schema{Shape: []int{3}, Targets: 1, Classes: 2, Vocab: 9})

	req = Request{Tokens: true, NoFit: true}
	text := writeLEAF(t, []string{"аб", "бв", "ва"}, []string{"в", "а", "б"})
	_, err := tryLoad(t, text, unsplit+"path: .", req)
	assertErrorContains(t, err, "data.alphabet")
	d := load(t, text, unsplit+"path: ., alphabet: [я, в, б, а]", req)
	assertEqual(t, "labels", d.Labels, []string{"я", "в", "б", "а"})
	assertTrainingExamples(t, "characters", d, "3 2>1, 2 1>3, 1 3>2")
}
