package reader

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// scanJSONLines reads one JSON object from each line. The columns are the keys of all lines, which a first pass finds;
// an absent key or a null is an empty cell.
func (s scanner) scanJSONLines(ctx context.Context, r io.Reader) error {
	var header []string
	columns := map[string]int{}
	err := s.visitMembers(r, func(_ int, key string, _ jsontext.Value) error {
		if _, ok := columns[key]; !ok {
			columns[key], header = len(header), append(header, key)
		}
		return nil
	})
	if err != nil {
		return err
	} else if header == nil {
		return fmt.Errorf("%s: there are no examples", s.path)
	} else if err := s.onHeader(header); err != nil {
		return annotateError(s.path, err)
	}
	var current row
	err = streamFile(ctx, s.path, func(r io.Reader) error {
		return s.visitMembers(r, func(line int, key string, value jsontext.Value) error {
			if line != current.line {
				if current.line > 0 {
					if err := s.onRow(current); err != nil {
						return err
					}
				}
				current = newTypedRow(line, len(header))
			}
			return s.locateError(line, s.setMember(current, columns[key], key, value))
		})
	})
	if err != nil {
		return err
	}
	return s.onRow(current)
}

func (s scanner) setMember(r row, j int, key string, value jsontext.Value) error {
	switch value.Kind() {
	case '0':
		r.setNumber(j, string(value))
	case '"':
		text, err := jsontext.AppendUnquote(nil, value)
		r.cells[j] = string(text)
		return err
	case 't', 'f':
		r.cells[j] = string(value)
	case '[', '{':
		if s.isFeature(key) || containsColumn(s.Labels, key) {
			return fmt.Errorf("column %q holds a list or an object; store each element, such as each of a one-hot label, "+
				"under its own key, or set data.exclude: [%[1]s]", key)
		}
	}
	return nil
}

// visitMembers calls visit with each member of each line's object.
func (s scanner) visitMembers(r io.Reader, visit func(line int, key string, value jsontext.Value) error) error {
	lines, decoder := bufio.NewScanner(newTextReader(r)), jsonDecoder{new(jsontext.Decoder)}
	lines.Buffer(nil, maxRowSize)
	for line := 1; lines.Scan() && lines.Err() == nil; line++ { // after a read error, the last line is incomplete
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		decoder.Reset(bytes.NewReader(lines.Bytes()))
		var visitErr error // unlike a syntax error, it already has its location
		if err := decoder.readDocument("each line", func(key string) error {
			value, err := decoder.ReadValue()
			if err == nil {
				visitErr = visit(line, key, value)
			}
			return cmp.Or(err, visitErr)
		}); err != nil {
			return cmp.Or(visitErr, s.locateError(line, err))
		}
	}
	return annotateError(s.path, lines.Err())
}

// A jsonDecoder iterates over the objects and arrays of a JSON stream. Each callback must consume one value.
type jsonDecoder struct{ *jsontext.Decoder }

func (d jsonDecoder) readObject(subject string, readMember func(key string) error) error {
	return d.readContainer('{', '}', subject, "a JSON object", func() error {
		key, err := d.ReadToken()
		if err != nil {
			return err
		}
		return readMember(key.String())
	})
}

func (d jsonDecoder) readArray(subject string, readElement func() error) error {
	return d.readContainer('[', ']', subject, "a list", readElement)
}

func (d jsonDecoder) readContainer(opening, closing jsontext.Kind, subject, expected string, readElement func() error) error {
	token, err := d.ReadToken()
	if err == nil && token.Kind() != opening {
		return fmt.Errorf("%s must be %s", subject, expected)
	}
	for err == nil && d.PeekKind() != closing {
		err = readElement()
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

// readDocument is readObject for a stream that must end after the object.
func (d jsonDecoder) readDocument(subject string, readMember func(key string) error) error {
	err := d.readObject(subject, readMember)
	if err == nil {
		if _, end := d.ReadToken(); !errors.Is(end, io.EOF) {
			err = cmp.Or(end, fmt.Errorf("%s must be one JSON object, but another value follows it", subject))
		}
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = fmt.Errorf("invalid JSON at byte %d, in %.80q: %w", syntax.ByteOffset, cmp.Or(syntax.JSONPointer, "/"), syntax.Err)
	}
	return err
}
