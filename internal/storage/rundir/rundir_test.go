package rundir

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/starling/starling/fl"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func assertError(t testing.TB, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
		t.Fatalf("got error %v, expected %q", err, expected)
	}
}

func TestLocks(t *testing.T) {
	path := t.TempDir()
	_, err := Open(path)
	assertError(t, err, "not a run directory")

	d := must(Create(path))
	_, err = Create(path)
	assertError(t, err, "in use")
	assertError(t, os.WriteFile(d.Path(Config), nil, 0o666), "")
	_, err = View(path)
	assertError(t, err, "in use")
	assertError(t, d.Close(), "")

	_, err = Create(path)
	assertError(t, err, "never overwritten")
	defer must(View(path)).Close()
	defer must(View(path)).Close()
	_, err = Open(path)
	assertError(t, err, "in use")
}

func TestCreateUniqueAppendsANumber(t *testing.T) {
	base := filepath.Join(t.TempDir(), "runs", "a")
	for _, suffix := range []string{"", "-2", "-3"} {
		d := must(CreateUnique(base))
		if assertError(t, d.Close(), ""); d.Path() != base+suffix {
			t.Errorf("got %s, expected %s", d.Path(), base+suffix)
		}
	}
}

func TestDiscardKeepsOtherFiles(t *testing.T) {
	path := t.TempDir()
	d := must(Create(path))
	for _, name := range []string{"notes.tmp", Config} {
		assertError(t, os.WriteFile(d.Path(name), nil, 0o666), "")
	}
	d.Discard()
	must(Create(filepath.Join(path, "new"))).Discard()
	if left := must(os.ReadDir(path)); len(left) != 1 || left[0].Name() != "notes.tmp" {
		t.Errorf("left %v", left)
	}
}

func TestOpenLogTruncatesAtTheOffset(t *testing.T) {
	d := must(Create(t.TempDir()))
	defer d.Close()
	const traffic = `"traffic":{"bytes_up":0,"bytes_down":0}}`
	const kept, added = `{"round":1,"rewards":{"a":{"kept":1}},` + traffic, `{"round":2,"shared":{"new":3},` + traffic
	l := must(d.OpenLog(LogOffset{}))
	assertError(t, l.Append(fl.Result{Round: 1, Rewards: map[string]map[string]float64{"a": {"kept": 1}}}), "")
	offset := l.Offset()
	assertError(t, l.Append(fl.Result{Round: 2, Logs: fl.Scores{"dropped": 2}}), "")
	assertError(t, l.Close(), "")

	assertError(t, d.CheckLog(offset), "")
	l = must(d.OpenLog(offset))
	defer l.Close()
	assertError(t, l.Append(fl.Result{Round: 2, ByModel: fl.ByModel{Shared: fl.Scores{"new": 3}}}), "")
	assertError(t, l.Publish(time.Now()), "")
	if actual := string(must(os.ReadFile(d.Path(Metrics)))); actual != kept+"\n"+added+"\n" {
		t.Errorf("metrics.jsonl holds %q", actual)
	}
	var events []byte
	for _, e := range must(os.ReadDir(d.Path(TensorBoard))) {
		events = append(events, must(os.ReadFile(d.Path(TensorBoard, e.Name())))...)
	}
	for tag, expected := range map[string]int{"rewards/a/kept": 1, "shared/new": 1, "dropped": 0, "round": 0} {
		if actual := bytes.Count(events, []byte(tag)); actual != expected {
			t.Errorf("TensorBoard has %d points of %s, expected %d", actual, tag, expected)
		}
	}

	for _, damaged := range []string{"", kept, strings.Replace(kept, "1", "7", 1) + "\n"} {
		assertError(t, os.WriteFile(d.Path(Metrics), []byte(damaged), 0o666), "")
		assertError(t, d.CheckLog(offset), "truncated or modified")
	}
}

func TestCSVHasNoFormulas(t *testing.T) {
	var out strings.Builder
	rows := [][]any{{"=1+1", " @a", "-1", "'x"}, {"a,b", -1, -0.5, nil}}
	assertError(t, EncodeCSV(&out, slices.Values(rows)), "")
	if actual, expected := out.String(), "'=1+1,' @a,'-1,''x\n\"a,b\",-1,-0.5,\n"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func BenchmarkAppend(b *testing.B) {
	d := must(Create(b.TempDir()))
	defer d.Close()
	l := must(d.OpenLog(LogOffset{}))
	defer l.Close()
	result := fl.Result{Round: 1, Train: &fl.TrainStats{Clients: 10, Loss: new(1 / 3.0), UpdateNorm: new(1 / 3.0)}}
	result.Shared = fl.Scores{}
	for name := range strings.FieldsSeq("loss accuracy accuracy_mean accuracy_variance accuracy_worst10 accuracy_best10") {
		result.Shared[name] = 1 / 3.0
	}
	for b.Loop() {
		assertError(b, l.Append(result), "")
	}
}
