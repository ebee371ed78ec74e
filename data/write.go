package data

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/npy"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/internal/storage/atomicfile"
)

// WriteNPZ writes the dataset to dir, which must be new or empty, in the npz layout: train/0.npz, test/0.npz
// and so on, central.npz, and the clients' ids and the labels in config.json. Inputs are written scaled, but not
// cropped, and targets in their original units. Loading dir gives the same clients and examples.
// If writing fails, dir is left as it was.
func WriteNPZ(ctx context.Context, d *Dataset, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if old, err := os.ReadDir(dir); len(old) > 0 || err != nil && fileExists(dir) {
		return fmt.Errorf("%s: %w, and is not an empty directory; choose a new one", dir, fs.ErrExist)
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	staging, err := atomicfile.NewStagingDir(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer func() { _ = staging.Remove() }()
	staged := filepath.Join(staging.Path, "data") // unlike the staging directory, it gets the usual permissions
	if err := writeDirectory(ctx, d, staged); err != nil {
		return err
	}
	if err := os.Remove(dir); err != nil && fileExists(dir) {
		return err
	}
	return os.Rename(staged, dir)
}

func writeDirectory(ctx context.Context, d *Dataset, dir string) error {
	m := reader.Manifest{Clients: d.Clients.Len(), Classes: d.Classes, Vocab: d.Vocab, Labels: d.Labels, Scaled: true}
	m.TargetMean, m.TargetStd = d.TargetScaling.Mean, d.TargetScaling.Std
	for i := range m.Clients {
		c := d.Clients.Client(i)
		m.IDs, m.Groups = append(m.IDs, c.ID), append(m.Groups, c.Group)
		for _, s := range splits {
			if s == Validation && c.Split(s).Len() == 0 {
				continue
			}
			if err := writeArchive(ctx, d, filepath.Join(dir, s.String(), fmt.Sprint(i, ".npz")), c.Split(s)); err != nil {
				return err
			}
		}
	}
	if slices.Max(m.Groups) == "" {
		m.Groups = nil
	}
	if d.Central != nil {
		if err := writeArchive(ctx, d, filepath.Join(dir, reader.CentralFile), d.Central); err != nil {
			return err
		}
	}
	text, err := json.MarshalIndent(m, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, reader.ManifestFile), append(text, '\n'), 0o644)
}

func writeArchive(ctx context.Context, d *Dataset, name string, set Set) error {
	if err := errors.Join(ctx.Err(), os.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
		return err
	}
	s := d.Schema
	if c, ok := set.(cropped); ok {
		set, s = c.Set, c.getUncroppedSchema(s)
	}
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(f)
	return errors.Join(writeArrays(archive, set, s), archive.Close(), f.Close())
}

// writeArrays writes inputs and labels as float32, or as int64 if they are tokens or classes. Standardized targets are
// written in their original units as float64, from which they standardize back exactly.
func writeArrays(archive *zip.Writer, set Set, s Schema) error {
	createArray := func(name, dtype string, shape []int) (io.Writer, error) {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
		if err != nil {
			return nil, err
		}
		return w, npy.WriteHeader(w, dtype, append([]int{set.Len()}, shape...))
	}
	yType, yShape := "<f4", []int{s.Targets}
	if s.TargetScaling.Std != nil {
		yType = "<f8"
	} else if s.Classes > 0 {
		yType = "<i8"
	}
	if s.LabelShape != nil {
		yShape = s.LabelShape
	} else if s.Targets == 1 {
		yShape = nil
	}
	encode := func(dtype string, values []float32) []byte {
		switch dtype {
		case "<i8":
			return convertToBytes(values, func(v float32, _ int) int64 { return int64(v) })
		case "<f8":
			return convertToBytes(values, func(v float32, i int) float64 { return dataset.RestoreTarget(s.TargetScaling, v, i) })
		}
		return asBytes(values)
	}
	inputs := []Input{{Name: "x", Shape: s.Shape, IsInteger: s.Vocab > 0}}
	if s.Inputs != nil {
		inputs = slices.Clone(s.Inputs)
		inputs[0].Name = "x"
	}
	var labels []float32
	offset := 0
	for i, input := range inputs {
		dtype, width := "<f4", dataset.CountElements(input.Shape)
		if input.IsInteger {
			dtype = "<i8"
		}
		w, err := createArray(input.Name, dtype, input.Shape)
		if err != nil {
			return err
		}
		for x, y := range readBatches(set, s) {
			if _, err := w.Write(encode(dtype, extractColumns(x, s.Width(), offset, width))); err != nil {
				return err
			} else if i == 0 {
				labels = append(labels, y...)
			}
		}
		offset += width
	}
	w, err := createArray("y", yType, yShape)
	if err == nil {
		_, err = w.Write(encode(yType, labels))
	}
	return err
}

func convertToBytes[T float64 | int64](values []float32, convert func(v float32, index int) T) []byte {
	converted := make([]T, len(values))
	for i, v := range values {
		converted[i] = convert(v, i)
	}
	return asBytes(converted)
}
