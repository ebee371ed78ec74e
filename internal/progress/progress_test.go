package progress

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestLinesArePrintedOnceASecond(t *testing.T) {
	var out strings.Builder
	m, now := New(&out), time.Now()
	m.now = func() time.Time { return now }
	for done := int64(100); done <= 110; done++ {
		m.Update("rounds", done, 110, func() Status { return Status{fmt.Sprint("round ", done), "loss 1"} })
		now = now.Add(250 * time.Millisecond)
	}
	if expected := "round 104  loss 1  2s left\nround 108  loss 1  1s left\nround 110  loss 1\n"; out.String() != expected {
		t.Errorf("got\n%swant\n%s", out.String(), expected)
	}
}

func TestALiveDetailChangesWithoutAnUpdate(t *testing.T) {
	m, workers := New(new(strings.Builder)), "2 workers"
	m.terminal, m.Live = true, func() string { return workers }
	m.Update("rounds", 0, 9, func() Status { return Status{"round 0", "loss 1"} })
	m.Stop()
	workers = "0 workers"
	if got := m.formatSuffix(m.text); !strings.HasSuffix(got, " elapsed  loss 1  0 workers") {
		t.Errorf("got %q", got)
	}
}

func TestDuration(t *testing.T) {
	for d, expected := range map[time.Duration]string{
		12345 * time.Microsecond: "12ms", 2460 * time.Millisecond: "2.5s", 61400 * time.Millisecond: "1m1s", 3723 * time.Second: "1h02m",
	} {
		if got := FormatDuration(d); got != expected {
			t.Errorf("Duration(%v) = %s, expected %s", d, got, expected)
		}
	}
}
