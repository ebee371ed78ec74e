package reader

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/internal/format/npy"
)

// readIDXDataset reads MNIST's format: a directory of image and label files, optionally gzipped, or one image file.
// Options.Variant selects the files whose names contain it.
func readIDXDataset(ctx context.Context, path string, o Options) (*RawDataset, error) {
	files, err := o.findIDXFiles(path)
	if err != nil {
		return nil, err
	}
	blocks, err := readInParallel(ctx, files, func(f splitFile) (*Block, error) {
		x, err := decodeFile(ctx, f.path, decodeIDX)
		if err != nil {
			return nil, err
		}
		labels := strings.NewReplacer("images", "labels", "idx3", "idx1").Replace(filepath.Base(f.path))
		y, err := decodeFile(ctx, filepath.Join(filepath.Dir(f.path), labels), decodeIDX)
		if err != nil && (!o.Unlabeled || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
		if len(x.Shape) == 3 {
			x.Shape = slices.Insert(x.Shape, 1, 1) // one channel
		}
		b := &Block{Origin: f.path, Role: f.role}
		isEMNIST := strings.HasPrefix(strings.ToLower(filepath.Base(f.path)), "emnist") // it stores images transposed
		if err = b.setArrays(x, y, o); err == nil && isEMNIST && !o.Legacy {
			if len(b.Shape) != 3 || b.Shape[1] != b.Shape[2] || b.Bytes == nil {
				return nil, fmt.Errorf("%s: an image has shape %v, but EMNIST's are square and have 8 bits", f.path, b.Shape)
			}
			Transpose(b.Bytes, b.Shape[1], b.Shape[2])
		}
		return b, annotateError(f.path, err)
	})
	c := &RawDataset{Blocks: blocks}
	if err == nil && blocks[0].Bytes != nil && len(blocks[0].Shape) > 1 {
		c.Kind = Pixels
	}
	return c, err
}

func (o Options) findIDXFiles(path string) ([]splitFile, error) {
	paths := []string{path}
	if isDir(path) {
		var err error
		if _, paths, err = listDirectory(path); err != nil {
			return nil, err
		}
	}
	files, err := o.assignSplits(slices.DeleteFunc(slices.Clone(paths), func(p string) bool {
		name := filepath.Base(p)
		hasDecompressedCopy := strings.HasSuffix(p, ".gz") && slices.Contains(paths, strings.TrimSuffix(p, ".gz"))
		return !strings.Contains(name, "images") || !strings.Contains(name, o.Variant) || hasDecompressedCopy
	}))
	if err != nil {
		return nil, err
	}
	for k, f := range files {
		if i := slices.IndexFunc(files[:k], func(g splitFile) bool { return g.role == f.role }); i >= 0 {
			return nil, fmt.Errorf("%s and %s hold the same split; keep each dataset in its own directory", files[i].path, f.path)
		}
	}
	if files == nil {
		return nil, fmt.Errorf("%s: found no images file, with a name such as train-images-idx3-ubyte.gz", path)
	}
	return files, nil
}

func decodeIDX(r io.Reader) (*npy.Array, error) {
	var magic [4]byte
	if _, err := io.ReadFull(r, magic[:]); err != nil {
		return nil, err
	}
	dtype, ok := map[byte]string{8: "|u1", 9: "|i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}[magic[2]]
	if !ok || magic[0] != 0 || magic[1] != 0 {
		return nil, errors.New("not an IDX file; if it is compressed, its name must end in .gz")
	}
	dims := make([]uint32, magic[3])
	err := binary.Read(r, binary.BigEndian, dims)
	if err != nil {
		return nil, err
	}
	a, size := &npy.Array{Type: dtype}, float64(dtype[2]-'0')
	for _, d := range dims {
		a.Shape, size = append(a.Shape, int(d)), min(size*float64(d), 1<<62)
	}
	if a.Data, err = readExactly(r, size); err != nil {
		return nil, err
	}
	return a, a.Validate()
}
