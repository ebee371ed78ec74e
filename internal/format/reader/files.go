package reader

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/starling/starling/internal/memlimit"
)

// Options configure a reader. Most formats use few of them.
type Options struct {
	InputNames  []string // of a model with several inputs
	ClassLabels bool     // the loss reads classes, so an array of grids holds masks

	Tokens          bool // the inputs are sequences of tokens, or text
	HasResponses    bool // the second of a table's two features is the response to the first
	NumericLabels   bool // labels are numeric targets, not class names
	DropUnlabeled   bool // skip the rows of a table that have no label
	Unlabeled       bool // labels may be absent
	Shape           []int
	ImageShape      []int  // of image files, unless Shape is given
	Filter          string // if not empty, image files are resized by [Resample]
	Variant         string
	ImageLayout     string // the layout of an image directory: "class" or "client/class"
	Partitioned     bool   // the examples will be partitioned among new clients
	KeepExactArrays bool   // fill in Block.Exact

	Splits  map[string]string // the split of a file or directory name: train, validation, test or skip
	Central string            // a path that is read separately
	NoFit   bool              // nothing may be inferred from clients' data
	Fitted  bool              // preprocessing is already fitted, so the checks that protect fitting are skipped
	Legacy  bool              // that preprocessing has version 0, so files are read by the rules of that version

	Labels            []string // column names; nil selects the default one, and an empty list none
	Client, Group     string
	Features, Exclude []string
	FeaturesKey       string   // the key that gave Features, for messages, if it is not "features"
	Categorical       []string // columns to read as categories even if they hold numbers
	HasFixedColumns   bool     // Features and Categorical come from earlier data, so no column type is inferred
	Delimiter         rune
	Decimal           byte
	KeepExact         bool // fill in Column.Exact for every numeric column
	Sheet             string
	Spelling          string              // "exact", "normalized", or "" to reject values that differ only in spelling
	ListedLabels      []string            // labels that are read verbatim
	ListedCategories  map[string][]string // categories that are read verbatim, by column
	TargetsAsFeatures bool                // Features may repeat Labels, as for an autoencoder

	Warnf func(format string, args ...any)
}

// listDirectory returns the paths in dir, sorted by name, without hidden files and editors' temporary files.
func listDirectory(dir string) (directories, files []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		name, path := e.Name(), filepath.Join(dir, e.Name())
		switch {
		case strings.HasPrefix(name, "."), strings.HasPrefix(name, "~$"), name == "__MACOSX":
		case e.IsDir() || e.Type()&fs.ModeSymlink != 0 && isDir(path):
			directories = append(directories, path)
		default:
			files = append(files, path)
		}
	}
	return directories, files, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// getExtension returns a file's extension in lower case, ignoring a final .gz.
func getExtension(path string) string {
	return filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
}

// readInParallel reads items on all cores. The results keep their order, and the error is that of the first item that fails.
func readInParallel[T, R any](ctx context.Context, items []T, read func(T) (R, error)) ([]R, error) {
	results, errs := make([]R, len(items)), make([]error, len(items))
	g, groupCtx := errgroup.WithContext(ctx)
	g.SetLimit(runtime.GOMAXPROCS(0))
	for i, item := range items {
		if groupCtx.Err() != nil {
			break
		}
		g.Go(func() error {
			results[i], errs[i] = read(item)
			return errs[i]
		})
	}
	_ = g.Wait() // errs has its result
	return results, cmp.Or(ctx.Err(), cmp.Or(errs...))
}

// annotateError adds a file's path to an error that lacks it.
func annotateError(path string, err error) error {
	if err == nil || errors.As(err, new(*fs.PathError)) {
		return err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: the file is truncated; copy or download it again", path)
	}
	return fmt.Errorf("%s: %w", path, err)
}

// streamFile calls read with a file's content, which is decompressed if its name ends in .gz.
func streamFile(ctx context.Context, path string, read func(io.Reader) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var r io.Reader = f
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		if r, err = gzip.NewReader(f); err != nil {
			return annotateError(path, err)
		}
	}
	return read(&boundedReader{ctx, r, maxDecompressedSize})
}

// decodeFile is streamFile for a decoder that returns a value, and whose errors lack the path.
func decodeFile[T any](ctx context.Context, path string, decode func(io.Reader) (T, error)) (value T, err error) {
	err = streamFile(ctx, path, func(r io.Reader) error {
		value, err = decode(r)
		return annotateError(path, err)
	})
	return value, err
}

// CopyWithLimit copies decompressed content, and fails if it exceeds the size limit or ctx is canceled.
func CopyWithLimit(ctx context.Context, w io.Writer, r io.Reader) error {
	_, err := io.Copy(w, &boundedReader{ctx, r, maxDecompressedSize})
	return err
}

// A boundedReader fails once its context is canceled or it has returned more than remaining bytes.
type boundedReader struct {
	ctx       context.Context
	r         io.Reader
	remaining int64
}

func (g *boundedReader) Read(p []byte) (int, error) {
	if g.remaining < 0 {
		return 0, fmt.Errorf("the content is over the limit of %d GB", maxDecompressedSize>>30)
	}
	n, err := g.r.Read(p)
	g.remaining -= int64(n)
	return n, cmp.Or(g.ctx.Err(), err)
}

// checkMemory rejects an allocation of size bytes that does not fit.
func checkMemory(subject string, size float64) error {
	if err := memlimit.Check(subject, size); err != nil {
		return fmt.Errorf("%w; use fewer or smaller examples in data.path, or raise the limit", err)
	}
	return nil
}

// readExactly reads size bytes, and then EOF, so that the decompressor verifies its checksum.
func readExactly(r io.Reader, size float64) ([]byte, error) {
	if size > maxDecompressedSize {
		return nil, fmt.Errorf("it declares %.0f bytes, over the limit of %d GB", size, maxDecompressedSize>>30)
	} else if err := checkMemory("its content", size); err != nil {
		return nil, err
	}
	content := make([]byte, int(size))
	if _, err := io.ReadFull(r, content); err != nil {
		return nil, err
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	if extra > 0 {
		return nil, fmt.Errorf("it is longer than the %.0f bytes that it declares", size)
	}
	return content, err
}

// newTextReader decodes a text file to UTF-8. A byte order mark selects UTF-16; anything else must be valid UTF-8.
func newTextReader(r io.Reader) io.Reader {
	return transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), &textValidator{}))
}

// A textValidator is [encoding.UTF8Validator] with line numbers. It also rejects NUL, which UTF-16 without a byte order
// mark contains.
type textValidator struct {
	transform.NopResetter
	lineCount int
}

func (v *textValidator) Transform(dst, src []byte, atEOF bool) (n, _ int, err error) {
	if n = copy(dst, src); n < len(src) || !utf8.Valid(src) { // utf8.Valid is much faster than UTF8Validator
		n, _, err = encoding.UTF8Validator.Transform(dst, src, atEOF)
	}
	cause := "an invalid byte"
	if i := bytes.IndexByte(dst[:n], 0); i >= 0 {
		n, cause, err = i, "a NUL byte", encoding.ErrInvalidUTF8
	}
	if v.lineCount += bytes.Count(dst[:n], []byte("\n")); errors.Is(err, encoding.ErrInvalidUTF8) {
		err = fmt.Errorf("line %d is not UTF-8 text, since it has %s; save the file as UTF-8", v.lineCount+1, cause)
	}
	return n, n, err
}
