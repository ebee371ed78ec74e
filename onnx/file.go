package onnx

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/starling/starling/internal/format/onnxpb"
)

// A modelFile is a decoded ONNX file with its external data. It is immutable.
type modelFile struct {
	*onnxpb.Model
	inputs []onnxpb.Value
	hash   string // SHA-256 of the file and its external data
}

func readFile(path string) (*modelFile, error) {
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, errors.Unwrap(err)
	case !info.Mode().IsRegular() || info.Size() > maxBytes:
		return nil, errors.New("expected a regular file of less than 2 GiB")
	}
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	model, err := onnxpb.Decode(encoded)
	if err != nil {
		return nil, err
	}
	hash, remainingBytes := sha256.New(), maxBytes
	hash.Write(encoded)
	for _, t := range model.Initializers {
		if t.External == nil {
			continue
		}
		if err := readExternal(filepath.Dir(path), t, &remainingBytes); err != nil {
			return nil, fmt.Errorf("tensor %q has its external data in %q, which must be in the model's directory: %w", t.Name, t.External["location"], err)
		}
		hash.Write(t.Raw)
	}
	inputs, err := findInputs(model)
	return &modelFile{model, inputs, hex.EncodeToString(hash.Sum(nil))}, err
}

func readExternal(dir string, t *onnxpb.Tensor, remainingBytes *int) error {
	n, err := t.ByteCount()
	if err != nil {
		return err
	}
	if *remainingBytes -= n; *remainingBytes < 0 {
		return errors.New("the external data exceeds the limit of 2 GiB")
	}
	offset, err := strconv.ParseInt(cmp.Or(t.External["offset"], "0"), 10, 64)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	switch info, err := root.Stat(t.External["location"]); {
	case err != nil:
		return errors.Unwrap(err)
	case !info.Mode().IsRegular() || offset < 0 || offset > info.Size()-int64(n):
		return errors.New("the external data file is too short")
	}
	f, err := root.Open(t.External["location"])
	if err != nil {
		return err
	}
	defer f.Close()
	t.Raw = make([]byte, n)
	_, err = f.ReadAt(t.Raw, offset)
	return err
}

// findInputs returns the graph inputs that are not initializers.
func findInputs(file *onnxpb.Model) ([]onnxpb.Value, error) {
	stored := map[string]bool{}
	for _, t := range file.Initializers {
		stored[t.Name] = true
	}
	inputs := slices.DeleteFunc(slices.Clone(file.Inputs), func(v onnxpb.Value) bool { return stored[v.Name] })
	if len(inputs) == 0 {
		return nil, errors.New("the network has no input")
	}
	return inputs, nil
}

func isTokens(in onnxpb.Value) bool { return in.Type == onnxpb.Int32 || in.Type == onnxpb.Int64 }
