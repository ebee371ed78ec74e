package rundir

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/format/tensorboard"
)

const flushInterval = 200 * time.Millisecond

// A LogOffset is a byte offset in metrics.jsonl. A checkpoint holds one, to say which lines belong to it.
type LogOffset struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc"` // of the bytes before it
}

func (m *LogOffset) advance(line []byte) {
	m.Size += int64(len(line))
	m.CRC = crc32.Update(m.CRC, crc32.IEEETable, line)
}

// A Log appends to metrics.jsonl and to a TensorBoard event file.
type Log struct {
	file    *os.File
	out     *bufio.Writer
	events  *tensorboard.Writer
	offset  LogOffset
	flushed time.Time
}

// CheckLog returns an error unless metrics.jsonl is intact up to the offset.
func (d *Dir) CheckLog(offset LogOffset) error {
	var found LogOffset
	if err := d.visitLines(offset, func(line []byte) error { found.advance(line); return nil }); err != nil {
		return err
	}
	if found != offset {
		return fmt.Errorf("%s has been truncated or modified since the checkpoint; restore the original, or start a new run", d.Path(Metrics))
	}
	return nil
}

func (d *Dir) visitLines(until LogOffset, visit func(line []byte) error) error {
	f, err := os.Open(d.Path(Metrics))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	for r := bufio.NewReader(io.LimitReader(f, until.Size)); err == nil; {
		var line []byte
		if line, err = r.ReadBytes('\n'); err == nil {
			err = visit(line)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// OpenLog truncates metrics.jsonl at the offset, rewrites the TensorBoard events from the remaining lines, and opens
// both for appending.
func (d *Dir) OpenLog(offset LogOffset) (*Log, error) {
	old, _ := os.ReadDir(d.Path(TensorBoard))
	for _, e := range old {
		if strings.HasPrefix(e.Name(), "events.out.tfevents.") {
			if err := os.Remove(d.Path(TensorBoard, e.Name())); err != nil {
				return nil, err
			}
		}
	}
	events, err := tensorboard.Create(d.Path(TensorBoard), fs.FileMode(d.GetMode(TensorBoard)))
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path(Metrics), os.O_WRONLY|os.O_CREATE, fs.FileMode(d.GetMode(Metrics)))
	if err != nil {
		return nil, errors.Join(err, events.Close())
	}
	events.WriteHyperparameters(d.readHyperparameters())
	l := &Log{file: file, out: bufio.NewWriterSize(file, 1<<16), events: events, offset: offset}
	_, err = file.Seek(offset.Size, io.SeekStart)
	if err = errors.Join(err, file.Truncate(offset.Size), d.visitLines(offset, l.replay)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// readHyperparameters returns the settings of config.yaml, except for long lists and those of single clients.
func (d *Dir) readHyperparameters() Settings {
	const maxLength = 200
	settings, _ := ReadSettings(d.path) // a log needs no config.yaml
	maps.DeleteFunc(settings, func(key, value string) bool {
		return len(value) > maxLength || strings.HasPrefix(key, "train.clients.")
	})
	return settings
}

// Append writes a result as one line, and as TensorBoard scalars.
func (l *Log) Append(result fl.Result) error {
	line, err := json.Marshal(result)
	if err != nil {
		return fmt.Errorf("round %d: %w", result.Round, err)
	}
	line = append(line, '\n')
	if _, err := l.out.Write(line); err != nil {
		return err
	}
	l.offset.advance(line)
	l.writeScalars(result)
	return nil
}

// replay writes the scalars of a line that an earlier process logged.
func (l *Log) replay(line []byte) error {
	var result fl.Result
	err := json.Unmarshal(line, &result)
	l.writeScalars(result)
	return err
}

// writeScalars tags each metric with its JSON keys, joined by slashes.
func (l *Log) writeScalars(result fl.Result) {
	for key, value := range result.Metrics() {
		l.events.Scalar(strings.ReplaceAll(key, ".", "/"), result.Round, value)
	}
	if best := result.Best; best.Round > 0 {
		l.events.Scalar("best/round", result.Round, float64(best.Round))
		l.events.Scalar("best/value", result.Round, best.Value)
	}
	for section, table := range map[string]map[string]map[string]float64{"algorithm": result.Algorithm, "rewards": result.Rewards} {
		for _, row := range listFirstKeys(table) {
			for _, column := range listFirstKeys(table[row]) {
				l.events.Scalar(section+"/"+row+"/"+column, result.Round, table[row][column])
			}
		}
	}
}

func listFirstKeys[V any](m map[string]V) []string {
	const maxKeys = 100 // a map may have an entry for each of a million clients
	return slices.Sorted(maps.Keys(m))[:min(len(m), maxKeys)]
}

// Publish makes the lines so far visible to readers, at most once per flushInterval.
func (l *Log) Publish(now time.Time) error {
	if now.Sub(l.flushed) < flushInterval {
		return nil
	}
	l.flushed = now
	return l.flush()
}

func (l *Log) flush() error {
	if err := l.out.Flush(); err != nil {
		return err
	}
	return l.events.Flush()
}

// Offset returns the offset after the last line.
func (l *Log) Offset() LogOffset { return l.offset }

// Sync makes the lines so far durable, as they must be before a checkpoint refers to them.
func (l *Log) Sync() error {
	if err := l.flush(); err != nil {
		return err
	}
	return l.file.Sync()
}

// Close flushes and closes the files.
func (l *Log) Close() error { return errors.Join(l.out.Flush(), l.events.Close(), l.file.Close()) }
