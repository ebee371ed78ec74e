// Package tensorboard writes scalars and hyperparameters to TensorBoard event files.
package tensorboard

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, from TensorFlow's event.proto and summary.proto.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	summaryValue     = 1
	valueTag         = 1
	valueSimple      = 2
	valueTensor      = 8
	valueMetadata    = 9
	metadataPlugin   = 1
	pluginName       = 1
	pluginContent    = 2
)

// A Writer appends scalars to one event file. It is buffered, and not safe for concurrent use.
type Writer struct {
	file *os.File
	out  *bufio.Writer
	now  func() time.Time
}

// Create starts a new event file in dir, which it creates if necessary. TensorBoard shows all files of a directory as one run.
func Create(dir string, mode os.FileMode) (*Writer, error) { return create(dir, mode, time.Now) }

func create(dir string, mode os.FileMode, now func() time.Time) (*Writer, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	// TensorBoard reads files in the order of their names.
	t := now()
	name := fmt.Sprintf("events.out.tfevents.%010d.starling.%09d", t.Unix(), t.Nanosecond())
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	w := &Writer{file, bufio.NewWriter(file), now}
	w.event(0, eventFileVersion, []byte("brain.Event:2"))
	return w, nil
}

// Scalar adds a value to the series named tag. An error in writing it is returned by Flush and Close.
func (w *Writer) Scalar(tag string, step int, value float64) {
	v := appendBytes(nil, valueTag, []byte(tag))
	v = protowire.AppendFixed32(protowire.AppendTag(v, valueSimple, protowire.Fixed32Type), math.Float32bits(float32(value)))
	w.event(step, eventSummary, appendBytes(nil, summaryValue, v))
}

// Flush makes the values so far visible to a running TensorBoard.
func (w *Writer) Flush() error { return w.out.Flush() }

// Close flushes and closes the file.
func (w *Writer) Close() error { return errors.Join(w.Flush(), w.file.Close()) }

// event writes one record: a length and an Event message, each followed by its checksum.
func (w *Writer) event(step int, field protowire.Number, content []byte) {
	seconds := float64(w.now().UnixMicro()) / 1e6
	e := protowire.AppendFixed64(protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type), math.Float64bits(seconds))
	if step != 0 {
		e = protowire.AppendVarint(protowire.AppendTag(e, eventStep, protowire.VarintType), uint64(step))
	}
	e = appendBytes(e, field, content)
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(e))), e} {
		_, _ = w.out.Write(binary.LittleEndian.AppendUint32(part, maskedCRC(part))) // out keeps its first error
	}
}

func appendBytes(message []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), content)
}

func maskedCRC(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xA282EAD8
}
