package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"sort"
)

// A TraceReader calls addRow for each row of a trace file, which may have the given columns. Package tracefile has one.
type TraceReader func(path string, columns []string, addRow func(TraceRow) error) error

// A TraceRow is one row of a trace file.
type TraceRow interface {
	Text(column string) string // "" if the cell is empty or the column is missing
	ParseNumber(column string) (float64, error)
	Line() int
}

// A trace holds what a file says of some clients. A value holds from its row's time until the client's next one.
type trace struct {
	changes          map[series][]change // by time
	times            []float64           // of the changes in availability, sorted
	hasAbsences      bool                // some availability is below 1
	hasProbabilities bool                // and some also above 0
	isTimeVarying    bool                // some row is of a later time than 0
	hash             []byte
}

type series struct{ client, attribute int }

type change struct {
	time, value float64
	line        int
}

func (t *trace) lookup(attributeIndex, client int, now float64) (float64, bool) {
	changes := t.changes[series{client, attributeIndex}]
	if i := sort.Search(len(changes), func(i int) bool { return changes[i].time > now }); i > 0 {
		return changes[i-1].value, true
	}
	return 0, false
}

var traceColumns = []string{"client", "time", "speed", "bandwidth", "availability"}

func (t *trace) read(path string, find func(string) (int, error), readTrace TraceReader) error {
	t.changes = map[series][]change{}
	hash := sha256.New()
	err := readTrace(path, traceColumns, func(r TraceRow) error {
		cells := map[string]string{}
		for _, column := range traceColumns {
			if text := r.Text(column); text != "" {
				cells[column] = text
			}
		}
		if len(cells) == 0 {
			return nil
		}
		fmt.Fprintln(hash, cells)
		return t.add(r, find)
	})
	if err != nil {
		return err
	}
	t.hash = hash.Sum(nil)
	return t.sortChanges(path)
}

func (t *trace) add(r TraceRow, find func(string) (int, error)) error {
	client, err := find(r.Text("client"))
	if err != nil {
		return err
	}
	number := func(of attribute) (x float64, err error) {
		if r.Text(of.name) != "" {
			x, err = r.ParseNumber(of.name)
		}
		if err = cmp.Or(err, of.check(x)); err != nil {
			return 0, fmt.Errorf("%s: %s", of.name, err.Error())
		}
		return x, nil
	}
	time, err := number(attribute{name: "time", maxValue: 1e12})
	t.isTimeVarying = t.isTimeVarying || time > 0
	for i, of := range attributes {
		if r.Text(of.name) == "" || err != nil {
			continue
		}
		var value float64
		value, err = number(of)
		t.changes[series{client, i}] = append(t.changes[series{client, i}], change{time, value, r.Line()})
		if i == availability {
			t.times, t.hasAbsences = append(t.times, time), t.hasAbsences || value < 1
			t.hasProbabilities = t.hasProbabilities || value > 0 && value < 1
		}
	}
	return err
}

// sortChanges sorts by time, and rejects a value that is given twice.
func (t *trace) sortChanges(path string) error {
	if len(t.changes) == 0 {
		return fmt.Errorf("%s: no row gives a speed, a bandwidth or an availability", path)
	}
	slices.Sort(t.times)
	repeat := math.MaxInt
	for _, changes := range t.changes {
		slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.time, b.time) })
		for i := 1; i < len(changes); i++ {
			if changes[i].time == changes[i-1].time {
				repeat = min(repeat, changes[i].line)
			}
		}
	}
	if repeat < math.MaxInt {
		return fmt.Errorf("%s:%d: an earlier row has the same client and time; remove one, or add a column time", path, repeat)
	}
	return nil
}
