package reader

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/starling/starling/internal/format/tffpb"
)

// readTFF reads the SQLite files of TensorFlow Federated's EMNIST and CIFAR-100. Options.Variant may be "digits" for EMNIST,
// or "coarse" for CIFAR-100.
func readTFF(ctx context.Context, path string, o Options) (*RawDataset, error) {
	files, err := o.findSplitFiles(path, ".sqlite")
	if err != nil {
		return nil, err
	} else if len(files) > 1 {
		return nil, fmt.Errorf("%s holds several databases; set data.path to one of them", path)
	}
	c, err := readTFFDatabase(ctx, files[0].path, o.Variant)
	return c, annotateError(files[0].path, err)
}

func readTFFDatabase(ctx context.Context, path, variant string) (*RawDataset, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"), RawQuery: "mode=ro&immutable=1"}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	prefix, label := "all_", "label"
	switch variant {
	case "digits":
		prefix = "digits_only_"
	case "coarse":
		label = "coarse_label"
	}
	rows, err := db.QueryContext(ctx, `SELECT split_name LIKE '%test', client_id, serialized_example_proto FROM examples NOT INDEXED
		WHERE split_name IN ('train', 'test', ?, ?) ORDER BY rowid`, prefix+"train", prefix+"test")
	if err != nil {
		return nil, fmt.Errorf("not a TensorFlow Federated database: %w", err)
	}
	defer rows.Close()
	t := tffReader{path: path, label: label}
	for rows.Next() {
		var test bool
		var client string
		var example sql.RawBytes
		if err := rows.Scan(&test, &client, &example); err != nil {
			return nil, err
		}
		if err := t.add(test, client, example); err != nil {
			return nil, fmt.Errorf("client %q: %w", client, err)
		}
	}
	return &t.RawDataset, cmp.Or(rows.Err(), t.flush())
}

type tffReader struct {
	RawDataset
	path, label string
	block       *Block
	client      string
}

func (t *tffReader) add(test bool, client string, example []byte) error {
	features, err := decodeExample(example)
	if err != nil {
		return err
	}
	input, shape, role := features["pixels"], []int{1, 28, 28}, Train
	if input == nil {
		input, shape, t.Kind = features["image"], []int{3, 32, 32}, Pixels
	}
	if len(input) != CountElements(shape) || len(features[t.label]) != 1 {
		return fmt.Errorf("an example must have 784 pixels or an image of 3072 numbers, and a %s", t.label)
	}
	if test {
		role = Test
	}
	if b := t.block; b == nil || client != t.client || role != b.Role || !slices.Equal(shape, b.Shape) {
		if err := t.flush(); err != nil {
			return err
		}
		t.client, t.block = client, &Block{Origin: fmt.Sprintf("%s: client %q", t.path, client), Role: role, Shape: shape}
	}
	b := t.block
	b.Len, b.Y = b.Len+1, append(b.Y, float64(features[t.label][0]))
	if shape[0] == 1 || !test { // CIFAR-100's test clients are not its training clients
		b.Client.Add(client)
	}
	if shape[0] == 1 {
		b.Floats = append(b.Floats, input...)
		return nil
	}
	Transpose(input, 32*32, 3)
	for _, v := range input {
		b.Bytes = append(b.Bytes, uint8(v))
	}
	return nil
}

func (t *tffReader) flush() error {
	if t.block == nil {
		return nil
	}
	if err := checkMemory("the next client", 8*float64(len(t.block.Floats)+len(t.block.Bytes))); err != nil {
		return err
	}
	t.Blocks = append(t.Blocks, t.block)
	err := t.block.validate()
	t.block.compactPixels()
	return err
}

// decodeExample returns the numeric features of a tf.train.Example.
func decodeExample(encoded []byte) (map[string][]float32, error) {
	const maxExampleSize = 1 << 20 // bytes; decoding allocates a multiple of the size
	var example tffpb.Example
	if len(encoded) > maxExampleSize {
		return nil, fmt.Errorf("an example has %d bytes, over the limit of %d", len(encoded), maxExampleSize)
	} else if err := proto.Unmarshal(encoded, &example); err != nil {
		return nil, fmt.Errorf("an example is corrupt: %w", err)
	}
	features := map[string][]float32{}
	for name, feature := range example.GetFeatures().GetFeature() {
		features[name] = append(feature.GetFloatList().GetValue(), toFloat32(feature.GetInt64List().GetValue())...)
	}
	return features, nil
}
