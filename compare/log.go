package compare

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"gonum.org/v1/gonum/floats"
)

// A logParser converts the lines of metrics.jsonl to curves. It streams tokens, since a report reads every line of every run.
type logParser struct {
	decoder   jsontext.Decoder
	curves    map[string]*[]float64
	lineCount int // without blank lines and the current one

	// Of the current line.
	caveats     []string
	branchSizes map[float64]float64
}

// readLog fills in r.Curves and r.caveats. An error starts with the line number.
func (r *Run) readLog(file io.Reader) error {
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 1<<16), math.MaxInt32) // a line can have an entry for each client
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// The last line of an unfinished run may be partially written.
		return bufio.ScanLines(data, atEOF && (r.Finished || jsontext.Value(data).IsValid()))
	})
	p := logParser{curves: map[string]*[]float64{"round": new([]float64)}, branchSizes: map[float64]float64{}}
	lineNumber, key := 1, make([]byte, 0, 128)
	for ; lines.Scan(); lineNumber++ {
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 && !p.parseLine(line, key) {
			return fmt.Errorf("%d: the line is corrupt; expected a JSON object with a later round than the previous line", lineNumber)
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%d: %w", lineNumber, err)
	}
	r.Curves, r.caveats = map[string][]float64{}, p.caveats
	for name, values := range p.curves {
		if len(*values) > 0 {
			r.Curves[name] = padWithNaN(*values, p.lineCount)
		}
	}
	if up, down := r.Curves["traffic.bytes_up"], r.Curves["traffic.bytes_down"]; up != nil && down != nil {
		r.Curves[Bytes] = floats.AddTo(make([]float64, len(up)), up, down)
	}
	return nil
}

// parseLine reports whether line is one JSON object with a later round than the previous line. Key is an empty buffer.
func (p *logParser) parseLine(line, key []byte) bool {
	p.decoder.Reset(bytes.NewBuffer(line), jsontext.AllowDuplicateNames(true))
	p.caveats = nil
	if p.parseValue(key) != nil || p.decoder.InputOffset() < int64(len(line)) {
		return false
	}
	if len(p.branchSizes) > 0 {
		sizes := slices.Collect(maps.Values(p.branchSizes))
		p.appendValue([]byte(Branches), float64(len(sizes)))
		p.appendValue([]byte(LargestBranch), slices.Max(sizes)/floats.Sum(sizes))
		clear(p.branchSizes)
	}
	rounds, i := *p.curves["round"], p.lineCount
	p.lineCount++
	return i < len(rounds) && rounds[i] >= 0 && (i == 0 || rounds[i] > rounds[i-1])
}

// parseValue records the numbers in the next JSON value under their dotted keys, and may append to key.
func (p *logParser) parseValue(key []byte) error {
	isBranch := bytes.HasPrefix(key, []byte("algorithm.branch.")) || string(key) == "algorithm.branch"
	switch kind := p.decoder.PeekKind(); {
	case string(key) == "rewards" || bytes.HasPrefix(key, []byte("algorithm.")) && !isBranch: // these have a value for each client
	case string(key) == "privacy.caveats":
		return json.UnmarshalDecode(&p.decoder, &p.caveats)
	case kind == '{':
		return p.parseObject(key)
	case kind == '0':
		text, err := p.decoder.ReadValue()
		if value, rangeErr := strconv.ParseFloat(string(text), 64); isBranch {
			p.branchSizes[value]++
		} else if rangeErr == nil {
			p.appendValue(key, value)
		}
		return err
	}
	return p.decoder.SkipValue()
}

func (p *logParser) parseObject(prefix []byte) error {
	if len(prefix) > 0 {
		prefix = append(prefix, '.')
	}
	_, err := p.decoder.ReadToken()
	for err == nil && p.decoder.PeekKind() != '}' {
		var name jsontext.Value
		if name, err = p.decoder.ReadValue(); err == nil {
			key, _ := jsontext.AppendUnquote(prefix, name) // the decoder has validated it
			err = p.parseValue(key)
		}
	}
	if err == nil {
		_, err = p.decoder.ReadToken()
	}
	return err
}

// appendValue sets the value of a curve at the current line, unless it has one.
func (p *logParser) appendValue(key []byte, value float64) {
	values := p.curves[string(key)]
	if values == nil {
		values = new([]float64)
		p.curves[string(key)] = values
	}
	if len(*values) <= p.lineCount {
		*values = append(padWithNaN(*values, p.lineCount), value)
	}
}

func padWithNaN(values []float64, length int) []float64 {
	for len(values) < length {
		values = append(values, math.NaN())
	}
	return values
}
