package data

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"crypto/md5"
	"database/sql"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
	"google.golang.org/protobuf/encoding/protowire"
)

// serveDataset publishes a dataset from a local server, with the checksums of published, and returns the new cache.
func serveDataset(t *testing.T, name string, published, served files) (cache string) {
	t.Helper()
	server := httptest.NewServer(http.FileServer(http.Dir(served.write(t))))
	original := datasetSpecs[name]
	t.Cleanup(func() { server.Close(); datasetSpecs[name] = original })
	local := original
	local.systemDirectory, local.files = "", slices.Clone(original.files)
	for i, f := range local.files {
		local.files[i].URL, local.files[i].Checksum = server.URL+"/"+f.Name(), fmt.Sprintf("%x", md5.Sum([]byte(published[f.Name()])))
	}
	datasetSpecs[name] = local
	cache = t.TempDir()
	t.Setenv("STARLING_CACHE", cache)
	return filepath.Join(cache, name)
}

func createMNISTFiles(prefix, test string) files {
	return files{
		prefix + "train-images-idx3-ubyte.gz": compressGzip(idxImages), prefix + "train-labels-idx1-ubyte.gz": compressGzip(idxLabels),
		prefix + test + "-images-idx3-ubyte.gz": compressGzip(idxImages), prefix + test + "-labels-idx1-ubyte.gz": compressGzip(idxLabels),
	}
}

type meter struct {
	bytes.Buffer
	closed int
}

func (m *meter) Close() error { m.closed++; return nil }

func TestDownloadsOnce(t *testing.T) {
	serveDataset(t, "mnist", createMNISTFiles("", "t10k"), createMNISTFiles("", "t10k"))
	var m meter
	total := 0
	req := Request{Download: func(_ string, size int64) io.WriteCloser { total += int(size); return &m }}
	for range 2 {
		d, err := Builtin{Name: "mnist"}.Open(t.Context(), req)
		requireNoError(t, err)
		assertEqual(t, "central", formatSet(d.Central, d.Schema), "0 0.2 0.4 1>2")
	}
	assertEqual(t, "files and bytes", [2]int{m.closed, m.Len()}, [2]int{4, total})
}

func TestFailedDownloadLeavesNothing(t *testing.T) {
	for expected, served := range map[string]files{"its checksum is": {"train-images-idx3-ubyte.gz": "junk"}, "404 Not Found": {}} {
		cache := serveDataset(t, "fashion-mnist", createMNISTFiles("", "t10k"), served)
		_, err := tryLoad(t, ".", oneClient+"name: fashion-mnist", Request{})
		assertErrorContains(t, err, expected)
		assertErrorContains(t, err, "manually, put it in "+filepath.ToSlash(cache))
		left, _ := os.ReadDir(cache)
		assertEqual(t, "files in the cache", len(left), 0)
	}
}

func TestEMNISTIsTransposed(t *testing.T) {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for _, variant := range []string{"letters", "mnist"} {
		for name, content := range createMNISTFiles("gzip/emnist-"+variant+"-", "test") {
			w, _ := archive.Create(name)
			_, _ = io.WriteString(w, content)
		}
	}
	requireNoError(t, archive.Close())
	f := files{"gzip.zip": b.String()}
	serveDataset(t, "emnist", f, f)
	for _, variant := range []string{"letters", "mnist"} {
		d := load(t, ".", oneClient+"name: emnist, variant: "+variant, Request{})
		assertEqual(t, variant, formatSet(d.Central, d.Schema), "0 0.4 0.2 1>2")
	}
}

// readFirstPixels returns the labels of a set of CIFAR images, and the first pixel of each channel.
func readFirstPixels(set Set, s Schema) (got []float32) {
	all := readAll(set, s)
	for i, y := range all.Y {
		got = append(got, y, all.X[3072*i], all.X[3072*i+1024], all.X[3072*i+2048])
	}
	return got
}

func TestCIFAR(t *testing.T) {
	image := strings.Repeat("\x03", 1024) + strings.Repeat("\x04", 1024) + strings.Repeat("\x05", 1024)
	for _, c := range []struct {
		name, variant string
		clients       files
		expected      []float32
	}{
		{"cifar10", "", files{"d/data_batch_1.bin": "\x00" + image, "d/test_batch.bin": "\x07" + image + "\x00" + image, "d/readme.html": ""}, []float32{7, 3, 4, 5, 0, 3, 4, 5}},
		{"cifar10", "", files{"d/data_batch_1": readTestdata(t, "data_batch_1"), "d/test_batch": readTestdata(t, "data_batch_1")}, []float32{1, 0, 1, 2, 0, 3, 4, 5}},
		{"cifar100", "", files{"d/train.bin": "\x00\x00" + image, "d/test.bin": "\x13\x63" + image}, []float32{99, 3, 4, 5}},
		{"cifar100", "variant: coarse", files{"d/train.bin": "\x00\x00" + image, "d/test.bin": "\x13\x63" + image}, []float32{19, 3, 4, 5}},
	} {
		var b bytes.Buffer
		archive := tar.NewWriter(&b)
		requireNoError(t, archive.AddFS(os.DirFS(c.clients.write(t))))
		requireNoError(t, archive.Close())
		f := files{path.Base(datasetSpecs[c.name].files[0].URL): compressGzip(b.String())}
		serveDataset(t, c.name, f, f)
		for _, where := range []string{"", "path: ., "} {
			d := load(t, c.clients.write(t), oneClient+where+"scale: none, name: "+c.name+", "+c.variant, Request{})
			assertEqual(t, c.name, readFirstPixels(d.Central, d.Schema), c.expected)
		}
	}
}

// tfFeature encodes one entry of a tf.train.Example, as a list of floats (2) or of integers (3).
func tfFeature(name string, list protowire.Number, values ...float32) []byte {
	field := func(n protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, n, protowire.BytesType), content)
	}
	var packed []byte
	for _, v := range values {
		if list == 2 {
			packed = protowire.AppendFixed32(packed, math.Float32bits(v))
		} else {
			packed = protowire.AppendVarint(packed, uint64(v))
		}
	}
	return field(1, field(1, append(field(1, []byte(name)), field(2, field(list, field(1, packed)))...)))
}

// tffDatabase compresses a database in which each "split client" has one example, whose label is its position.
func tffDatabase(t *testing.T, compress func(io.Writer) (io.WriteCloser, error), input []byte, rows ...string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "db")
	db, err := sql.Open("sqlite", name)
	requireNoError(t, err)
	_, err = db.ExecContext(t.Context(), "CREATE TABLE examples (split_name TEXT, client_id TEXT, serialized_example_proto BLOB)")
	requireNoError(t, err)
	for i, row := range rows {
		split, client, _ := strings.Cut(row, " ")
		_, err := db.ExecContext(t.Context(), "INSERT INTO examples VALUES (?, ?, ?)", split, client, append(tfFeature("label", 3, float32(i)), input...))
		requireNoError(t, err)
	}
	requireNoError(t, db.Close())
	content, err := os.ReadFile(name)
	requireNoError(t, err)
	var b bytes.Buffer
	w, err := compress(&b)
	requireNoError(t, err)
	_, _ = w.Write(content)
	requireNoError(t, w.Close())
	return b.String()
}

func TestFEMNIST(t *testing.T) {
	f := files{"emnist_all.sqlite.lzma": tffDatabase(t, func(w io.Writer) (io.WriteCloser, error) { return xz.NewWriter(w) },
		tfFeature("pixels", 2, slices.Repeat([]float32{1, 0.2}, 392)...),
		"all_train f1", "all_train f0", "all_test f1", "digits_only_train f2", "all_train f1")}
	serveDataset(t, "femnist", f, f)
	d := load(t, ".", "name: femnist", Request{})
	train := readAll(d.Clients.Client(1).Train, d.Schema)
	assertEqual(t, "f1's labels", [2][]float32{train.Y, readAll(d.Clients.Client(1).Test, d.Schema).Y}, [2][]float32{{0, 4}, {2}})
	assertEqual(t, "pixels", train.X[:2], []float32{1, 0.2})
	assertEqual(t, "digits", load(t, ".", "name: femnist, variant: digits", Request{}).Clients.ID(0), "f2")
}

func TestFederatedCIFAR(t *testing.T) {
	f := files{"cifar100.sqlite.lzma": tffDatabase(t, func(w io.Writer) (io.WriteCloser, error) { return lzma.NewWriter(w) },
		tfFeature("image", 3, slices.Repeat([]float32{0, 51, 255}, 1024)...), "train 10", "train 9", "test 9")}
	serveDataset(t, "fed-cifar100", f, f)
	d := load(t, ".", "name: fed-cifar100", Request{})
	assertEqual(t, "client 9", readFirstPixels(d.Clients.Client(0).Train, d.Schema), []float32{1, 0, 0.2, 1})
	assertEqual(t, "central", readFirstPixels(d.Central, d.Schema), []float32{2, 0, 0.2, 1})
}
