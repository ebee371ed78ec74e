package report

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/starling/starling/compare"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/sweep"
)

// A tab is a page in a real browser. Anything on its console fails the test.
type tab struct {
	*testing.T
	ctx context.Context

	mu       sync.Mutex
	requests []string
}

func newTab(t *testing.T) *tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("no browser: install chromium to test the page")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 1000),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopClock := context.WithTimeout(context.WithoutCancel(t.Context()), 3*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { closeTab(); stopBrowser(); stopClock() })
	b := &tab{T: t, ctx: ctx}
	requireNoError(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown, *runtime.EventConsoleAPICalled, *log.EventEntryAdded:
			text, _ := json.Marshal(e)
			t.Errorf("console: %s", text)
		case *network.EventRequestWillBeSent:
			b.mu.Lock()
			defer b.mu.Unlock()
			b.requests = append(b.requests, e.Request.URL)
		}
	}))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	requireNoError(b, chromedp.Do(b.ctx, steps...))
}

func eval[T any](b *tab, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	requireNoError(b, err)
	return value
}

// waitUntil waits until an expression is true. chromedp.Poll needs eval, which the page forbids.
func (b *tab) waitUntil(expression string) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); !eval[bool](b, "Boolean("+expression+")"); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("never true: %s", expression)
		}
	}
}

func (b *tab) open(r *Report) (address string) {
	path := filepath.Join(b.TempDir(), "report.html")
	requireNoError(b, atomicfile.Write(path, r.WriteHTML))
	address = (&url.URL{Scheme: "file", Path: path}).String()
	b.do(chromedp.Navigate(address))
	return address
}

const (
	accuracyPlot = `plots.get(byId("plot-accuracy"))`
	accuracyTip  = `document.querySelector("#plot-accuracy .tip")`
	firstColumn  = `[...document.querySelectorAll("#results tbody th")].map((th) => th.textContent)`
)

// hoverOverRound moves the mouse to a round, and returns the text that appears.
func (b *tab) hoverOverRound(round int) string {
	at := eval[[2]float64](b, fmt.Sprintf(`{
		const u = %s;
		u.over.scrollIntoView({block: "center"});
		u.syncRect();
		[u.rect.left + u.valToPos(%d, "x"), u.rect.top + 50];
	}`, accuracyPlot, round))
	b.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, at[0], at[1]))
	b.waitUntil(fmt.Sprintf(`%s.textContent.startsWith("Round: %d")`, accuracyTip, round))
	return eval[string](b, accuracyTip+".textContent")
}

// runSweep runs two arms for two seeds. It returns each arm's mean accuracy by round, directly from metrics.jsonl.
func runSweep(t *testing.T) (dir string, accuracy []numbers) {
	dir = writeFiles(t, t.TempDir(), "sweep.yaml", fmt.Sprintf(`
rounds: 4
data: {name: synthetic, clients: 5}
model: linear
sweep: {seeds: 2, arms: [{name: Plain}, {name: %q, set: {algorithm: ditto}}]}`, markup))
	s, err := sweep.Load(filepath.Join(dir, "sweep.yaml"), sweep.Overrides{})
	requireNoError(t, err)
	_, err = s.Run(t.Context(), dir, sweep.Options{Workers: 1})
	requireNoError(t, err)
	accuracy = []numbers{make(numbers, 4), make(numbers, 4)}
	for i, c := range s.Trials {
		text, err := os.ReadFile(filepath.Join(dir, c.Directory, "metrics.jsonl"))
		requireNoError(t, err)
		for line := range strings.Lines(string(text)) {
			var r fl.Result
			requireNoError(t, json.Unmarshal([]byte(line), &r))
			accuracy[i/2][r.Round-1] += 100 * r.Main()["accuracy"] / 2
		}
	}
	return dir, accuracy
}

func TestPageInABrowser(t *testing.T) {
	b := newTab(t)
	dir, expected := runSweep(t)
	address := b.open(mustRead(t, dir))
	b.waitUntil(accuracyPlot)
	if got := eval[[]numbers](b, accuracyPlot+".data.slice(1).map(([x, y]) => y)"); !slices.EqualFunc(got, expected, isClose) {
		t.Errorf("the chart has %v, and metrics.jsonl %v", got, expected)
	}
	if eval[bool](b, `byId("markup") !== null`) {
		t.Error("a name has become markup")
	}

	value := func(arm, round int) string { return fmt.Sprintf("%.4g ±", expected[arm][round-1]) }
	if tip := b.hoverOverRound(2); !strings.Contains(tip, "Plain (shared)"+value(0, 2)) || !strings.Contains(tip, markup+" (personal)"+value(1, 2)) {
		t.Errorf("the tip says %q, expected %v", tip, expected)
	}
	b.do(chromedp.Click("#row-0"))
	b.waitUntil(accuracyPlot + ".data.length === 2")
	if tip := b.hoverOverRound(3); strings.Contains(tip, "Plain") || !strings.Contains(tip, value(1, 3)) {
		t.Errorf("with the first line hidden, the tip says %q", tip)
	}
	b.do(chromedp.Focus("#plot-accuracy"), chromedp.KeyEvent(kb.End))
	b.waitUntil(fmt.Sprintf("%s.textContent.includes(%q)", accuracyTip, value(1, 4)))
	b.do(chromedp.Click("#axis-bytes"))
	b.waitUntil(accuracyPlot + `.axes[0].label.startsWith("Traffic")`)

	order := []string{"Plain", markup}
	if expected[0][3] > expected[1][3] {
		slices.Reverse(order)
	}
	for range 2 {
		b.do(chromedp.Focus("#results-2"), chromedp.KeyEvent(kb.Enter))
		if got := eval[[]string](b, firstColumn); !slices.Equal(got, order) {
			t.Errorf("sorted by accuracy, the rows are %q", got)
		}
		slices.Reverse(order)
	}

	b.do(chromedp.EmulateViewport(360, 700), chromedp.ScrollIntoView("#plot-partition"))
	b.waitUntil(`plots.has(byId("plot-partition")) && document.documentElement.scrollWidth <= 360`)

	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	requireNoError(t, err)
	b.do(chromedp.Reload())
	if text := eval[string](b, "document.body.innerText"); !strings.Contains(text, fmt.Sprintf("%.1f ±", expected[0][3])) || !strings.Contains(text, "need scripts") {
		t.Errorf("without scripts the page says:\n%s", text)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if got := slices.Compact(b.requests); !slices.Equal(got, []string{address}) {
		t.Errorf("the page asks for %q", got)
	}
}

func TestWatchFollowsARun(t *testing.T) {
	b, dir := newTab(t), writeFiles(t, t.TempDir(), "config.yaml", formatConfig(1))
	handler, err := Watch([]string{dir}, compare.Options{})
	requireNoError(t, err)
	server := httptest.NewServer(handler)
	defer server.Close()
	b.do(chromedp.Navigate(server.URL))
	var lines strings.Builder
	for round := 1; round <= 2; round++ {
		fmt.Fprintf(&lines, `{"round":%d,"shared":{"accuracy":0.%[1]d}}`+"\n", round)
		writeFiles(t, dir, "metrics.jsonl", lines.String()+`{"rou`)
		b.waitUntil(fmt.Sprintf("%s?.data[1][1].at(-1) === %d0", accuracyPlot, round))
	}
	b.do(chromedp.Navigate("about:blank")) // before the server closes
}
