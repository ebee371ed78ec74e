package reader

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// readLEAF reads the JSON files of the LEAF benchmark, one example at a time.
func readLEAF(ctx context.Context, path string, o Options) (*RawDataset, error) {
	files, err := o.findSplitFiles(path, ".json")
	if err != nil {
		return nil, err
	}
	blocks, err := readInParallel(ctx, files, func(f splitFile) ([]*Block, error) {
		return decodeFile(ctx, f.path, func(r io.Reader) ([]*Block, error) { return decodeLEAF(r, f, o) })
	})
	return &RawDataset{Blocks: slices.Concat(blocks...)}, err
}

type leafDecoder struct {
	jsonDecoder
	splitFile
	Options

	users, counts, hierarchies []string
	blocks                     map[string]*Block
	x, y                       exampleBuffer // buffers that all clients reuse
}

func decodeLEAF(r io.Reader, f splitFile, o Options) ([]*Block, error) {
	l := leafDecoder{jsonDecoder: jsonDecoder{jsontext.NewDecoder(newTextReader(r))}, splitFile: f, Options: o, blocks: map[string]*Block{}}
	err := l.readDocument("the file", func(key string) error {
		switch key {
		case "users":
			return l.readStrings(key, &l.users)
		case "hierarchies":
			return l.readStrings(key, &l.hierarchies)
		case "num_samples":
			return l.readStrings(key, &l.counts)
		case "user_data":
			return l.readObject(key, l.readClient)
		}
		return l.SkipValue()
	})
	if err != nil {
		return nil, err
	}
	return l.collectBlocks()
}

// collectBlocks returns the clients in the order of "users", after checking the lists against the data.
func (l *leafDecoder) collectBlocks() ([]*Block, error) {
	if l.users == nil {
		return nil, errors.New(`no "users" list; a LEAF file has users, num_samples and user_data`)
	}
	if l.counts != nil && len(l.counts) != len(l.users) || len(l.hierarchies) > 0 && len(l.hierarchies) != len(l.users) {
		return nil, fmt.Errorf("there are %d users, so num_samples and hierarchies need as many entries", len(l.users))
	}
	blocks := make([]*Block, len(l.users))
	for i, id := range l.users {
		b := l.blocks[id]
		if b == nil {
			return nil, fmt.Errorf("client %q is listed twice in users, or is missing from user_data", id)
		}
		if l.counts != nil && strings.TrimSuffix(l.counts[i], ".0") != strconv.Itoa(b.Len) {
			return nil, fmt.Errorf("client %q has %d examples, but num_samples says %.20s", id, b.Len, l.counts[i])
		}
		if len(l.hierarchies) > 0 {
			b.ClientGroup = l.hierarchies[i]
		}
		blocks[i] = b
		delete(l.blocks, id)
	}
	if len(l.blocks) > 0 {
		return nil, fmt.Errorf("client %q is in user_data but not in users", slices.Min(slices.Collect(maps.Keys(l.blocks))))
	}
	return blocks, nil
}

func (l *leafDecoder) readClient(id string) error {
	b := &Block{Origin: fmt.Sprintf("%s: client %q", l.path, id), Role: l.role, Client: NewConstantColumn(id)}
	l.x.reset()
	l.y.reset()
	err := l.readObject("its entry", func(key string) error {
		switch key {
		case "x":
			return l.readExamples(key, &l.x)
		case "y":
			return l.readExamples(key, &l.y)
		}
		return l.SkipValue()
	})
	if err == nil {
		err = b.setValues(&l.x, &l.y, l.Options)
	}
	if err != nil {
		return fmt.Errorf("client %q: %w", id, err)
	}
	l.blocks[id] = b
	return nil
}

func (l *leafDecoder) readExamples(key string, output *exampleBuffer) error {
	return l.readArray(key, func() error {
		example, err := l.ReadValue()
		if err != nil {
			return err
		}
		if err := output.add(example); err != nil {
			return fmt.Errorf("example %d: %s %w", output.len()+1, key, err)
		}
		return nil
	})
}

// readStrings reads a list of scalars, each as its string value or its JSON literal.
func (l *leafDecoder) readStrings(key string, output *[]string) error {
	*output = []string{}
	return l.readArray(key, func() error {
		if kind := l.PeekKind(); kind == '[' || kind == '{' {
			return fmt.Errorf("%s must be a flat list", key)
		}
		name, err := l.ReadToken()
		*output = append(*output, name.String())
		return err
	})
}

// An exampleBuffer collects a client's x or y: for each example, either nested lists of numbers or a string.
type exampleBuffer struct {
	numbers     []float64
	ends        []int // the end offset of each example in numbers
	shape       []int // of the first example
	firstRagged int   // the index of the first example whose shape differs, or 0
	text        []string

	scratch []int
}

func (v *exampleBuffer) reset() {
	*v = exampleBuffer{numbers: v.numbers[:0], ends: v.ends[:0], scratch: v.scratch}
}

func (v *exampleBuffer) len() int { return len(v.ends) + len(v.text) }

// add appends one example, which must be valid JSON.
func (v *exampleBuffer) add(example jsontext.Value) error {
	var err error
	if bytes.IndexByte(example, '"') >= 0 {
		err = v.addText(example)
	} else {
		err = v.addNumbers(example)
	}
	if err == nil && len(v.ends) > 0 && len(v.text) > 0 {
		return fmt.Errorf("is %.40s, but examples must be all numbers or all text", compactJSON(example))
	}
	return err
}

func (v *exampleBuffer) addText(example jsontext.Value) error {
	if example.Kind() == '"' {
		text, err := jsontext.AppendUnquote(nil, example)
		v.text = append(v.text, string(text))
		return err
	}
	const sent140Text = 4 // after the tweet's id, date, query and user; the split may follow
	var fields []string
	if json.Unmarshal(example, &fields) == nil && (len(fields) == sent140Text+1 || len(fields) == sent140Text+2) {
		if _, err := strconv.ParseFloat(fields[1], 64); err != nil { // a date, so these are not numbers in quotes
			v.text = append(v.text, fields[sent140Text])
			return nil
		}
	}
	return fmt.Errorf("is %.40s; it must be numbers without quotes, a string, or the five strings of a Sent140 tweet", compactJSON(example))
}

func compactJSON(v jsontext.Value) jsontext.Value {
	v = v.Clone()
	_ = v.Compact() // v is valid JSON
	return v
}

func (v *exampleBuffer) addNumbers(example []byte) error {
	var counts [maxRank + 1]int // the element count of each open list
	shape, depth, start := v.scratch[:0], 0, len(v.numbers)
	for i := 0; i < len(example); i++ {
		switch c := example[i]; {
		case c == '[':
			if counts[depth]++; depth == maxRank {
				return fmt.Errorf("has lists nested more than %d deep", maxRank)
			}
			if depth++; depth > len(shape) {
				shape = append(shape, -1)
			}
			counts[depth] = 0
		case c == ']':
			if shape[depth-1] >= 0 && shape[depth-1] != counts[depth] {
				return errors.New("has inner lists of unequal length")
			}
			shape[depth-1] = counts[depth]
			depth--
		case c > ',':
			number, size := parseJSONNumber(example[i:])
			if size == 0 {
				return fmt.Errorf("holds %.5q where a number is expected", example[i:])
			}
			v.numbers = append(v.numbers, number)
			counts[depth]++
			i += size - 1
		}
	}
	if CountElements(shape) != len(v.numbers)-start {
		return errors.New("mixes numbers and lists")
	}
	if len(v.ends) == 0 {
		v.shape = slices.Clone(shape)
	} else if v.firstRagged == 0 && !slices.Equal(shape, v.shape) {
		v.firstRagged = len(v.ends)
	}
	v.ends, v.scratch = append(v.ends, len(v.numbers)), shape
	return nil
}

// parseJSONNumber returns the JSON number or boolean at the start of text and its length, or a length of 0.
func parseJSONNumber(text []byte) (float64, int) {
	number, plain := parseDecimalPrefix(text, '.')
	size := plain
	for size < len(text) && (text[size] > ',' || text[size] == '+') && text[size] != ']' {
		size++
	}
	switch {
	case size == plain, text[0] == 'f':
	case text[0] == 't':
		number = 1
	case plain == 0:
		return 0, 0
	default:
		number, _ = strconv.ParseFloat(string(text[:size]), 64) // overflow gives an infinity, which Block.validate reports
	}
	return number, size
}

func (v *exampleBuffer) newRaggedError(key string) error {
	return fmt.Errorf("example %d: %s has %d numbers, but the first has shape %v; only tokens may differ in length",
		v.firstRagged+1, key, v.ends[v.firstRagged]-v.ends[v.firstRagged-1], v.shape)
}

// setValues copies a client's examples into the block.
func (b *Block) setValues(x, y *exampleBuffer, o Options) error {
	b.Len, b.Shape, b.Text = x.len(), x.shape, x.text
	if y.len() != b.Len && (y.len() > 0 || !o.Unlabeled) {
		return fmt.Errorf("x has %d examples, but y has %d", b.Len, y.len())
	}
	if y.firstRagged > 0 {
		return y.newRaggedError("y")
	}
	if err := checkMemory("its examples", 12*float64(len(x.numbers))+8*float64(len(y.numbers))); err != nil {
		return err
	}
	if b.Y, b.LabelShape = slices.Clone(y.numbers), y.shape; o.KeepExactArrays && len(x.numbers) > 0 {
		b.Exact = slices.Clone(x.numbers)
	}
	for _, label := range y.text {
		b.Label.Add(label)
	}
	if len(x.ends) > 0 {
		b.Floats = toFloat32(x.numbers)
	}
	if x.firstRagged > 0 {
		if !o.Tokens || len(x.shape) != 1 {
			return x.newRaggedError("x")
		}
		rows, start := make([][]float32, b.Len), 0
		for i, end := range x.ends {
			rows[i], start = b.Floats[start:end], end
		}
		if err := b.setSequences(rows); err != nil {
			return err
		}
	}
	if err := b.validate(); err != nil || o.Tokens {
		return err
	}
	b.compactPixels()
	return nil
}
