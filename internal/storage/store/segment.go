package store

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/starling/starling/internal/storage/atomicfile"
)

// A segment is an immutable file of records: a key and a length, as little-endian int64s, and that many bytes.
type segment struct {
	Number int    `json:"number"` // of the checkpoint that wrote it
	Size   int64  `json:"size"`
	CRC    uint32 `json:"crc32c"`
}

const recordHeader = 16

func (g segment) name() string { return fmt.Sprintf("clients-%06d", g.Number) }

// parseSegmentNumber returns the number in the name of a segment or of its temporary file, and 0 for any other name.
func parseSegmentNumber(name string) (number int) {
	_, _ = fmt.Sscanf(name, "clients-%d", &number)
	return number
}

// check verifies that the segment's file exists and has the recorded size.
func (g segment) check(dir string) error {
	path := filepath.Join(dir, g.name())
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return newCorruptFileError(path, "it is missing")
	case err == nil && info.Size() != g.Size:
		return newCorruptFileError(path, fmt.Sprintf("it has %d bytes, not %d", info.Size(), g.Size))
	}
	return err
}

func (s *Store) writeSegment(dir string, number int, keys []int) (segment, error) {
	g, sum := segment{Number: number}, crc32.New(castagnoli)
	err := atomicfile.Write(filepath.Join(dir, g.name()), func(w io.Writer) (err error) {
		w = io.MultiWriter(w, sum)
		var header, data []byte
		for _, key := range keys {
			if data, err = s.allocator.read(s.values[key], data); err != nil {
				return err
			}
			header = le.AppendUint64(le.AppendUint64(header[:0], uint64(key)), uint64(len(data)))
			for _, part := range [][]byte{header, data} {
				if _, err := w.Write(part); err != nil {
					return err
				}
				g.Size += int64(len(part))
			}
		}
		return nil
	})
	g.CRC = sum.Sum32()
	return g, err
}

// read calls visit for each record, with data that is valid only during the call. It verifies the checksum at the end.
func (g segment) read(dir string, visit func(key int, data []byte) error) error {
	if err := g.check(dir); err != nil {
		return err
	}
	f, err := os.Open(filepath.Join(dir, g.name()))
	if err != nil {
		return err
	}
	defer f.Close()
	sum := crc32.New(castagnoli)
	r := bufio.NewReaderSize(io.TeeReader(f, sum), 1<<16)
	var header [recordHeader]byte
	var data []byte
	remaining := g.Size
	for remaining >= recordHeader {
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return err
		}
		remaining -= recordHeader
		key, size := int(le.Uint64(header[:])), le.Uint64(header[8:])
		if size > uint64(remaining) {
			return newCorruptFileError(f.Name(), "a record extends past the end of the file")
		}
		data = slices.Grow(data[:0], int(size))[:size]
		if _, err := io.ReadFull(r, data); err != nil {
			return err
		}
		remaining -= int64(size)
		if err := visit(key, data); err != nil {
			return err
		}
	}
	if remaining != 0 || sum.Sum32() != g.CRC {
		return newCorruptFileError(f.Name(), checksumMismatch)
	}
	return nil
}
