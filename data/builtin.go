package data

import (
	"archive/zip"
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"

	"github.com/starling/starling/data/partition"
	"github.com/starling/starling/internal/fetch"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/internal/storage/cachedir"
	"github.com/starling/starling/option"
)

// Builtin is a downloadable dataset. It is read from the system's directory or the user's cache, and downloaded into
// the cache if it is in neither. The environment variable STARLING_CACHE moves the cache.
type Builtin struct {
	Name    string `yaml:"-"` // mnist, fashion-mnist, emnist, cifar10, cifar100, femnist or fed-cifar100
	Variant string `doc:"For emnist: balanced (default), byclass, bymerge, letters, digits or mnist. For femnist: all (default) or digits. For cifar100 and fed-cifar100: fine (default) or coarse."`
}

func init() {
	Register("synthetic", Synthetic{}, "Synthetic(α, β) of Li et al. (2020): generated non-IID clients with 60 features and 10 classes.")
	for name, spec := range datasetSpecs {
		Register(name, Builtin{Name: name}, spec.description)
	}
}

// Validate checks the variant, and fills in the default.
func (p *Builtin) Validate() error {
	spec, ok := datasetSpecs[p.Name]
	switch {
	case !ok:
		return option.Errorf("name", "%q is not a built-in dataset", p.Name)
	case p.Variant == "" && spec.variants != nil:
		p.Variant = spec.variants[0]
	case p.Variant != "" && spec.variants == nil:
		return option.Errorf("variant", "%s has no variants", p.Name)
	case p.Variant != "" && !slices.Contains(spec.variants, p.Variant):
		return option.Errorf("variant", "is %q; %s has %s", p.Variant, p.Name, strings.Join(spec.variants, ", "))
	}
	return nil
}

// Open implements [Source]. A dataset without clients of its own is given a single one.
func (p Builtin) Open(ctx context.Context, req Request) (*Dataset, error) {
	c := Config{Source: p}
	if !datasetSpecs[p.Name].hasClients {
		c.Partition = &partition.Config{Clients: 1}
	}
	return Load(ctx, c, req)
}

// read reads the dataset from dir, or from the default directory if dir is empty.
func (p Builtin) read(ctx context.Context, dir string, req Request) (_ *reader.RawDataset, err error) {
	spec := datasetSpecs[p.Name]
	if dir == "" && spec.systemDirectory != "" && len(spec.findMissingFiles(spec.systemDirectory)) == 0 {
		dir = spec.systemDirectory
	}
	if dir == "" {
		if dir, err = cachedir.Get(p.Name); err != nil {
			return nil, err
		}
		for _, file := range spec.findMissingFiles(dir) {
			if err := file.Download(ctx, dir, req.Download); err != nil {
				return nil, err
			}
		}
	}
	o, archive := reader.Options{Variant: p.Variant, Warnf: req.warnf}, filepath.Join(dir, spec.files[0].Name())
	if spec.format == "tff" {
		if dir, err = p.unpackDatabase(ctx, archive, req); err != nil {
			return nil, err
		}
	} else if p.Name == "emnist" { // only the variant's files are extracted, into the cache
		if o.Variant = "emnist-" + p.Variant + "-"; fileExists(archive) {
			if dir, err = cachedir.Get(p.Name); err != nil {
				return nil, err
			} else if err := extractMembers(ctx, archive, o.Variant, dir); err != nil {
				return nil, fmt.Errorf("%s: %w", archive, err)
			}
		}
	}
	return reader.Read(ctx, spec.format, dir, o)
}

// findMissingFiles lists the files that dir has neither as published nor unpacked.
func (spec datasetSpec) findMissingFiles(dir string) []fetch.File {
	if unpacked, _ := fs.Glob(os.DirFS(dir), spec.unpackedPattern); unpacked != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(spec.files), func(f fetch.File) bool {
		name := filepath.Join(dir, f.Name())
		return fileExists(name) || fileExists(strings.TrimSuffix(name, filepath.Ext(name)))
	})
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// A datasetSpec lists the files of a built-in dataset and their format.
type datasetSpec struct {
	description     string
	files           []fetch.File
	unpackedPattern string   // a glob for the extracted files that can replace an archive
	variants        []string // the first is the default
	systemDirectory string   // where a Debian package puts it
	hasClients      bool     // the files assign examples to clients
	format          string
}

const tffBaseURL = "https://storage.googleapis.com/tff-datasets-public/"

var datasetSpecs = map[string]datasetSpec{
	"mnist": {description: "MNIST: 70,000 grayscale 28x28 images of handwritten digits.",
		format: "idx", files: listMNISTFiles("https://ossci-datasets.s3.amazonaws.com/mnist/",
			"f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432",
			"9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c")},
	"fashion-mnist": {description: "Fashion-MNIST: 70,000 grayscale 28x28 images of clothing in 10 classes.",
		format: "idx", systemDirectory: "/usr/share/datasets/fashion-mnist",
		files: listMNISTFiles("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
			"8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe",
			"bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310")},
	"emnist": {description: "EMNIST: grayscale 28x28 images of handwritten digits and letters.",
		format: "idx", variants: []string{"balanced", "byclass", "bymerge", "letters", "digits", "mnist"},
		files: []fetch.File{{URL: "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip", Checksum: "58c8d27c78d21e728a6bc7b3cc06412e"}}, unpackedPattern: "emnist-*"},
	"cifar10": {description: "CIFAR-10: 60,000 color 32x32 images in 10 classes.",
		format: "cifar", unpackedPattern: "cifar-10-*", files: []fetch.File{{
			URL: "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz", Checksum: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"}}},
	"cifar100": {description: "CIFAR-100: 60,000 color 32x32 images in 100 classes or 20 superclasses.",
		format: "cifar", unpackedPattern: "cifar-100-*", variants: []string{"fine", "coarse"}, files: []fetch.File{{
			URL: "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz", Checksum: "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"}}},
	"femnist": {description: "Federated EMNIST from TensorFlow Federated, with one client for each writer.",
		format: "tff", hasClients: true, variants: []string{"all", "digits"},
		files: []fetch.File{{URL: tffBaseURL + "emnist_all.sqlite.lzma"}}},
	"fed-cifar100": {description: "CIFAR-100 in TensorFlow Federated's non-IID partition.",
		format: "tff", hasClients: true, variants: []string{"fine", "coarse"},
		files: []fetch.File{{URL: tffBaseURL + "cifar100.sqlite.lzma", Checksum: "23d3916c9caa33395737ee560cc7cb77bbd05fc7b73647ee7be3a7e764172939"}}},
}

func listMNISTFiles(base string, sums ...string) []fetch.File {
	names := []string{"train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"}
	files := make([]fetch.File, len(names))
	for i, name := range names {
		files[i] = fetch.File{URL: base + name + "-ubyte.gz", Checksum: sums[i]}
	}
	return files
}

// extractMembers copies the members whose names start with prefix into dir, unless they are there.
func extractMembers(ctx context.Context, archive, prefix, dir string) error {
	r, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer r.Close()
	for _, member := range r.File {
		name := filepath.Base(path.Base(member.Name))
		if !strings.HasPrefix(name, prefix) || fileExists(filepath.Join(dir, name)) {
			continue
		}
		content, err := member.Open()
		if err != nil {
			return err
		}
		if err := fetch.WriteAtomically(filepath.Join(dir, name), func(w io.Writer) error { return reader.CopyWithLimit(ctx, w, content) }); err != nil {
			return err
		}
	}
	return nil
}

// unpackDatabase returns the path of a database, after decompressing it into the cache if only the archive exists.
func (p Builtin) unpackDatabase(ctx context.Context, archive string, req Request) (string, error) {
	database := strings.TrimSuffix(archive, ".lzma")
	if fileExists(database) {
		return database, nil
	}
	cache, err := cachedir.Get(p.Name)
	if database = filepath.Join(cache, filepath.Base(database)); err != nil || fileExists(database) {
		return database, err
	}
	req.warnf("unpacking %s into %s, which is done once and takes minutes", archive, cache)
	if err := fetch.WriteAtomically(database, func(w io.Writer) error { return unpackLZMA(ctx, w, archive) }); err != nil {
		return "", fmt.Errorf("unpacking %s: %w; if it is corrupt, delete it", archive, err)
	}
	return database, nil
}

func unpackLZMA(ctx context.Context, w io.Writer, archive string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	buffered := bufio.NewReader(f)
	var r io.Reader
	if start, _ := buffered.Peek(xz.HeaderLen); xz.ValidHeader(start) { // Python's lzma module writes this container
		r, err = xz.NewReader(buffered)
	} else {
		r, err = lzma.NewReader(buffered)
	}
	if err != nil {
		return err
	}
	return reader.CopyWithLimit(ctx, w, r)
}
