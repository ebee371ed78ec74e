package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zip"

	"github.com/starling/starling/internal/format/npy"
)

// Files next to the split directories of the npz layout.
const (
	ManifestFile = "config.json"
	CentralFile  = "central.npz"
)

// A Manifest is PFLlib's description of an npz directory, extended with client ids so that file names need not hold them.
type Manifest struct {
	Clients int      `json:"num_clients"`
	Classes int      `json:"num_classes,omitzero"`
	Vocab   int      `json:"vocab_size,omitzero"`
	Scaled  bool     `json:"scaled,omitzero"`
	Labels  []string `json:"class_labels,omitempty"`
	IDs     []string `json:"client_ids,omitempty"` // of the files 0.npz, 1.npz, ...
	Groups  []string `json:"client_groups,omitempty"`

	TargetMean []float64 `json:"target_mean,omitempty"`
	TargetStd  []float64 `json:"target_std,omitempty"`
}

// MaxClasses limits the class count of a dataset, since each class adds a row to the model's weights.
const MaxClasses = 1 << 18

// readNPZ reads a directory with a NumPy archive for each client and split, or a single archive.
func readNPZ(ctx context.Context, path string, o Options) (*RawDataset, error) {
	files, err := o.findSplitFiles(path, ".npz", ".npy")
	if err != nil {
		return nil, err
	}
	var m Manifest
	perClient := false
	switch {
	case !isDir(path):
		m.Scaled = o.isInScaledDirectory(path)
	case filepath.Dir(files[0].path) == filepath.Clean(path): // top-level files are clients, unless some are test data
		perClient = len(files) > 1 && files[len(files)-1].role == Train
	default:
		perClient = true
		if m, err = readManifest(filepath.Join(path, ManifestFile)); err != nil {
			return nil, err
		}
		if _, err := os.Stat(filepath.Join(path, CentralFile)); err == nil {
			files = append(files, splitFile{filepath.Join(path, CentralFile), Central})
		}
	}
	blocks, err := readInParallel(ctx, files, func(f splitFile) ([]*Block, error) {
		blocks, err := o.readArchive(f)
		for _, b := range blocks {
			if perClient && f.role != Central {
				m.assignClient(b)
			}
		}
		return blocks, annotateError(f.path, err)
	})
	c := &RawDataset{Blocks: slices.Concat(blocks...), Classes: m.Labels, VocabSize: m.Vocab, Scaled: m.Scaled, HasFinalSplits: m.IDs != nil}
	if c.TargetMean, c.TargetStd = m.TargetMean, m.TargetStd; err == nil {
		err = m.checkTargetScaling(c.Blocks)
	}
	for i := len(c.Classes); i < m.Classes; i++ {
		c.Classes = append(c.Classes, strconv.Itoa(i))
	}
	if err == nil && m.Labels != nil && !o.NumericLabels {
		err = c.NameClasses()
	}
	return c, err
}

// isInScaledDirectory reports whether an archive is in a directory whose manifest declares scaled inputs.
func (o Options) isInScaledDirectory(path string) bool {
	dir := filepath.Dir(path)
	if _, ok := o.findSplit(filepath.Base(dir)); ok {
		dir = filepath.Dir(dir)
	} else if filepath.Base(path) != CentralFile {
		return false
	}
	m, _ := readManifest(filepath.Join(dir, ManifestFile)) // an unreadable manifest declares nothing
	return m.Scaled
}

func readManifest(path string) (m Manifest, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, nil
	} else if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err == nil && m.Classes > MaxClasses {
		err = fmt.Errorf("num_classes is %d, over the limit of %d", m.Classes, MaxClasses)
	}
	return m, annotateError(path, err)
}

func (m Manifest) checkTargetScaling(blocks []*Block) error {
	for _, b := range blocks {
		isValid := len(m.TargetMean) == b.TargetCount() && len(m.TargetStd) == b.TargetCount() && !slices.ContainsFunc(m.TargetStd, func(std float64) bool { return std <= 0 })
		if m.TargetStd != nil && b.TargetCount() > 0 && !isValid {
			return fmt.Errorf("%s: a label has %d numbers, so %s needs as many in target_mean, and positive ones in target_std", b.Origin, b.TargetCount(), ManifestFile)
		}
	}
	return nil
}

// assignClient sets a block's client from the name of its file.
func (m Manifest) assignClient(b *Block) {
	id := strings.TrimSuffix(filepath.Base(b.Origin), filepath.Ext(b.Origin))
	split := filepath.Base(filepath.Dir(b.Origin))
	if strings.HasPrefix(id, split) && strings.HasSuffix(id[len(split):], "_") { // GPFL's train/train7_.npz
		id = id[len(split) : len(id)-1]
	}
	if i, err := strconv.Atoi(id); err == nil && i >= 0 && i < len(m.IDs) {
		id = m.IDs[i]
		if i < len(m.Groups) {
			b.ClientGroup = m.Groups[i]
		}
	}
	b.Client = NewConstantColumn(id)
}

// NameClasses replaces labels that are indices of the declared classes with their names.
func (c *RawDataset) NameClasses() error {
	for _, b := range c.Blocks {
		if len(b.Y) != b.Len {
			continue
		}
		b.Label = StringColumn{Names: c.Classes, Codes: make([]int32, b.Len)}
		for i, y := range b.Y {
			if b.Label.Codes[i] = int32(y); y < 0 || y >= float64(len(c.Classes)) || y != float64(int32(y)) {
				return fmt.Errorf("%s: the label is %v, but the data declares classes 0 to %d", b.Locate(i), y, len(c.Classes)-1)
			}
		}
		b.Y = nil
	}
	return nil
}

// The names of arrays of inputs and of labels, the preferred first. A split's name may precede or follow each.
var arrayNames = [2][]string{
	{"x", "images", "image", "imgs", "inputs", "input", "features", "data"},
	{"y", "labels", "label", "targets", "target"},
}

// An arrayLoader decodes one array of an archive.
type arrayLoader func() (*npy.Array, error)

// readArchive returns a block for each split of an npz file. A .npy file holds only x.
func (o Options) readArchive(f splitFile) ([]*Block, error) {
	if getExtension(f.path) == ".npy" {
		info, err := os.Stat(f.path)
		if err != nil {
			return nil, err
		}
		open := func() (io.ReadCloser, error) { return os.Open(f.path) }
		return o.readArrays(f, map[string]arrayLoader{"x": func() (*npy.Array, error) { return readNPY(open, uint64(info.Size())) }})
	}
	archive, err := zip.OpenReader(f.path)
	if errors.Is(err, zip.ErrFormat) {
		return nil, errors.New("not an npz archive, or a truncated one")
	} else if err != nil {
		return nil, err
	}
	defer archive.Close()
	loaders := map[string]arrayLoader{}
	for _, member := range archive.File {
		loaders[strings.ToLower(strings.TrimSuffix(member.Name, ".npy"))] = func() (*npy.Array, error) {
			array, err := readNPY(member.Open, member.UncompressedSize64)
			return array, annotateError(member.Name, err)
		}
	}
	if load := loaders["data"]; load != nil {
		wrapper, err := load()
		if err != nil {
			return nil, err
		}
		loaders["data"] = func() (*npy.Array, error) { return wrapper, nil }
		if len(wrapper.Objects) == 1 { // PFLlib pickles a dictionary
			arrays, _ := wrapper.Objects[0].(npy.Dict)
			clear(loaders)
			for name, value := range arrays {
				if array, ok := value.(*npy.Array); ok {
					loaders[name] = func() (*npy.Array, error) { return array, nil }
				}
			}
		}
	}
	return o.readArrays(f, loaders)
}

// pairArrays returns the names of the input and label arrays, keyed by the remainder of their names.
func (o Options) pairArrays(names []string) map[string][2]string {
	pairs := map[string][2]string{}
	for pairIndex, words := range arrayNames {
		for _, word := range words {
			for _, name := range names {
				remainder, ok := strings.CutPrefix(name, word)
				if !ok {
					remainder, ok = strings.CutSuffix(name, word)
				}
				remainder = strings.Trim(remainder, wordSeparators)
				if pair := pairs[remainder]; ok && pair[pairIndex] == "" && (remainder == "" || !o.Legacy) {
					pair[pairIndex] = name
					pairs[remainder] = pair
				}
			}
		}
	}
	return pairs
}

func (o Options) readArrays(f splitFile, loaders map[string]arrayLoader) (blocks []*Block, err error) {
	inputs := o.extractInputs(loaders)
	pairs := o.pairArrays(slices.Sorted(maps.Keys(loaders)))
	for _, split := range slices.Sorted(maps.Keys(pairs)) {
		names, b := pairs[split], &Block{Origin: f.path, Role: f.role}
		role, isSplit := o.findSplit(split)
		switch {
		case names[0] == "" || role == skipped:
			continue
		case split == "":
		case !isSplit && (names[1] == "" || o.Fitted): // such as x_mean
			continue
		case !isSplit:
			return nil, fmt.Errorf("the name of the array %s does not determine its split; set data.splits: {%q: SPLIT}, where SPLIT is train, validation, test or skip", names[0], split)
		case f.role == Train:
			b.Role = role
		case role != f.role && f.role != Central:
			return nil, fmt.Errorf("the array %s names a different split than the file; rename one, or set data.splits: {%q: skip}", names[0], split)
		}
		if names[1] == "" && !o.Unlabeled {
			return nil, fmt.Errorf("the array %s has no labels; it must hold arrays named x and y, or such as x_train and y_train", names[0])
		}
		var arrays [2]*npy.Array
		for pairIndex, name := range names {
			if name != "" && err == nil {
				arrays[pairIndex], err = loaders[name]()
			}
		}
		if err == nil {
			err = b.setArrays(arrays[0], arrays[1], o)
		}
		if err == nil {
			err = b.readInputs(inputs, split, o)
		}
		if blocks = append(blocks, b); err != nil {
			return nil, err
		}
	}
	if blocks == nil {
		return nil, errors.New("it must hold arrays named x and y, as numpy.savez(file, x=x, y=y) writes, or such as x_train and y_train")
	}
	slices.SortStableFunc(blocks, func(a, b *Block) int { return cmp.Compare(a.Role, b.Role) })
	return blocks, nil
}

// readNPY decodes a .npy file of size bytes.
func readNPY(open func() (io.ReadCloser, error), size uint64) (*npy.Array, error) {
	r, err := open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content, err := readExactly(r, float64(size))
	if err != nil {
		return nil, err
	}
	return npy.Decode(content)
}
