package reader

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/parquet-go/parquet-go"
	types "github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"
	"golang.org/x/sync/errgroup"
)

// readParquet reads tables, also in Hugging Face's layout. A column of images or of numeric lists is the only input.
func readParquet(ctx context.Context, path string, o Options) (*RawDataset, error) {
	files, err := o.findSplitFiles(path, ".parquet")
	if shards := filepath.Join(path, "data"); err != nil && isDir(shards) {
		files, err = o.findSplitFiles(shards, ".parquet")
	}
	if err != nil {
		return nil, err
	}
	p := &parquetTable{table: table{Options: o, decimal: '.'}}
	p.decoders.SetLimit(runtime.GOMAXPROCS(0))
	for i := 0; i < len(files) && err == nil; i++ {
		err = p.readFile(ctx, files[i])
	}
	if err := cmp.Or(p.decoders.Wait(), err); err != nil {
		return nil, err
	}
	c, err := p.finish()
	if err == nil && p.hasImages {
		err = c.finishImages(o)
	}
	return c, err
}

type parquetTable struct {
	table
	columns      []parquet.LeafColumn // by their index in a row
	logicalTypes []any                // the logical type of each column
	classNames   [][]string           // of each column
	inputIndex   int                  // the index of the image or list column, or -1
	hasImages    bool

	pending  *Block // the block whose inputs are being collected
	encoded  [][]byte
	lists    [][]float32
	exact    []float64 // the numbers of lists before rounding, under KeepExactArrays
	decoders errgroup.Group
}

func (p *parquetTable) readFile(ctx context.Context, f splitFile) (err error) {
	defer func() {
		if r := recover(); r != nil { // parquet-go does not validate the sizes that a file declares
			err = fmt.Errorf("%s: the file is corrupt: %v", f.path, r)
		}
	}()
	handle, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil {
		return err
	}
	content, err := parquet.OpenFile(handle, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return fmt.Errorf("%s: not a parquet file, or a truncated one: %w", f.path, err)
	}
	if err := p.readSchema(f, content); err != nil {
		return annotateError(f.path, err)
	}
	r := row{cells: make([]string, len(p.columns)), values: make([]float64, len(p.columns))}
	for _, group := range content.RowGroups() {
		if err := p.readRowGroup(ctx, group, &r); err != nil {
			return err
		}
	}
	return p.flush()
}

func (p *parquetTable) readSchema(f splitFile, content *parquet.File) error {
	var metadata struct { // Hugging Face's description of the columns
		Info struct {
			Features map[string]any `json:"features"`
		} `json:"info"`
	}
	if text, ok := content.Lookup("huggingface"); ok {
		if err := json.Unmarshal([]byte(text), &metadata); err != nil {
			return fmt.Errorf("its huggingface metadata: %w", err)
		}
	}
	p.columns, p.logicalTypes, p.classNames, p.inputIndex = nil, nil, nil, -1
	var header, classColumns []string
	for j, path := range content.Schema().Columns() {
		column, _ := content.Schema().Lookup(path...)
		name, names := path[0], getClassNames(metadata.Info.Features[path[0]])
		image := column.Node.Type().Kind() == parquet.ByteArray && getLogicalType(column) == nil
		if (image || column.MaxRepetitionLevel > 0) && p.isFeature(name) {
			if p.inputIndex >= 0 {
				return fmt.Errorf("columns %q and %q both hold images or lists; choose one with data.features", header[p.inputIndex], name)
			}
			p.inputIndex, p.hasImages, p.InputColumns = j, image, []string{name}
		} else if len(path) > 1 && !image && column.MaxRepetitionLevel == 0 {
			name += "." + path[len(path)-1]
		}
		header, p.columns, p.logicalTypes = append(header, name), append(p.columns, column), append(p.logicalTypes, getLogicalType(column))
		if p.classNames = append(p.classNames, names); names != nil {
			classColumns = append(classColumns, name)
		}
	}
	if p.Labels == nil && len(classColumns) == 1 {
		p.Labels = classColumns
	}
	if p.hasExternalInputs = p.inputIndex >= 0; p.hasExternalInputs && len(p.Features) > 1 {
		return fmt.Errorf("column %q holds images or lists, so it must be the only one in data.features", header[p.inputIndex])
	}
	if err := p.startFile(f, header); err != nil {
		return err
	}
	if p.hasExternalInputs && p.Features != nil {
		p.InputColumns[0] = p.chooseName(p.Features[0], p.InputColumns[0])
	}
	for _, j := range p.labels {
		if p.columns[j].MaxRepetitionLevel > 0 || j == p.inputIndex {
			return fmt.Errorf("the label column %q must hold one value in each row; store one-hot labels or several targets as one column each, and list those in data.targets", header[j])
		}
	}
	if p.hasExternalInputs && !p.hasImages && !p.Tokens && !p.Fitted && p.Features == nil {
		others := p.listOtherColumns(append([]int{p.inputIndex, p.client, p.group}, p.labels...))
		if i := slices.IndexFunc(others, p.isFeature); i >= 0 {
			return fmt.Errorf("column %q holds lists, so it would be the only input, without %q; "+
				"set data.features: [%[1]s] for the lists, or data.exclude: [%[1]s] for the other columns", header[p.inputIndex], others[i])
		}
	}
	if len(p.labels) == 1 && !p.NumericLabels {
		if p.Classes = p.classNames[p.labels[0]]; p.Classes != nil {
			p.listedLabels = p.newListedSet(p.Classes)
		}
	}
	for i, f := range p.features {
		if names := p.classNames[p.inputs[i]]; names != nil && f.listed == nil {
			f.listed = p.newListedSet(names)
		}
	}
	return nil
}

func getClassNames(feature any) (names []string) {
	fields, _ := feature.(map[string]any)
	list, _ := fields["names"].([]any)
	for _, name := range list {
		names = append(names, fmt.Sprint(name))
	}
	return names
}

func (p *parquetTable) readRowGroup(ctx context.Context, group parquet.RowGroup, r *row) error {
	rows, batch := group.Rows(), make([]parquet.Row, 256)
	defer rows.Close()
	for ctx.Err() == nil {
		n, readErr := rows.ReadRows(batch)
		for _, values := range batch[:n] {
			if err := p.addValues(r, values); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) && !errors.Is(readErr, io.ErrUnexpectedEOF) {
			return nil
		} else if readErr != nil || n == 0 {
			return annotateError(p.file.path, cmp.Or(readErr, io.ErrUnexpectedEOF))
		}
	}
	return ctx.Err()
}

func (p *parquetTable) addValues(r *row, values parquet.Row) error {
	var encoded []byte
	var list []float64
	r.line++
	for _, v := range values {
		switch j := v.Column(); {
		case j != p.inputIndex:
			r.cells[j], r.values[j] = p.convertValue(j, v)
			if !utf8.ValidString(r.cells[j]) && (j == p.client || j == p.group || slices.Contains(p.labels, j) || !p.isText && slices.Contains(p.inputs, j)) {
				return p.newCellError(r.line, j, "holds %.40q, which is not UTF-8 text", r.cells[j])
			}
			if p.classNames[j] != nil && r.cells[j] == "" && !r.isNumeric(j) && !v.IsNull() && !p.DropUnlabeled && !p.Unlabeled && slices.Contains(p.labels, j) {
				return p.newCellError(r.line, j, "has no label, but %v, which is not a class index; skip the file with data.splits, or set data.missing: drop", v)
			}
		case p.hasImages:
			encoded = slices.Clone(v.ByteArray())
		case !v.IsNull():
			text, number := p.convertValue(j, v)
			if list = append(list, number); text != "" {
				return p.newCellError(r.line, j, "holds a list with %.40q; expected numbers", text)
			}
		case p.columns[j].Node.Optional() && v.DefinitionLevel() == p.columns[j].MaxDefinitionLevel-1 && !p.Legacy: // a null element
			list = append(list, math.NaN())
		}
	}
	if kept, err := p.addRow(*r); !kept || !p.hasExternalInputs {
		return err
	}
	if p.block != p.pending {
		if err := p.flush(); err != nil {
			return err
		}
		p.pending = p.block
	}
	if p.encoded, p.lists = append(p.encoded, encoded), append(p.lists, toFloat32(list)); p.KeepExactArrays {
		p.exact = append(p.exact, list...)
	}
	return nil
}

// flush sets the inputs of the pending block. Images are decoded in the background.
func (p *parquetTable) flush() error {
	b, encoded, lists := p.pending, p.encoded, p.lists
	if p.pending, p.encoded, p.lists = nil, nil, nil; b == nil {
		return nil
	}
	if p.hasImages {
		p.decoders.Go(func() error { return b.setImages(p.Options, func(i int) ([]byte, error) { return encoded[i], nil }) })
		return nil
	}
	b.Exact, p.exact = p.exact, nil
	for i, list := range lists {
		isInvalid := func(v float32) bool { return math.IsInf(float64(v), 0) || p.Tokens && IsNonFinite(v) }
		if len(list) != len(lists[0]) && !p.Tokens || len(list) == 0 || slices.ContainsFunc(list, isInvalid) {
			return fmt.Errorf("%s: column %q must hold finite numbers or nulls, as many in each row, or else tokens without nulls", b.Locate(i), p.header[p.inputIndex])
		}
		p.HasNulls = p.HasNulls || slices.ContainsFunc(list, IsNonFinite)
	}
	return annotateError(b.Origin, b.setSequences(lists))
}

// convertValue returns a value of column j as a string or as a number. The number is NaN for a string or a null.
func (p *parquetTable) convertValue(j int, v parquet.Value) (string, float64) {
	var text string
	switch v.Kind() {
	case parquet.Float:
		return "", float64(v.Float())
	case parquet.Double:
		return "", v.Double()
	case parquet.Int32:
		return p.convertInteger(j, int64(v.Int32()), uint64(v.Uint32()))
	case parquet.Int64:
		return p.convertInteger(j, v.Int64(), v.Uint64())
	case parquet.Boolean:
		text = strconv.FormatBool(v.Boolean())
	case parquet.ByteArray, parquet.FixedLenByteArray, parquet.Int96:
		if decimal, ok := p.logicalTypes[j].(*types.DecimalType); ok {
			return "", decodeTwosComplement(v.Bytes()) / math.Pow10(int(decimal.Scale))
		} else if _, ok := p.logicalTypes[j].(*types.Float16Type); ok {
			return "", float64(float16.Frombits(binary.LittleEndian.Uint16(v.Bytes())).Float32())
		} else if text = string(v.Bytes()); v.Kind() != parquet.ByteArray {
			text = fmt.Sprintf("0x%x", text)
		}
	}
	return text, math.NaN()
}

// convertInteger interprets a stored integer by its column's logical type.
func (p *parquetTable) convertInteger(j int, signed int64, unsigned uint64) (string, float64) {
	text, number := "", float64(signed)
	switch logicalType := p.logicalTypes[j].(type) {
	case *types.DecimalType:
		return "", number / math.Pow10(int(logicalType.Scale))
	case *types.DateType, *types.TimeType, *types.TimestampType: // not numeric, as in a CSV file
		return fmt.Sprint("time ", signed), math.NaN()
	case *types.IntType:
		if !logicalType.IsSigned && signed < 0 {
			return strconv.FormatUint(unsigned, 10), math.NaN()
		}
	}
	switch names := p.classNames[j]; {
	case names != nil && !p.NumericLabels && j != p.client:
		if number = math.NaN(); signed >= 0 && signed < int64(len(names)) {
			text = names[signed]
		}
	case math.Abs(number) >= 1<<53: // as a string, a long id keeps all its digits
		text, number = strconv.FormatInt(signed, 10), math.NaN()
	}
	return text, number
}

func decodeTwosComplement(bigEndian []byte) float64 {
	n := new(big.Int).SetBytes(bigEndian)
	if len(bigEndian) > 0 && bigEndian[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bigEndian))))
	}
	v, _ := n.Float64()
	return v
}

// getLogicalType returns a column's logical type, or nil.
func getLogicalType(column parquet.LeafColumn) any {
	if t := column.Node.Type().LogicalType(); t != nil {
		return t.Value
	}
	return nil
}
