package bridge

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/starling/starling/internal/memlimit"
)

// A packet is one message in either direction. Its encoding is little-endian: four uint32 (the conversation, the
// lengths of the method and of the body, and the blob count), each blob's length as a uint64, the method, the body and
// the blobs.
type packet struct {
	conversation uint32
	method       string // empty in a response, or errorMethod
	body         []byte // JSON; empty means null
	blobs        blobList
}

// errorMethod marks a response whose body is a [failure].
const errorMethod = "error"

const (
	headerLength  = 16
	maxJSONLength = 1 << 30
	maxBlobCount  = 1 << 24
)

// A blobList holds the binary data of a packet, which its JSON refers to by index.
type blobList [][]byte

func (b *blobList) add(blob []byte) (index int) {
	*b = append(*b, blob)
	return len(*b) - 1
}

func newPacket(method string, body any, blobs blobList) packet {
	encoded, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err)
	}
	return packet{method: method, body: encoded, blobs: blobs}
}

func newErrorPacket(err error) packet { return newPacket(errorMethod, newFailure(err), nil) }

// decodeBody returns the body of p. Python's side is part of this program, so it panics if that has another type.
func decodeBody[T any](p packet) (body T) {
	if err := json.Unmarshal(p.body, &body, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)); err != nil {
		panic(fmt.Errorf("decoding a %T from Python: %w", body, err))
	}
	return body
}

func readPacket(r io.Reader) (p packet, err error) {
	var header [headerLength]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return p, err
	}
	getField := func(i int) int { return int(binary.LittleEndian.Uint32(header[4*i:])) }
	methodLength, jsonLength, blobCount := getField(1), getField(2), getField(3)
	if methodLength+jsonLength > maxJSONLength || blobCount > maxBlobCount {
		return p, fmt.Errorf("a packet has %d bytes of JSON and %d blobs; the limits are %d and %d", jsonLength, blobCount, maxJSONLength, maxBlobCount)
	}
	p.conversation = binary.LittleEndian.Uint32(header[:])
	buffer, err := readBytes(r, "a message from Python", uint64(8*blobCount+methodLength+jsonLength))
	if err != nil {
		return p, err
	}
	for i := range blobCount {
		blob, err := readBytes(r, "a tensor from Python", binary.LittleEndian.Uint64(buffer[8*i:]))
		if err != nil {
			return p, err
		}
		p.blobs.add(blob)
	}
	p.method, p.body = string(buffer[8*blobCount:][:methodLength]), buffer[8*blobCount+methodLength:]
	return p, nil
}

// readBytes reads length bytes, if they fit in memory. subject names them in that error.
func readBytes(r io.Reader, subject string, length uint64) ([]byte, error) {
	if length > 1<<20 {
		if err := memlimit.Check(subject, float64(length)); err != nil {
			return nil, err
		}
	}
	buffer := make([]byte, length)
	_, err := io.ReadFull(r, buffer)
	return buffer, err
}

func writePacket(w *bufio.Writer, p packet) error {
	header := w.AvailableBuffer()
	for _, n := range []uint32{p.conversation, uint32(len(p.method)), uint32(len(p.body)), uint32(len(p.blobs))} {
		header = binary.LittleEndian.AppendUint32(header, n)
	}
	for _, blob := range p.blobs {
		header = binary.LittleEndian.AppendUint64(header, uint64(len(blob)))
	}
	for _, part := range append([][]byte{append(header, p.method...), p.body}, p.blobs...) {
		_, _ = w.Write(part) // Flush returns the error
	}
	return w.Flush()
}

// viewAs views a blob as numbers, which are little-endian wherever Starling runs.
func viewAs[T float32 | float64](blob []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(blob))), len(blob)/int(unsafe.Sizeof(T(0))))
}

// viewAsBytes is the inverse of [viewAs].
func viewAsBytes[T float32 | float64](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(T(0))))
}

// A number is a float that is a string in JSON, whose numbers exclude NaN and infinity.
type number float64

func (n number) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(n), 'g', -1, 64), nil
}

func (n *number) UnmarshalText(text []byte) error {
	value, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	*n = number(value)
	return err
}

func convertNumbers(numbers map[string]number) map[string]float64 {
	floats := make(map[string]float64, len(numbers))
	for name, value := range numbers {
		floats[name] = float64(value)
	}
	return floats
}
