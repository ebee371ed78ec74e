package reader

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// tableFormats maps each table extension to its format. One directory may mix them.
var tableFormats = map[string]string{".csv": "csv", ".tsv": "csv", ".xlsx": "xlsx", ".jsonl": "jsonl", ".ndjson": "jsonl"}

var tableExtensions = []string{".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson"}

// A row is the cells of one record. In a typed format, values holds the numeric cells, and NaN for the others.
type row struct {
	line   int
	cells  []string
	values []float64
}

func (r row) isNumeric(j int) bool { return r.values != nil && !math.IsNaN(r.values[j]) }

func (r row) text(j int) string {
	if r.isNumeric(j) {
		return strconv.FormatFloat(r.values[j], 'f', -1, 64)
	}
	return r.cells[j]
}

func newTypedRow(line, width int) row {
	return row{line, make([]string, width), slices.Repeat([]float64{math.NaN()}, width)}
}

// setNumber stores a cell of numeric type. An integer stays a string, so that a long id keeps all its digits.
func (r row) setNumber(j int, text string) {
	if v, err := strconv.ParseFloat(text, 64); err == nil && strings.Contains(text, ".") {
		r.values[j] = v
	} else {
		r.cells[j] = text
	}
}

// A scanner passes the header and then the rows of a table file to two callbacks.
type scanner struct {
	Options
	path     string
	decimal  *decimalSeparator // set to the file's decimal separator before onHeader is called
	onHeader func(header []string) error
	onRow    func(r row) error
}

// scan reads the file in the format of its extension, or else in fallbackFormat.
func (s scanner) scan(ctx context.Context, fallbackFormat string) error {
	*s.decimal = decimalSeparator(s.Decimal)
	return streamFile(ctx, s.path, func(r io.Reader) error {
		switch cmp.Or(tableFormats[getExtension(s.path)], fallbackFormat) {
		case "xlsx":
			return s.scanWorkbook(ctx, r)
		case "jsonl":
			return s.scanJSONLines(ctx, r)
		}
		return s.scanCSV(r)
	})
}

// findHeader returns the index of the first full row, which follows any title rows, or -1.
func findHeader(rows []row) int {
	width, _ := findMode(rows, countFilledCells)
	return slices.IndexFunc(rows, func(r row) bool {
		named := len(slices.DeleteFunc(slices.Clone(r.cells), func(cell string) bool { return strings.TrimSpace(cell) == "" }))
		n := countFilledCells(r.cells)
		// A row with one cell too few is more likely an invalid header than a title.
		return (n >= width || n == width-1 && n > 2) && 2*named > width
	})
}

func (s scanner) locateError(line int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s:%d: %w", s.path, line, err)
}

// newTableReader returns the reader of tables whose files have the given format, unless their extension says otherwise.
// Without a client column, each of several training files is a client.
func newTableReader(name string) func(context.Context, string, Options) (*RawDataset, error) {
	return func(ctx context.Context, path string, o Options) (*RawDataset, error) {
		extensions := tableExtensions
		if o.Legacy && name == "csv" {
			extensions = extensions[:2]
		}
		files, err := o.findSplitFiles(path, extensions...)
		if err != nil {
			return nil, err
		}
		t := &table{Options: o}
		for i, f := range files {
			if i > 0 && !o.Fitted && f.role == files[i-1].role && getStem(f.path) == getStem(files[i-1].path) && getExtension(f.path) != getExtension(files[i-1].path) {
				return nil, fmt.Errorf("%s may be a copy of %s; rename one, or set data.splits: {%q: skip}", f.path, files[i-1].path, getStem(f.path)+getExtension(f.path))
			}
			if o.Client == "" && len(files) > 1 && files[1].role == Train {
				t.fileClient = o.parseFileName(f.path).remainder
			}
			start := func(header []string) error { return t.startFile(f, header) }
			add := func(r row) error { _, err := t.addRow(r); return err }
			if err := (scanner{o, f.path, &t.decimal, start, add}).scan(ctx, name); err != nil {
				return nil, err
			}
			if o.NoFit && o.Decimal == 0 && t.decimal == ',' {
				return nil, fmt.Errorf("%s has decimal commas; set data.decimal: comma, since this run forbids inferring that from clients' data", f.path)
			}
		}
		return t.finish()
	}
}

// A Record is one row of a file that [ReadRecords] reads. It is valid until the function that receives it returns.
type Record struct {
	row     row
	columns map[string]int
	decimal *decimalSeparator
}

// Line returns the row's line number in its file.
func (r Record) Line() int { return r.row.line }

// Text returns the trimmed cell of a column, or "" if the file lacks the column.
func (r Record) Text(column string) string {
	if j, ok := r.columns[column]; ok {
		return strings.Clone(strings.TrimSpace(r.row.text(j)))
	}
	return ""
}

// ParseNumber returns the number in a column's cell.
func (r Record) ParseNumber(column string) (float64, error) {
	if j, ok := r.columns[column]; ok && r.row.isNumeric(j) {
		return r.row.values[j], nil
	}
	v, err := r.decimal.parseExactly(r.Text(column))
	if err != nil {
		return 0, fmt.Errorf("found %.40q, %w", r.Text(column), err)
	}
	return v, nil
}

// ReadRecords reads the named columns of a CSV, xlsx or JSON Lines file. It calls checkHeader with the names that the
// file lacks and those of its other columns, and then visit with each row.
func ReadRecords(ctx context.Context, path string, columns []string, checkHeader func(absent, others []string) error, visit func(Record) error) error {
	record := Record{columns: map[string]int{}, decimal: new(decimalSeparator)}
	s := scanner{Options: Options{Features: columns}, path: path, decimal: record.decimal}
	s.onHeader = func(header []string) error {
		index := newHeaderIndex(header)
		var absent []string
		for _, name := range columns {
			if index.indices[normalizeColumnName(name)] == nil {
				absent = append(absent, name)
			} else if j, err := index.find(name); err != nil {
				return err
			} else {
				record.columns[name] = j
			}
		}
		return checkHeader(absent, slices.DeleteFunc(index.names, s.isFeature))
	}
	s.onRow = func(r row) error {
		record.row = r
		return s.locateError(r.line, visit(record))
	}
	return s.scan(ctx, "csv")
}

// scanWorkbook reads one sheet of an Excel workbook.
func (s scanner) scanWorkbook(ctx context.Context, r io.Reader) error {
	workbook, err := excelize.OpenReader(r)
	if err != nil {
		return fmt.Errorf("%s: not an xlsx file, or a truncated one: %w", s.path, err)
	}
	defer workbook.Close()
	var names []string
	var rows []row
	sheets := workbook.GetSheetList()
	if slices.Contains(sheets, s.Sheet) {
		sheets = []string{s.Sheet}
	} else if s.Sheet != "" && !s.Fitted {
		return fmt.Errorf("%s: data.sheet is %q, but the sheets are %q", s.path, s.Sheet, sheets)
	}
	for _, name := range sheets {
		sheetRows, err := readSheet(workbook, name)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return annotateError(s.path, err)
		} else if sheetRows != nil {
			names, rows = append(names, name), sheetRows
		}
	}
	if len(names) > 1 {
		return fmt.Errorf("%s: the sheets %q all hold cells; save one as its own file, or for an experiment set data.sheet", s.path, names)
	}
	headerIndex := findHeader(rows[:min(len(rows), maxSampleRows)])
	if headerIndex < 0 {
		return fmt.Errorf("%s: found no header row", s.path)
	}
	header := rows[headerIndex].cells[:countFilledCells(rows[headerIndex].cells)]
	if err := s.onHeader(header); err != nil {
		return s.locateError(rows[headerIndex].line, err)
	}
	for _, r := range rows[headerIndex+1:] {
		if countFilledCells(r.cells) > len(header) {
			return s.locateError(r.line, newCellCountError(r, header))
		}
		typed := newTypedRow(r.line, len(header))
		for j, cell := range r.cells[:countFilledCells(r.cells)] {
			// A code such as 1.10 keeps its final zero, which a stored number does not have.
			if !strings.HasSuffix(cell, "0") {
				typed.setNumber(j, cell)
			} else {
				typed.cells[j] = cell
			}
		}
		if err := cmp.Or(s.onRow(typed), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// readSheet returns the non-blank rows. Numbers have their stored precision; dates and booleans, which are stored as numbers,
// have their displayed text.
func readSheet(workbook *excelize.File, name string) (rows []row, err error) {
	stored, err := workbook.GetRows(name, excelize.Options{RawCellValue: true})
	if err != nil {
		return nil, err
	}
	displayed, err := workbook.GetRows(name)
	if err != nil {
		return nil, err
	}
	for i, cells := range stored {
		for j := 0; i < len(displayed) && j < min(len(cells), len(displayed[i])); j++ {
			if text := displayed[i][j]; text != cells[j] && (text == "TRUE" || text == "FALSE" || datePattern.MatchString(text)) {
				cells[j] = text
			}
		}
		if countFilledCells(cells) > 0 {
			rows = append(rows, row{line: i + 1, cells: cells})
		}
	}
	return rows, nil
}
