package data

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"

	"github.com/starling/starling/data/partition"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/option"
)

// Config is the data section of an experiment file. It needs a Source or a Path.
type Config struct {
	Source  Source `yaml:"name,inline" doc:"The name of a built-in or registered dataset."`
	Format  string `oneof:"leaf npz idx csv xlsx jsonl parquet images cifar tff" doc:"The format of the files at path. Default: inferred from their names."`
	Path    string `path:"" doc:"The file or directory to read; with a built-in dataset's name, a directory that holds its files."`
	Shape   []int  `range:"[1,inf)" doc:"The shape of one example, if the format does not specify it."`
	Folders string `oneof:"class client/class" doc:"The meaning of the directory levels of an image dataset. Default: inferred from their names."`

	Splits map[string]string `doc:"The split of files or directories under path, by name: train, validation, test or skip. Default: inferred from their names."`

	Columns
	Classes       []string `doc:"Keep only these labels, and number them in this order."`
	PositiveLabel string   `doc:"Make the labels binary: this one against all others."`
	IgnoreLabel   *int     `doc:"A mask value that marks unlabeled positions, as -100 does. Default: 255, if the other values are class indices."`

	Partition          *partition.Config `doc:"Partition the examples among new clients, IID or non-IID. Default: the data's own clients."`
	Pool               bool              `doc:"Merge the given train and test data before splitting; there is then no central test set."`
	TestFraction       *float64          `range:"[0,1)" doc:"The fraction of each client's data to hold out for testing. Default: 0.2 where there is no test data."`
	ValidationFraction float64           `range:"[0,1)" doc:"The fraction of each client's data to hold out for validation."`
	Stratify           *bool             `doc:"Keep a client's label proportions in each split. Default: true."`
	Central            string            `path:"" doc:"A file or directory to use as the server's test set."`
	Seed               *uint64           `doc:"The seed of the partition, the splits and generated data. Default: the run's."`

	Scale       string    `oneof:"none unit symmetric feature channel image" doc:"Map pixels to 0..1 (unit) or -1..1 (symmetric), or standardize each feature, channel or image; a table's regression targets are standardized too, except under none. Default: unit for pixels, feature for tables."`
	Mean        []float64 `doc:"The mean to subtract: one value, or one for each channel or feature. Pixels are first mapped to 0..1."`
	Std         []float64 `range:"(0,inf)" doc:"The standard deviation to divide by, with as many values as mean."`
	PixelMax    float64   `range:"(0,inf)" doc:"The maximum pixel value in arrays or tables. Default: 255 or 1, inferred from their type or values."`
	ChannelAxis string    `oneof:"first last" doc:"The axis of an example that holds its channels. Default: what the model reads."`

	Text     string `doc:"The column of text for a pretrained model: with label, for classification, and alone, for next-token prediction."`
	Prompt   string `doc:"The column of prompts for a pretrained language model, whose loss is on the response alone."`
	Response string `doc:"The column with the response to each prompt."`

	TextUnit   string   `oneof:"words characters" doc:"What a token of text is. Default: characters for next-character labels, and for texts without recurring words."`
	Alphabet   []string `doc:"The characters that are tokens, in their order. Default: LEAF's 80 if they suffice, else those that occur."`
	Vocabulary int      `range:"[2,16777216]" doc:"The number of distinct tokens, counting one for all rare words. Default: 10000 for words, else what the data needs."`
	MaxLength  int      `range:"[1,inf)" doc:"Truncate a sequence to its first max_length tokens, or its last max_length characters. Default: no truncation."`

	Resize []int  `range:"[1,inf)" doc:"Resize images and masks as they are read, to [height, width] or [channels, height, width]; a single channel is repeated."`
	Shift  *Shift `doc:"Feature shift: a fixed rotation, noise level or color change for each client."`

	Crop        []int `range:"[1,inf)" doc:"Height and width to crop images to: at random for training, at the center for evaluation."`
	CropPadding int   `range:"[0,1024]" doc:"The zero padding on each side before the random crop."`
	Flip        bool  `doc:"Flip each training image horizontally with probability 0.5."`
}

// Columns are the options of tables (csv, xlsx, jsonl and parquet): Label, Targets, Client, Group, Features, Exclude,
// Categories, Missing, Delimiter, Decimal, Sheet and Spelling, with the meanings of those keys in the data section.
type Columns = dataset.Columns

// Validate rejects options that contradict each other.
func (c *Config) Validate() error {
	_, public := c.Source.(Builtin)
	for _, rule := range []struct {
		broken   bool
		key, why string
	}{
		{c.Source == nil && c.Path == "", "path", "is missing; give the path of your data, or the name of a dataset"},
		{c.Source != nil && c.Format != "", "format", "cannot be given with name; use one or the other"},
		{c.Source != nil && !public && c.Path != "", "path", "has no effect on this dataset"},
		{c.Source != nil && c.Folders != "", "folders", "applies only to a path with images"},
		{c.Label != "" && c.Targets != nil, "targets", "cannot be given with label; use one or the other"},
		{c.Features != nil && c.Exclude != nil, "exclude", "cannot be given with features; use one or the other"},
		{c.Prompt != "" && c.Response == "", "response", "is missing; it names the column with the response to each prompt"},
		{c.Prompt == "" && c.Response != "", "prompt", "is missing; it names the column with the prompt of each response"},
		{c.Prompt != "" && (c.Text != "" || c.Label != "" || c.Targets != nil), "prompt", "cannot be given with text, label or targets; use one or the other"},
		{c.Text+c.Prompt != "" && c.Source != nil, "name", "cannot be given with text or prompt, which apply only to table files"},
		{c.Text+c.Prompt != "" && (c.Features != nil || c.Exclude != nil || c.Categories != nil), "features", "cannot be given with text or prompt, and neither can exclude or categories"},
		{c.Client != "" && c.Partition != nil, "partition", "would discard the clients that the client column names; use one or the other"},
		{len(c.Mean) != len(c.Std), "std", fmt.Sprintf("has %d values and mean has %d; give both, with equal lengths", len(c.Std), len(c.Mean))},
		{c.Mean != nil && c.Scale != "", "scale", "cannot be given with mean and std; use one or the other"},
		{c.Crop != nil && len(c.Crop) != 2, "crop", "needs a height and a width, such as [24, 24]"},
		{c.Resize != nil && len(c.Resize) != 2 && len(c.Resize) != 3, "resize", "needs [height, width] or [channels, height, width]"},
		{len([]rune(c.Delimiter)) > 1, "delimiter", `must be one character; write a tab as "\t", in double quotes`},
		{c.Source != nil && len(c.Splits) > 0, "splits", "cannot be given with name; use one or the other"},
	} {
		if rule.broken {
			return option.Errorf(rule.key, "%s", rule.why)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Splits)) {
		if _, ok := reader.SplitValues[c.Splits[name]]; !ok {
			return option.Errorf("splits", "maps %q to %q; expected train, validation, test or skip", name, c.Splits[name])
		}
	}
	return nil
}

// Complete returns c, which [Load] made d from, with the defaults that depend on the data filled in. Loading the
// result gives the same dataset.
func (c Config) Complete(d *Dataset) Config {
	a := dataset.DefaultsOf(d)
	c.Format, c.Folders = cmp.Or(c.Format, a.Format), cmp.Or(c.Folders, a.Folders)
	c.Label, c.Missing, c.Scale = cmp.Or(c.Label, a.Label), cmp.Or(c.Missing, a.Missing), cmp.Or(c.Scale, a.Scale)
	c.TestFraction, c.Stratify = cmp.Or(c.TestFraction, a.TestFraction), cmp.Or(c.Stratify, a.Stratify)
	c.Vocabulary = cmp.Or(c.Vocabulary, a.Vocabulary)
	return c
}

func (c *Config) testFractionOr(fallback float64) float64 { return *cmp.Or(c.TestFraction, &fallback) }

// firstColumnsKey returns the key of the first option that is set, or "".
func firstColumnsKey(c Columns) string {
	for i, key := range option.Describe(Columns{}) {
		if !reflect.ValueOf(c).Field(i).IsZero() {
			return key.Name
		}
	}
	return ""
}

// A LabelKind is the kind of label that a loss reads.
type LabelKind = dataset.LabelKind

// The kinds of label.
const (
	ClassLabels    = dataset.ClassLabels    // one class, numbered from 0
	BinaryLabels   = dataset.BinaryLabels   // 0 or 1: a single value, or several for multi-label classification
	RealLabels     = dataset.RealLabels     // one or more regression targets
	SurvivalLabels = dataset.SurvivalLabels // a time, then 1 for an event or 0 for censoring
)

// A Request holds a run's requirements on its data. Its zero value requests class labels.
type Request struct {
	Seed    uint64
	Labels  LabelKind
	Classes int  // of the model, if they are given
	Tokens  bool // the model reads sequences of tokens
	HeldOut int  // the number of final clients, which influence no fitted statistic
	NoFit   bool // nothing may be fitted on clients' data, as under differential privacy

	Input ModelInput
	// InputNames are the names of the model's inputs, if it has several. x feeds the first, and the arrays of the same
	// names feed the others.
	InputNames []string

	// Preprocessor, if not nil, is that of a pretrained model.
	Preprocessor *Preprocessor

	// Saved, if not nil, is the recipe of a stored run. It is applied as it is: nothing is fitted or validated again.
	Saved *Recipe

	// Download, if not nil, is called as a download starts, with its size or -1. The bytes are copied to the
	// result as they arrive, and then it is closed.
	Download func(name string, size int64) io.WriteCloser
	// Note, if not nil, receives one-line warnings about inferred options and dropped data.
	Note func(string)
}

// A ModelInput is what a model declares about its input. A zero field declares nothing.
type ModelInput struct {
	Shape       []int  // of one example, with 0 for a dynamic axis
	ChannelAxis string // "first" or "last"
	Vocab       int    // the number of distinct tokens
}

func (r Request) warnf(format string, args ...any) {
	if r.Note != nil {
		r.Note(fmt.Sprintf(format, args...))
	}
}

// newKeyError returns an error about an option of the data section that is detected only once the data is read.
func newKeyError(key, format string, args ...any) error {
	return option.Errorf("data."+key, format, args...)
}
