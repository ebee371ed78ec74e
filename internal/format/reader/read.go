package reader

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

var formats = []struct {
	name       string
	read       func(ctx context.Context, path string, o Options) (*RawDataset, error)
	extensions []string
}{
	{"npz", readNPZ, []string{".npz", ".npy"}},
	{"idx", readIDXDataset, nil},
	{"parquet", readParquet, []string{".parquet"}},
	{"tff", readTFF, []string{".sqlite"}},
	{"cifar", readCIFAR, []string{".bin"}},
	{"images", readImages, imageExtensions},
	{"csv", newTableReader("csv"), []string{".csv", ".tsv"}},
	{"xlsx", newTableReader("xlsx"), []string{".xlsx"}},
	{"jsonl", newTableReader("jsonl"), []string{".jsonl", ".ndjson"}},
	{"leaf", readLEAF, []string{".json"}},
}

// Read reads a file or directory in the named format.
func Read(ctx context.Context, name, path string, o Options) (*RawDataset, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot read the data: %w", err)
	}
	for _, f := range formats {
		if f.name == name {
			return f.read(ctx, path, o)
		}
	}
	return nil, fmt.Errorf("unknown format %q", name)
}

// DetectFormat returns the format of a file or directory, from its file names. Among several formats it prefers the first in
// formats, where those that often hold metadata come last.
func DetectFormat(path string) (string, error) {
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("cannot read the data: %w", err)
	}
	best := len(formats)
	for _, file := range sampleFiles(path, 4) {
		for i, f := range formats[:best] {
			if slices.Contains(f.extensions, getExtension(file)) || f.name == "idx" && strings.Contains(filepath.Base(file), "idx3") {
				best = min(best, i)
			}
		}
	}
	if best == len(formats) {
		return "", fmt.Errorf("%s: found no file of a known format, such as .csv, .parquet, .npz, .json or .png; set data.format if it has another name", path)
	}
	return formats[best].name, nil
}

// unreadableExtensions are those of data files that no reader supports.
var unreadableExtensions = []string{
	".xls", ".xlsb", ".xlsm", ".ods", ".feather", ".arrow", ".orc", ".avro", ".h5", ".hdf5", ".pkl", ".pickle", ".sav", ".dta", ".arff", ".mat",
}

// extensionGroups are the extensions of files that one reader takes together.
var extensionGroups = map[string][]string{
	"csv": tableExtensions, "xlsx": tableExtensions, "jsonl": tableExtensions, "parquet": {".parquet"}, "npz": {".npz", ".npy"}, "leaf": {".json"},
}

// CheckMixedFormats rejects a data file that the reader of the named format would ignore, if it is next to that
// format's files or in a split directory.
func CheckMixedFormats(name, path string, o Options) error {
	ownExtensions, ok := extensionGroups[name]
	if !ok || !isDir(path) {
		return nil
	}
	dataExtensions := slices.Concat(append(slices.Collect(maps.Values(extensionGroups)), unreadableExtensions)...)
	isOwn := func(p string) bool { return slices.Contains(ownExtensions, getExtension(p)) }
	isDropped := func(p, ownPath string) bool {
		suffix, fileName := getExtension(p), o.parseFileName(p)
		isCompressed := slices.Contains([]string{".zip", ".bz2", ".xz", ".zst"}, suffix) && slices.Contains(tableExtensions, getExtension(getStem(p)))
		isData := isCompressed || slices.Contains(dataExtensions, suffix) ||
			slices.Contains([]string{".txt", ".dat", ".data"}, suffix) && (fileName.hasSplit || hasSameHeader(p, ownPath))
		return isData && !isOwn(p) && fileName.role != skipped && !isMetadata(p) && !o.isCentral(p)
	}
	directories, _, err := listDirectory(path)
	if err != nil {
		return err
	}
	for _, directory := range append(directories, path) {
		role, isSplit := o.findSplit(filepath.Base(directory))
		if directory != path && (!isSplit || role == skipped) {
			continue
		}
		_, paths, _ := listDirectory(directory) // the reader reports an error
		ownPath := ""
		if i := slices.IndexFunc(paths, isOwn); i >= 0 {
			ownPath = paths[i]
		}
		if i := slices.IndexFunc(paths, func(p string) bool { return isDropped(p, ownPath) }); i >= 0 && (directory != path || ownPath != "") {
			return fmt.Errorf("%s would not be read, since the other files are read as %s; convert it, or exclude it with "+
				"data.splits: {%q: skip} or data.format: %[2]s", paths[i], name, filepath.Base(paths[i]))
		}
	}
	return nil
}

// hasSameHeader reports whether the first lines of two text files have the same words, whatever their delimiters.
func hasSameHeader(path, otherPath string) bool {
	readWords := func(path string) (words []string) {
		_ = streamFile(context.Background(), path, func(r io.Reader) error { // an unreadable file has no header
			line, err := bufio.NewReader(io.LimitReader(newTextReader(r), sampleSize)).ReadString('\n')
			words = wordPattern.FindAllString(line, -1)
			return err
		})
		return words
	}
	words := readWords(path)
	return words != nil && slices.Equal(words, readWords(otherPath))
}

// sampleFiles lists the files in a directory, and recursively those in its first depth subdirectories.
func sampleFiles(path string, depth int) []string {
	directories, files, err := listDirectory(path)
	if err != nil {
		return []string{path}
	}
	for _, directory := range directories[:min(len(directories), depth)] {
		files = append(files, sampleFiles(directory, depth-1)...)
	}
	return files
}

// isMetadata reports whether a file is a single JSON object other than LEAF's, such as dataset_info.json.
func isMetadata(path string) bool {
	if !strings.EqualFold(filepath.Ext(path), ".json") {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	decoder := jsontext.NewDecoder(f)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return err != nil
	}
	for decoder.PeekKind() == '"' {
		if key, _ := decoder.ReadToken(); key.String() == "users" || key.String() == "user_data" {
			return false
		}
		_ = decoder.SkipValue() // an error ends the loop
	}
	_, _ = decoder.ReadToken()
	return decoder.PeekKind() != '{' // a second object means JSON Lines
}
