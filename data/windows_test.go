package data

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// writeLEAF writes one client's inputs and labels, and returns the directory.
func writeLEAF(t *testing.T, x, y any) string {
	xText, err := json.Marshal(x)
	requireNoError(t, err)
	yText, err := json.Marshal(y)
	requireNoError(t, err)
	return files{"a.json": formatLEAF(string(xText), string(yText))}.write(t)
}

// createWindows returns windows of a series whose every value is distinct. A window has the shape [length, variables],
// or its transpose.
func createWindows(count, length, stride, variables int, transposed bool) (windows [][]int) {
	series := rand.New(rand.NewPCG(1, 2)).Perm((count*stride + length) * variables)
	for k := range count {
		window := slices.Clone(series[k*stride*variables:][:length*variables])
		for i := 0; transposed && i < len(window); i++ {
			window[i] = series[(k*stride+i%length)*variables+i/length]
		}
		windows = append(windows, window)
	}
	return windows
}

func assertDisjointSplits(t *testing.T, d *Dataset) {
	t.Helper()
	owners := map[float32]Split{}
	for _, s := range splits {
		for _, value := range readInputs(d, s) {
			if owner, ok := owners[value]; ok && owner != s {
				t.Fatalf("the value %v is in the %v and the %v split", value, owner, s)
			}
			owners[value] = s
		}
	}
}

func TestWindowsShareNoValueAcrossSplits(t *testing.T) {
	for _, c := range []struct {
		length, stride, variables int
		transposed, reversed      bool
	}{
		{2, 1, 1, false, false}, {3, 1, 1, false, false}, {20, 3, 1, false, false}, {20, 19, 1, false, false}, {60, 1, 1, false, false},
		{24, 1, 3, false, false}, {24, 5, 3, true, false}, {8, 2, 1, false, true},
	} {
		for _, section := range []string{"", ", validation_fraction: 0.2", ", validation_fraction: 0.2, partition: {scheme: shards, clients: 3}"} {
			t.Run(fmt.Sprint(c, section), func(t *testing.T) {
				windows := createWindows(300, c.length, c.stride, c.variables, c.transposed)
				if c.reversed {
					slices.Reverse(windows)
				}
				d := load(t, writeLEAF(t, windows, listIndices(300)), "path: ., scale: none"+section, values)
				assertDisjointSplits(t, d)
				trainCount, testCount := len(readInputs(d, Train))/d.Width(), len(readInputs(d, Test))/d.Width()
				if trainCount < 100 || testCount < trainCount/5 {
					t.Errorf("%d training and %d test windows are left of 300", trainCount, testCount)
				}
			})
		}
	}
}

func TestLaggedColumnsAmongOthers(t *testing.T) {
	table := []byte("before,lag1,lag2,lag3,after,label\n")
	for i, w := range createWindows(200, 3, 1, 1, false) {
		table = fmt.Appendf(table, "%d.25,%d,%d,%d,%d.5,%d\n", i, w[2], w[1], w[0], i, i%2)
	}
	assertDisjointSplits(t, load(t, files{"t.csv": string(table)}.write(t), "path: ., features: [before, lag1, lag2, lag3, after], scale: none, partition: {clients: 2}", Request{}))
}

func TestWindowsOfContiguousClassesAreStratified(t *testing.T) {
	labels := make([]int, 300)
	for i := range labels {
		labels[i] = i / 100
	}
	d := load(t, writeLEAF(t, createWindows(300, 8, 4, 1, false), labels), "path: ., scale: none", Request{})
	assertDisjointSplits(t, d)
	assertEqual(t, "test examples of each class", countLabels(d.Clients.Client(0).Test, d.Schema), []int{20, 20, 20})
}

func TestShuffledWindowsAreRejected(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, c := range [][2]int{{12, 2}, {6, 1}, {20, 12}, {16, 12}, {64, 48}} { // length and stride
		windows := createWindows(300, c[0], c[1], 1, false)
		r.Shuffle(len(windows), func(i, j int) { windows[i], windows[j] = windows[j], windows[i] })
		_, err := tryLoad(t, writeLEAF(t, windows, listIndices(300)), "path: .", values)
		assertErrorContains(t, err, "not in order")
	}
}

func TestWindowsWithIrregularStrideAreRejected(t *testing.T) {
	all := createWindows(2900, 32, 1, 1, false)
	var windows [][]int
	for _, start := range slices.Sorted(slices.Values(rand.New(rand.NewPCG(3, 4)).Perm(len(all))[:400])) {
		windows = append(windows, all[start])
	}
	_, err := tryLoad(t, writeLEAF(t, windows, listIndices(400)), "path: .", values)
	assertErrorContains(t, err, "not in order at a constant stride")
}

type overlap struct {
	gap      int
	shuffled bool
}

func findBlockOverlap(b reader.Block) (o overlap) {
	c := &reader.RawDataset{Blocks: []*reader.Block{&b}, Kind: reader.Table}
	o.gap, o.shuffled = (&loader{store: newStore(c), raw: c}).findOverlap(listIndices(b.Len))
	return o
}

func TestGapOfTextAndBytes(t *testing.T) {
	var words, characters []string
	var bytes []uint8
	for _, w := range createWindows(100, 10, 3, 1, false) {
		var text []rune
		for _, value := range w {
			text, bytes = append(text, rune('а'+value%30)), append(bytes, uint8(value))
		}
		words, characters = append(words, strings.Trim(fmt.Sprint(w), "[]")), append(characters, string(text))
	}
	for name, b := range map[string]reader.Block{"words": {Text: words}, "characters": {Text: characters}, "bytes": {Bytes: bytes, Shape: []int{10}}} {
		b.Len = 100
		assertEqual(t, name, findBlockOverlap(b), overlap{gap: 3})
	}
}

func TestOrdinaryExamplesDoNotOverlap(t *testing.T) {
	const width = 24
	r := rand.New(rand.NewPCG(5, 6))
	indicate := func(condition bool) float32 { return map[bool]float32{true: 1}[condition] }
	for name, generate := range map[string]func(row, column int) float32{
		"normal":        func(int, int) float32 { return float32(r.NormFloat64()) },
		"binary":        func(int, int) float32 { return float32(r.IntN(2)) },
		"few tokens":    func(int, int) float32 { return float32(r.IntN(4)) },
		"six tokens":    func(int, int) float32 { return float32(r.IntN(6)) },
		"sparse":        func(int, int) float32 { return indicate(r.IntN(10) == 0) * r.Float32() },
		"blank margins": func(_, j int) float32 { return indicate(j > 8 && j < 16) * r.Float32() },
		"one-hot hours": func(i, j int) float32 { return indicate(i%width == j) },
		"equal columns": func(i, _ int) float32 { return float32(i / 3) },
		"periodic":      func(i, j int) float32 { return float32(j%3) + indicate(j == 0)*float32(i) },
	} {
		for _, count := range []int{2, 3, 5, 10, 40, 100, 500} {
			for range 20 {
				b := reader.Block{Len: count, Shape: []int{width}}
				for i := range count * width {
					b.Floats = append(b.Floats, generate(i/width, i%width))
				}
				assertEqual(t, fmt.Sprintf("%d rows of %s", count, name), findBlockOverlap(b), overlap{})
			}
		}
	}
}

func TestPaddingDoesNotChangeAPrivateSplit(t *testing.T) {
	cutPadded := func(paddingCount int) [len(splits)][]int {
		b := &reader.Block{Len: 100, Shape: []int{6 + paddingCount}}
		for _, window := range createWindows(b.Len, 6, 1, 1, false) {
			for _, token := range append(window, slices.Repeat([]int{dataset.Padding}, paddingCount)...) {
				b.Floats = append(b.Floats, float32(token))
			}
		}
		c := &reader.RawDataset{Blocks: []*reader.Block{b}}
		l := loader{Config: Config{Stratify: new(true)}, req: Request{Tokens: true, NoFit: true}, store: newStore(c), raw: c}
		parts, _, err := l.splitWindows(listIndices(b.Len), splitFractions{test: 0.2})
		requireNoError(t, err)
		return parts
	}
	for _, paddingCount := range []int{0, 5} {
		assertEqual(t, "rows by split", cutPadded(paddingCount), [len(splits)][]int{Train: listIndices(75), Test: listIndices(100)[81:]})
	}
}
