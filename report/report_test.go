package report

import (
	"bytes"
	"compress/zlib"
	"encoding/xml"
	"errors"
	"fmt"
	"image/png"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeFiles writes files into dir, from pairs of a name and a content.
func writeFiles(t testing.TB, dir string, files ...string) string {
	t.Helper()
	requireNoError(t, os.MkdirAll(dir, 0o777))
	for file := range slices.Chunk(files, 2) {
		requireNoError(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o666))
	}
	return dir
}

func formatConfig(seed int) string {
	return fmt.Sprintf("{seed: %d, rounds: 2, algorithm: {name: fedavg}}", seed)
}

func mustRead(t testing.TB, dirs ...string) *Report {
	t.Helper()
	r, err := Read(dirs, compare.Options{})
	requireNoError(t, err)
	return r
}

func (r *Report) figure(name string) *figure { return r.figures()[slices.Index(r.Figures(), name)] }

const markup = `</script><b id="markup">&'`

// newFullReport returns the report of two seeds of a run with every kind of figure.
func newFullReport(t *testing.T) *Report {
	var dirs []string
	for seed, accuracy := range []float64{0.5, 0.7} {
		line := func(round int) string {
			return fmt.Sprintf(`{"round":%d,"shared":{"accuracy":%v},"traffic":{"bytes_up":%d000,"bytes_down":%[3]d000},`+
				`"clock":{"seconds":%[1]d20},"privacy":{"epsilon":%[1]d},"attack":{"success_rate":0.25},"honest":{"shared":{"accuracy":0.1}},`+
				`"algorithm":{"branch":{"a":0,"b":0,"c":0,"d":%[4]d}}}`+"\n", round, accuracy, round*(1+seed), round-1)
		}
		dirs = append(dirs, writeFiles(t, t.TempDir(), "config.yaml", formatConfig(seed), "summary.json", "{}", "metrics.jsonl", line(1)+line(2),
			"clients.csv", fmt.Sprintf("id,shared.accuracy,rewards.pay\na,1,3\nb,0.%d,1\nc,,2\n", 2*seed),
			"partition.json", fmt.Sprintf(`{"population":2,"labels":["cat",%q],"clients":[{"id":"a","labels":[1,3]},{"id":%[1]q,"labels":[2,0]}]}`, markup)))
	}
	return mustRead(t, dirs...)
}

func TestFigures(t *testing.T) {
	r := newFullReport(t)
	for _, tt := range []struct {
		name string
		x    []numbers
		y    numbers
	}{
		{"accuracy", []numbers{{1, 2}, {2, 220.0 / 60}, {3, 6}}, numbers{60, 60}}, // in minutes and kB
		{"clients", []numbers{{50, 100}}, numbers{10, 100}},
		{"privacy.epsilon", nil, numbers{1, 2}},
		{"honest.accuracy", nil, numbers{10, 10}},
		{"attack.success_rate", nil, numbers{25, 25}},
		{"branches.count", nil, numbers{1, 2}},
		{"branches.largest", nil, numbers{100, 75}},
		{"rewards.pay", nil, numbers{1, 2, 3}},
	} {
		l := r.figure(tt.name).Lines[0]
		if !isClose(l.Y, tt.y) || tt.x != nil && !slices.EqualFunc(l.X, tt.x, isClose) {
			t.Errorf("%s has %v at %v, expected %v at %v", tt.name, l.Y, l.X, tt.y, tt.x)
		}
	}
	// The standard error is 10 points, and the tables give 12.706 for one degree of freedom.
	if got := r.figure("accuracy").Lines[0].Margin; math.Abs(got[0]-127.06) > 0.01 {
		t.Errorf("the margins are %v", got)
	}
	if g := r.figure("partition").Grid; g.Clients[0] != markup || !slices.EqualFunc(g.Fractions, []numbers{{1, 0}, {0.25, 0.75}}, isClose) {
		t.Errorf("the partition is %+v", g)
	}
}

func isClose(a, b numbers) bool {
	return slices.EqualFunc(a, b, func(x, y float64) bool { return math.Abs(x-y) <= 1e-5*math.Abs(y) })
}

func TestEveryFigureCanBeWritten(t *testing.T) {
	r := newFullReport(t)
	write := func(d FigureOptions) *bytes.Buffer {
		var out bytes.Buffer
		requireNoError(t, r.WriteFigure(&out, d))
		return &out
	}
	for _, name := range r.Figures() {
		var svg struct {
			Upright []string `xml:"g>g>text"`
		}
		requireNoError(t, xml.NewDecoder(write(FigureOptions{Figure: name, Against: "time", Format: "svg"})).Decode(&svg))
		if !slices.Contains(svg.Upright, r.figure(name).Y) {
			t.Errorf("%s has the text %q", name, svg.Upright)
		}
	}
	// The line, its band and its key are all #0072b2, and the text needs no font.
	pdf := write(FigureOptions{Format: "pdf"}).Bytes()
	_, stream, _ := bytes.Cut(pdf, []byte("stream\n"))
	inflated, err := zlib.NewReader(bytes.NewReader(stream))
	requireNoError(t, err)
	page, err := io.ReadAll(inflated)
	if requireNoError(t, err); bytes.Count(page, []byte("0.000 0.447 0.698 rg")) < 3 || bytes.Contains(pdf, []byte("/FontFile")) {
		t.Errorf("the PDF has the colors %q", regexp.MustCompile(`.* rg`).FindAll(page, -1))
	}
	_, err = png.DecodeConfig(write(FigureOptions{Format: "png"}))
	requireNoError(t, err)
	for _, d := range []FigureOptions{{Figure: "fairness", Format: "svg"}, {Against: "epochs", Format: "svg"}, {Format: "gif"}} {
		if _, rejected := errors.AsType[*starling.InputError](r.WriteFigure(io.Discard, d)); !rejected {
			t.Errorf("%v is accepted", d)
		}
	}
}

func TestARunWithAtMostOneRound(t *testing.T) {
	for log, expected := range map[string]string{
		"":                                    "No round has been evaluated yet",
		`{"round":1,"sha`:                     "No round has been evaluated yet",
		`{"round":0,"shared":{"loss":0}}`:     "plot-loss",
		`{"round":1,"shared":{"loss":1e300}}`: "plot-loss",
	} {
		r := mustRead(t, writeFiles(t, t.TempDir(), "config.yaml", formatConfig(1), "metrics.jsonl", log))
		var page strings.Builder
		if requireNoError(t, r.WriteHTML(&page)); !strings.Contains(page.String(), expected) || !strings.Contains(page.String(), "unfinished") {
			t.Errorf("the page of %q lacks %q or a warning", log, expected)
		}
		if r.Figures() != nil {
			requireNoError(t, r.WriteFigure(io.Discard, FigureOptions{Format: "svg"}))
		}
	}
}

func TestWatchServesOnlyThePage(t *testing.T) {
	handler, err := Watch([]string{writeFiles(t, t.TempDir(), "config.yaml", formatConfig(1))}, compare.Options{})
	requireNoError(t, err)
	get := func(url, version string) *httptest.ResponseRecorder {
		req, response := httptest.NewRequest(http.MethodGet, url, nil), httptest.NewRecorder()
		req.Header.Set("If-None-Match", version)
		handler.ServeHTTP(response, req)
		return response
	}
	for _, tt := range []struct {
		url, version string
		expected     int
	}{
		{"http://localhost:1/", "", http.StatusOK},
		{"http://127.0.0.1:1/", get("http://localhost:1/", "").Header().Get("ETag"), http.StatusNotModified},
		{"http://localhost:1/config.yaml", "", http.StatusNotFound},
		{"http://other.invalid:1/", "", http.StatusForbidden},
	} {
		if got := get(tt.url, tt.version).Code; got != tt.expected {
			t.Errorf("%s gives %d, expected %d", tt.url, got, tt.expected)
		}
	}
}

// writeLargeRuns writes runs that are each a separate row, which maximizes the number of lines.
func writeLargeRuns(t testing.TB, runs, rounds, clients int) string {
	dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	for i := range runs {
		var log, table strings.Builder
		for round := 1; round <= rounds; round++ {
			v := func() float64 { return 0.9*float64(round)/float64(round+10+4*i) + 0.02*r.Float64() }
			fmt.Fprintf(&log, `{"round":%d,"train":{"clients":10,"loss":%v,"update_norm":%v},"shared":{"accuracy":%v,"accuracy_best10":%v,`+
				`"accuracy_mean":%v,"accuracy_variance":%v,"accuracy_worst10":%v,"loss":%v},"traffic":{"bytes_up":%d,"bytes_down":%[10]d}}`+"\n",
				round, 1-v(), v(), v(), v(), v(), v(), v(), 1-v(), 24440*round)
		}
		for c := range clients {
			fmt.Fprintf(&table, "%d,,false,80,0,20,%v,%v\n", c, r.Float64(), r.Float64())
		}
		writeFiles(t, filepath.Join(dir, fmt.Sprint("run", i)), "config.yaml", fmt.Sprintf("{seed: 1, algorithm: {name: fedprox, mu: %d}}", i),
			"summary.json", "{}", "metrics.jsonl", log.String(),
			"clients.csv", "id,group,unseen,train_examples,validation_examples,test_examples,shared.accuracy,shared.loss\n"+table.String())
	}
	return dir
}

func TestLongRunsAreDownsampled(t *testing.T) {
	l := mustRead(t, writeLargeRuns(t, 1, 5000, 1)).figure("accuracy").Lines[0]
	if rounds := l.X[0]; len(rounds) != maxPoints || rounds[0] != 1 || rounds[maxPoints-1] != 5000 {
		t.Errorf("%d points from %v to %v", len(rounds), rounds[0], rounds[len(rounds)-1])
	}
}

func BenchmarkPage(b *testing.B) {
	for _, size := range [][3]int{{100, 2000, 100}, {1, 100, 100_000}} {
		b.Run(fmt.Sprintf("runs=%d/rounds=%d/clients=%d", size[0], size[1], size[2]), func(b *testing.B) {
			dir := writeLargeRuns(b, size[0], size[1], size[2])
			var page bytes.Buffer
			for b.Loop() {
				page.Reset()
				requireNoError(b, mustRead(b, dir).WriteHTML(&page))
			}
			b.ReportMetric(float64(page.Len())/1e6, "MB")
		})
	}
}

func TestBandsStayWithinTheMetricsRange(t *testing.T) {
	for metric, expected := range map[string][2]float64{"shared.dice": {0, 1}, "shared.loss": {0, 2.9}, "shared.r2": {-1.9, 1}, "logs.x": {-1.9, 2.9}} {
		var f figure
		f.addLine(line{Y: numbers{0.1, 0.9}, Margin: numbers{2, 2}}, metric)
		if actual := [2]float64{f.Lines[0].Low, f.Lines[0].High}; actual != expected {
			t.Errorf("the band of %s spans %v, expected %v", metric, actual, expected)
		}
	}
}
