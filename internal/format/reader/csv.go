package reader

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

const (
	sampleSize    = 1 << 20 // bytes from which a file's dialect is detected
	maxSampleRows = 200     // the maximum row count of that sample
)

// scanCSV reads delimited text with a header.
func (s scanner) scanCSV(r io.Reader) error {
	text := bufio.NewReaderSize(newTextReader(r), sampleSize)
	sample, err := text.Peek(sampleSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return annotateError(s.path, err)
	}
	if r = text; bytes.IndexByte(sample, '\n') < 0 { // lines end in CR, or there is only one
		toNewline := runes.Map(func(r rune) rune {
			if r == '\r' {
				return '\n'
			}
			return r
		})
		sample, r = bytes.ReplaceAll(sample, []byte("\r"), []byte("\n")), transform.NewReader(text, toNewline)
	}
	delimiter, headerLine := s.detectDialect(sample)
	if headerLine == 0 {
		return fmt.Errorf("%s: found no header row", s.path)
	}
	var header []string
	rows := newCSVReader(r, delimiter, !s.Tokens)
	rows.skipLines(headerLine - 1)
	for started := false; ; started = true {
		r, err := rows.readRow()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && r.line == 0:
			return annotateError(s.path, err)
		case err == nil && !started:
			header = r.clone().cells[:countFilledCells(r.cells)]
			err = s.onHeader(header)
		case err == nil && countFilledCells(r.cells) == 0:
		case err == nil && (countFilledCells(r.cells) > len(header) || len(r.cells) < len(header)):
			err = newCellCountError(r, header)
		case err == nil:
			if err := s.onRow(r); err != nil {
				return err
			}
		}
		if err != nil {
			return s.locateError(r.line, err)
		}
	}
}

func newCellCountError(r row, header []string) error {
	return fmt.Errorf("the row has %d cells, but the header has %d", len(r.cells), len(header))
}

// countFilledCells returns the number of cells up to the last non-blank one.
func countFilledCells(cells []string) int {
	n := len(cells)
	for n > 0 && strings.TrimSpace(cells[n-1]) == "" {
		n--
	}
	return n
}

// detectDialect selects the delimiter that gives the most rows an equal cell count, and the first full row as the header.
// headerLine is 0 if there is none. It also sets the decimal separator.
func (s scanner) detectDialect(sample []byte) (delimiter rune, headerLine int) {
	delimiters := []rune{'\t', ';', '|', ','} // the comma is last, and so loses ties, since it may be a decimal separator
	if s.Delimiter != 0 {
		delimiters = []rune{s.Delimiter}
	}
	var rows []row
	bestScore := -1
	for _, candidate := range delimiters {
		candidateRows := s.readSampleRows(sample, candidate)
		width, score := findMode(candidateRows, func(cells []string) int { return len(cells) })
		if width < 2 {
			score = 0
		}
		if score > bestScore {
			bestScore, rows, delimiter = score, candidateRows, candidate
		}
	}
	if i := findHeader(rows); i >= 0 {
		headerLine, *s.decimal = rows[i].line, s.detectDecimalSeparator(rows[i+1:], delimiter)
	}
	return delimiter, headerLine
}

func (s scanner) readSampleRows(sample []byte, delimiter rune) (rows []row) {
	for reader := newCSVReader(bytes.NewReader(sample), delimiter, !s.Tokens); len(rows) < maxSampleRows; {
		if r, err := reader.readRow(); err != nil && r.line == 0 {
			break
		} else if countFilledCells(r.cells) > 0 {
			rows = append(rows, r.clone())
		}
	}
	return rows
}

// findMode returns the most frequent value of measure among the rows, the largest on a tie, and its frequency.
func findMode(rows []row, measure func([]string) int) (value, count int) {
	counts := map[int]int{}
	for _, r := range rows {
		v := measure(r.cells)
		if counts[v]++; counts[v] > count || counts[v] == count && v > value {
			value, count = v, counts[v]
		}
	}
	return value, count
}

// detectDecimalSeparator finds the decimal separator. If every number is ambiguous, it is the point, unless the delimiter is a
// semicolon or a number contains a comma.
func (s scanner) detectDecimalSeparator(rows []row, delimiter rune) decimalSeparator {
	votes, hasCommas := map[decimalSeparator]int{}, false
	for _, r := range rows {
		for _, cell := range r.cells {
			digits, _ := stripNumberFormatting(cell)
			if separator, isCertain := inferSeparator(digits); isCertain {
				votes[separator]++
			} else if separator != 0 && strings.Contains(digits, ",") {
				hasCommas = true
			}
		}
	}
	switch {
	case s.Decimal != 0:
		return decimalSeparator(s.Decimal)
	case votes[','] > votes['.']:
		return ','
	case votes['.'] > 0, delimiter != ';' && !hasCommas:
		return '.'
	}
	return 0
}

const maxRowSize = 64 << 20 // bytes

// A csvReader reads the rows of delimited text. It splits simple lines itself and passes all others to encoding/csv, over
// one shared buffer. On a table of floats, encoding/csv with strconv.ParseFloat takes about twice the CPU time of this
// with parseDecimalPrefix, and would make loading slower than pandas.read_csv.
type csvReader struct {
	limit             io.LimitedReader
	lines             *bufio.Reader
	fallback          *csv.Reader
	fastLineCount     int // lines that fallback has not read
	fallbackLineCount int // lines that fallback has read
	cells             []string
}

func newCSVReader(r io.Reader, delimiter rune, trim bool) *csvReader {
	cr := &csvReader{limit: io.LimitedReader{R: r}}
	cr.lines = bufio.NewReaderSize(&cr.limit, 1<<18)
	cr.fallback = csv.NewReader(cr.lines) // it adds no buffer to a bufio.Reader
	cr.fallback.Comma, cr.fallback.FieldsPerRecord, cr.fallback.ReuseRecord = delimiter, -1, true
	cr.fallback.TrimLeadingSpace = trim && delimiter != '\t'
	return cr
}

// skipLines discards lines without parsing them.
func (cr *csvReader) skipLines(lines int) {
	for cr.limit.N = maxRowSize; cr.fastLineCount < lines; cr.fastLineCount++ {
		_, _ = cr.lines.ReadBytes('\n') // readRow reports an error
	}
}

// readRow returns a row whose cells are valid until the next call. With a syntax error, it returns the row's line number.
func (cr *csvReader) readRow() (row, error) {
	cr.limit.N = maxRowSize
	buffered, _ := cr.lines.Peek(cr.lines.Buffered())
	if end := bytes.IndexByte(buffered, '\n'); end > 0 && cr.splitLine(unsafe.String(&buffered[0], end)) {
		cr.fastLineCount++
		_, err := cr.lines.Discard(end + 1)
		return row{line: cr.fastLineCount + cr.fallbackLineCount, cells: cr.cells}, err
	}
	cells, err := cr.fallback.Read()
	if syntax, ok := errors.AsType[*csv.ParseError](err); cr.limit.N <= 0 {
		return row{}, fmt.Errorf("a row is over the limit of %d MB; is a closing quote missing?", maxRowSize>>20)
	} else if ok {
		cr.fallbackLineCount = syntax.Line
		return row{line: cr.fastLineCount + syntax.StartLine}, fmt.Errorf("%w; put a cell that holds a quote in quotes, and double the inner one", syntax.Err)
	} else if err != nil {
		return row{}, err
	}
	first, _ := cr.fallback.FieldPos(0)
	last, _ := cr.fallback.FieldPos(len(cells) - 1)
	cr.fallbackLineCount = last + strings.Count(cells[len(cells)-1], "\n")
	return row{line: cr.fastLineCount + first, cells: cells}, nil
}

// splitLine splits a line into cells. It returns false unless all quotes enclose whole cells that have no delimiter.
func (cr *csvReader) splitLine(line string) bool {
	if line = strings.TrimSuffix(line, "\r"); line == "" || cr.fallback.Comma >= utf8.RuneSelf {
		return false
	}
	cells, start, delimiter := cr.cells[:0], 0, byte(cr.fallback.Comma)
	for i := range len(line) {
		if line[i] == delimiter {
			cells, start = append(cells, line[start:i]), i+1
		}
	}
	cells = append(cells, line[start:])
	cr.cells = cells
	if strings.IndexByte(line, '"') < 0 && strings.IndexByte(line, ' ') < 0 {
		return true
	}
	for i, cell := range cr.cells {
		if cr.fallback.TrimLeadingSpace {
			cell = strings.TrimLeft(cell, " ")
		}
		if len(cell) >= 2 && cell[0] == '"' && cell[len(cell)-1] == '"' {
			cell = cell[1 : len(cell)-1]
		}
		if cr.cells[i] = cell; strings.IndexByte(cell, '"') >= 0 {
			return false
		}
	}
	return true
}

// clone returns a copy that does not alias the read buffer.
func (r row) clone() row {
	cells := make([]string, len(r.cells))
	for i, cell := range r.cells {
		cells[i] = strings.Clone(cell)
	}
	return row{line: r.line, cells: cells}
}
