package reader

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/internal/format/npy"
)

const (
	cifarImageSize   = 3 * 32 * 32
	maxCIFARFileSize = 1 << 30
)

// readCIFAR reads CIFAR-10 or CIFAR-100, in the binary or the Python version, from the published archive or a directory of its
// files. The variant "coarse" selects CIFAR-100's 20 superclasses.
func readCIFAR(ctx context.Context, path string, o Options) (*RawDataset, error) {
	c := &RawDataset{Kind: Pixels}
	add := func(name string, r io.Reader) error {
		if !isCIFARBatch(name) {
			return nil
		}
		b := &Block{Origin: name, Role: o.parseFileName(name).role, Shape: []int{3, 32, 32}}
		content, err := io.ReadAll(io.LimitReader(r, maxCIFARFileSize))
		if c.Blocks = append(c.Blocks, b); err == nil {
			err = b.setCIFAR(content, o.Variant == "coarse")
		}
		return annotateError(name, err)
	}
	files := sampleFiles(path, 2)
	if unpacked := slices.DeleteFunc(slices.Clone(files), func(name string) bool { return !isCIFARBatch(name) }); len(unpacked) > 0 {
		files = unpacked
	}
	for _, name := range files {
		if err := streamFile(ctx, name, func(r io.Reader) error {
			if getExtension(name) == ".tar" {
				return visitTarMembers(name, r, add)
			}
			return add(name, r)
		}); err != nil {
			return nil, err
		}
	}
	name := func(b *Block) string { return filepath.Base(b.Origin) }
	slices.SortFunc(c.Blocks, func(a, b *Block) int { return cmp.Compare(name(a), name(b)) })
	if len(c.Blocks) == 0 {
		return nil, fmt.Errorf("%s: found no CIFAR files, such as data_batch_1.bin or train.bin", path)
	}
	for i, b := range c.Blocks {
		if filepath.Dir(b.Origin) != filepath.Dir(c.Blocks[0].Origin) {
			return nil, fmt.Errorf("%s and %s belong to different datasets; set data.path to the directory of one", c.Blocks[i-1].Origin, b.Origin)
		}
	}
	return c, nil
}

func isCIFARBatch(path string) bool {
	name := strings.TrimSuffix(filepath.Base(path), ".bin")
	return strings.HasPrefix(name, "data_batch_") || name == "test_batch" || name == "train" || name == "test"
}

func visitTarMembers(path string, r io.Reader, visit func(name string, r io.Reader) error) error {
	for archive := tar.NewReader(r); ; {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return annotateError(path, err)
		}
		if err := visit(path+"/"+member.Name, archive); err != nil {
			return err
		}
	}
}

func (b *Block) setCIFAR(content []byte, coarse bool) error {
	if getExtension(b.Origin) != ".bin" {
		return b.setPickledCIFAR(content, coarse)
	}
	labels, labelOffset := 1, 0
	if !strings.Contains(filepath.Base(b.Origin), "batch") { // CIFAR-100 has the coarse label, then the fine
		if labels = 2; !coarse {
			labelOffset = 1
		}
	}
	if len(content)%(labels+cifarImageSize) != 0 || len(content) == 0 {
		return io.ErrUnexpectedEOF
	}
	b.Bytes = content[:0] // the records are compacted in place, without their labels
	for record := range slices.Chunk(content, labels+cifarImageSize) {
		b.Y = append(b.Y, float64(record[labelOffset]))
		b.Bytes = append(b.Bytes, record[labels:]...)
	}
	b.Len = len(b.Y)
	return nil
}

func (b *Block) setPickledCIFAR(content []byte, coarse bool) error {
	value, err := npy.Unpickle(content)
	if err != nil {
		return err
	}
	batch, _ := value.(npy.Dict)
	key := "labels"
	if coarse {
		key = "coarse_labels"
	} else if batch[key] == nil {
		key = "fine_labels"
	}
	x, _ := batch["data"].(*npy.Array)
	labels, ok := toNumbers(batch[key])
	if !ok || x == nil || x.Type[1:] != "u1" || !slices.Equal(x.Shape, []int{len(labels), cifarImageSize}) {
		return fmt.Errorf("a CIFAR batch must hold %q, and \"data\" with %d bytes for each label", key, cifarImageSize)
	}
	b.Len, b.Bytes = len(labels), x.Bytes()
	for _, label := range labels {
		b.Y = append(b.Y, float64(label))
	}
	return nil
}
