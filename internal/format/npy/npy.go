// Package npy reads and writes NumPy's array files, including those whose body is a pickle.
//
// The Go libraries for these formats allocate whatever size a file declares, so a corrupt file crashes the process.
// Here a file is a byte slice, arrays point into it, and every size is checked against the bytes present.
package npy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

const magic = "\x93NUMPY"

var headerPattern = regexp.MustCompile(`^\{\s*'descr':\s*'([^']+)',\s*'fortran_order':\s*(True|False),\s*'shape':\s*\(([\d, L]*)\)`)

// Decode returns the array in the content of a .npy file. The array aliases file.
func Decode(file []byte) (*Array, error) {
	if len(file) < 12 || string(file[:len(magic)]) != magic {
		return nil, errors.New("not a NumPy array file")
	}
	size, body := int64(binary.LittleEndian.Uint16(file[8:])), file[10:]
	if version := file[6]; version > 1 {
		size, body = int64(binary.LittleEndian.Uint32(file[8:])), file[12:]
	}
	if size > int64(len(body)) {
		return nil, errors.New("the array is truncated")
	}
	text, body := body[:size], body[size:]
	fields := headerPattern.FindSubmatch(text)
	if fields == nil {
		return nil, fmt.Errorf("the header %.80q does not describe an array with a scalar dtype", bytes.TrimSpace(text))
	}
	if string(fields[1]) == "|O" {
		value, err := Unpickle(body)
		if a, ok := value.(*Array); ok {
			return a, nil
		}
		return nil, cmp.Or(err, errCorrupt)
	}
	a := &Array{Type: string(fields[1]), Fortran: string(fields[2]) == "True", Data: body}
	for _, field := range strings.FieldsFunc(string(fields[3]), func(r rune) bool { return r < '0' || r > '9' }) {
		n, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("the shape (%s) is too large", fields[3])
		}
		a.Shape = append(a.Shape, n)
	}
	return a, a.Validate()
}

// WriteHeader starts a .npy file. The caller then writes the values, in row-major order.
func WriteHeader(w io.Writer, dtype string, shape []int) error {
	text := fmt.Appendf(nil, "{'descr': '%s', 'fortran_order': False, 'shape': (", dtype)
	for _, n := range shape {
		text = fmt.Appendf(text, "%d,", n)
	}
	text = append(text, "), }"...)
	text = append(text, strings.Repeat(" ", 63-(len(magic)+4+len(text))%64)...) // with the newline, a multiple of 64 bytes
	start := binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text)+1))
	_, err := w.Write(append(append(start, text...), '\n'))
	return err
}
