// Package progress displays the progress of a long job: as a bar in a terminal, and otherwise as plain lines.
package progress

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// The minimum intervals between redraws. Jobs may call Update more often.
const (
	barInterval  = 50 * time.Millisecond
	lineInterval = time.Second
)

// A Meter tracks one job at a time. Println may be called from any goroutine, and the other methods from one at a time.
type Meter struct {
	// Live, if not nil, adds a detail that changes between updates. It is called from any goroutine.
	Live func() string

	out      io.Writer
	terminal bool
	now      func() time.Time

	job                     string
	initialCount            int64 // units completed at the start, as after a resume
	startTime, lastDrawTime time.Time

	outputMu sync.Mutex // guards out, screen and bar
	screen   *mpb.Progress
	bar      *mpb.Bar
	mu       sync.Mutex // guards text, which screen reads from another goroutine
	text     frame
}

// A Status is the displayed state of a job.
type Status struct {
	Count  string // such as "round 3/50"
	Detail string // such as the latest metrics
}

type frame struct {
	Status
	startTime, end time.Time // end is an estimate, or zero
}

// formatRemaining formats the estimated remaining time, or returns "" if it is unknown.
func (f frame) formatRemaining(now time.Time) string {
	if f.end.IsZero() {
		return ""
	}
	return FormatDuration(max(time.Second, f.end.Sub(now).Round(time.Second))) + " left"
}

// formatSuffix returns the text after the bar. Its time and live detail are refreshed between updates.
func (m *Meter) formatSuffix(f frame) string {
	clock := cmp.Or(f.formatRemaining(time.Now()), FormatDuration(time.Since(f.startTime).Round(time.Second))+" elapsed")
	return fmt.Sprintf("%12s%s", clock, m.formatDetail(f))
}

// New returns a meter that writes to out.
func New(out io.Writer) *Meter {
	f, ok := out.(*os.File)
	return &Meter{out: out, terminal: ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb", now: time.Now}
}

// Update reports that done of the total units of a job are complete. Another name starts another job, and a total of 0 or less
// is unknown. It calls status only when there is something to draw.
func (m *Meter) Update(job string, done, total int64, status func() Status) {
	now, interval := m.now(), lineInterval
	if m.terminal {
		interval = barInterval
	}
	if job != m.job {
		m.Stop()
		m.job, m.initialCount, m.startTime = job, done, now
	} else if now.Sub(m.lastDrawTime) < interval && done != total {
		return
	}
	m.lastDrawTime = now
	f := frame{Status: status(), startTime: m.startTime}
	if m.initialCount < done && done < total {
		left := float64(now.Sub(m.startTime)) * float64(total-done) / float64(done-m.initialCount)
		f.end = now.Add(time.Duration(left))
	}
	if m.terminal {
		m.draw(f, done, total)
	} else if done > m.initialCount || done == total {
		m.Println(f.Count + m.formatDetail(f) + withSeparator(f.formatRemaining(now)))
	}
	if done == total {
		m.Stop()
	}
}

func (m *Meter) formatDetail(f frame) string {
	if m.Live == nil {
		return withSeparator(f.Detail)
	}
	return withSeparator(f.Detail) + withSeparator(m.Live())
}

func (m *Meter) draw(f frame, done, total int64) {
	m.mu.Lock()
	m.text = f
	m.mu.Unlock()
	m.outputMu.Lock()
	defer m.outputMu.Unlock()
	if m.bar == nil {
		part := func(of func(frame) string) decor.Decorator {
			return decor.Any(func(decor.Statistics) string {
				m.mu.Lock()
				defer m.mu.Unlock()
				return of(m.text)
			})
		}
		m.screen = mpb.New(mpb.WithOutput(m.out), mpb.WithWidth(20), mpb.WithRefreshRate(2*barInterval))
		m.bar = m.screen.New(0, mpb.BarStyle().Lbound("").Filler("━").Tip("╸").Padding("┄").Rbound(""),
			mpb.PrependDecorators(part(func(f frame) string { return f.Count })),
			mpb.AppendDecorators(part(m.formatSuffix)))
	}
	m.bar.SetTotal(total, false)
	m.bar.SetCurrent(done)
}

// Stop ends the job and removes its bar, so that other text can follow.
func (m *Meter) Stop() {
	m.outputMu.Lock()
	defer m.outputMu.Unlock()
	if m.bar != nil {
		m.bar.Abort(true)
		m.screen.Wait()
	}
	m.job, m.bar = "", nil
}

// Println writes a line, above the bar if there is one.
func (m *Meter) Println(line string) {
	m.outputMu.Lock()
	defer m.outputMu.Unlock()
	if m.bar != nil {
		fmt.Fprintln(m.screen, line)
		return
	}
	fmt.Fprintln(m.out, line)
}

func withSeparator(s string) string {
	if s == "" {
		return ""
	}
	return "  " + s
}

// FormatDuration formats d with two or three significant digits.
func FormatDuration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(time.Second / 10).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	default:
		d = d.Round(time.Minute)
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	}
}

// IsTerminal reports whether the meter draws a bar, instead of printing lines.
func (m *Meter) IsTerminal() bool { return m.terminal }
