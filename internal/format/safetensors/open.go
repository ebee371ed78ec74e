package safetensors

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// A Stored tensor is one whose values are still in its file.
type Stored struct {
	Shape   []int
	Integer bool

	entry
	path      string
	dataStart int64
}

// ReadHeaders returns the tensors of a file, or of a sharded checkpoint's index, without reading their values.
func ReadHeaders(path string) (map[string]Stored, error) {
	if !isIndex(path) {
		return readHeader(path)
	}
	shardByTensor, shards, err := readIndex(path)
	if err != nil {
		return nil, err
	}
	tensors := map[string]Stored{}
	for _, shard := range shards {
		stored, err := readHeader(filepath.Join(filepath.Dir(path), shard))
		if err != nil {
			return nil, err
		}
		maps.DeleteFunc(stored, func(name string, _ Stored) bool { return shardByTensor[name] != shard })
		maps.Copy(tensors, stored)
	}
	return tensors, nil
}

func readHeader(path string) (_ map[string]Stored, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	entries, dataStart, err := decodeHeader(file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	tensors := make(map[string]Stored, len(entries))
	for _, e := range entries {
		tensors[e.name] = Stored{e.Shape, dtypes[e.Type].integer, e, path, dataStart}
	}
	return tensors, nil
}

// decodeHeader reads and validates the header of a file of the given size, and returns the offset of its data.
func decodeHeader(file io.ReaderAt, size int64) (entries []entry, dataStart int64, err error) {
	var start [lengthSize + 1]byte
	if _, err := file.ReadAt(start[:], 0); err != nil || start[lengthSize] != '{' {
		return nil, 0, errors.New("not a safetensors file; from PyTorch, use safetensors.torch.save_file(model.state_dict(), path)")
	}
	n := littleEndian.Uint64(start[:])
	if n > maxHeader {
		return nil, 0, fmt.Errorf("the header claims %d bytes; the limit is %d", n, maxHeader)
	}
	if dataStart = lengthSize + int64(n); dataStart > size {
		return nil, 0, fmt.Errorf("the file is truncated: its header needs %d bytes and has %d", n, size-lengthSize)
	}
	header := make([]byte, n)
	if _, err = file.ReadAt(header, lengthSize); err == nil {
		entries, err = parseHeader(header)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("header: %w", err)
	}
	return entries, dataStart, checkLayout(entries, int(size-dataStart))
}

// ReadValues converts the tensor to float32, into values, which has its element count.
func (s Stored) ReadValues(values []float32) error {
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	const chunkLength = 1 << 15
	dtype, offset := dtypes[s.Type], s.dataStart+int64(s.Offsets[0])
	buffer := make([]byte, min(chunkLength, len(values))*dtype.size)
	for chunk := range slices.Chunk(values, chunkLength) {
		count, err := file.ReadAt(buffer[:len(chunk)*dtype.size], offset)
		if offset += int64(count); err != nil {
			return fmt.Errorf("%s: tensor %q: %w", s.path, s.name, err)
		}
		s.decodeValues(chunk, buffer)
	}
	return nil
}

// decodeValues converts the start of data. The common types have loops without a call for each value.
func (s Stored) decodeValues(values []float32, data []byte) {
	switch dtype := dtypes[s.Type]; {
	case s.Type == "F32" && !cpu.IsBigEndian:
		copy(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values)), data)
	case s.Type == "BF16":
		for i := range values {
			values[i] = math.Float32frombits(uint32(data[2*i+1])<<24 | uint32(data[2*i])<<16)
		}
	default:
		for i := range values {
			values[i] = dtype.value(data[i*dtype.size:])
		}
	}
}
