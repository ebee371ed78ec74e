package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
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

// Format is the version of the checkpoints that this build writes.
const Format = 1

const (
	manifestName = "manifest"
	firstLine    = "starling checkpoint %d\n"
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A manifest names the segments of one checkpoint. Its file is a line with the format, a line of JSON, the header,
// and the CRC-32C of all that. The rename of that file switches checkpoints atomically.
type manifest struct {
	Number   int       `json:"number"`   // counts the checkpoints written to this directory
	Segments []segment `json:"segments"` // oldest first; a key's last record is its value
}

func (m manifest) write(dir string, header []byte) error {
	index, err := json.Marshal(m)
	if err != nil {
		return err
	}
	prefix := fmt.Appendf(nil, firstLine+"%s\n", Format, index)
	sum := crc32.Update(crc32.Checksum(prefix, castagnoli), castagnoli, header)
	return atomicfile.Write(filepath.Join(dir, manifestName), func(w io.Writer) error {
		_, err := io.Copy(w, io.MultiReader(bytes.NewReader(prefix), bytes.NewReader(header), bytes.NewReader(le.AppendUint32(nil, sum))))
		return err
	})
}

func readManifest(dir string) (m manifest, header []byte, err error) {
	path := filepath.Join(dir, manifestName)
	file, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A first checkpoint that was interrupted leaves only segment 1. Any other proves that there was a manifest.
		if slices.ContainsFunc(listFiles(dir), func(name string) bool { return parseSegmentNumber(name) > 1 }) {
			return m, nil, newCorruptFileError(path, "it is missing")
		}
		return m, nil, fmt.Errorf("no checkpoint in %s: %w", dir, fs.ErrNotExist)
	}
	if err != nil {
		return m, nil, err
	}
	var format int
	if _, err := fmt.Fscanf(bytes.NewReader(file), firstLine, &format); err != nil {
		return m, nil, newCorruptFileError(path, "its first line is invalid")
	}
	if format > Format {
		return m, nil, fmt.Errorf("%s has checkpoint format %d, and this build reads up to %d; use a newer Starling", path, format, Format)
	}
	body, sum := file[:len(file)-crc32.Size], file[len(file)-crc32.Size:]
	parts := bytes.SplitN(body, []byte{'\n'}, 3)
	if crc32.Checksum(body, castagnoli) != le.Uint32(sum) || len(parts) != 3 || json.Unmarshal(parts[1], &m) != nil {
		return m, nil, newCorruptFileError(path, checksumMismatch)
	}
	return m, parts[2], nil
}

const checksumMismatch = "its content does not match its checksum"

func newCorruptFileError(path, reason string) error {
	return fmt.Errorf("checkpoint file %s is damaged: %s; restore it from a copy, or start a new run", path, reason)
}

// removeUnusedSegments deletes the segments that m does not name. A failure only wastes space.
func (m manifest) removeUnusedSegments(dir string) {
	for _, name := range listFiles(dir) {
		number := parseSegmentNumber(name)
		named := slices.ContainsFunc(m.Segments, func(g segment) bool { return g.name() == name })
		if number > 0 && !named {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
}

func listFiles(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), "*") // the pattern is valid
	return names
}
