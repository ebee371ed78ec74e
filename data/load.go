package data

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/option"
)

// Load reads, partitions, splits and scales the data that c describes. An error about an option is an [*option.Error] whose
// key starts with "data.".
func Load(ctx context.Context, c Config, req Request) (*Dataset, error) {
	if err := option.Complete(&c); err != nil {
		return nil, option.Under("data", err)
	}
	if c.Seed != nil {
		req.Seed = *c.Seed
	}
	if key := firstColumnsKey(c.Columns); key != "" && c.Source != nil {
		return nil, newKeyError(key, "applies only to table files")
	}
	if req.Saved != nil && req.Saved.Shape == nil { // the dataset was built in Go
		req.Saved = nil
	}
	l := loader{Config: c, req: req, recipe: Recipe{Version: recipeVersion}}
	if req.Saved != nil {
		if l.recipe = *req.Saved; l.recipe.Text != nil {
			l.recipe.Text = &dataset.Text{PredictsTokens: l.recipe.PredictsTokens(), Tokenizer: req.getTokenizer()}
		}
	}
	var err error
	switch source := c.Source.(type) {
	case nil:
		err = l.readFiles(ctx)
	case Builtin:
		l.raw, err = source.read(ctx, c.Path, req)
	default:
		d, done, openErr := openAsIs(ctx, c, req)
		if openErr != nil {
			return nil, openErr
		} else if done {
			return d, nil
		}
		l.augment = d.Augment
		if l.req.InputNames == nil && d.Inputs != nil {
			l.recipe.FirstInputName = d.Inputs[0].Name
		}
		l.raw, err = copyToRawDataset(d)
	}
	if err != nil {
		return nil, err
	}
	return l.build(ctx)
}

// A loader turns a raw dataset into a Dataset, and records the preprocessing in its recipe. It writes the defaults that it chooses
// into its Config.
type loader struct {
	Config
	req Request
	*store
	raw     *reader.RawDataset
	recipe  Recipe
	augment func(Set, *rand.Rand) Set // of a registered dataset

	needsPixels   bool   // Mean and Std are a pretrained model's
	nextCharacter bool   // the labels are the characters that follow the texts
	channelAxis   string // of the recipe's shape: "first", "last", or "" if nothing determines it
}

func (l *loader) readFiles(ctx context.Context) (err error) {
	if l.Format == "" {
		if l.Format, err = reader.DetectFormat(l.Path); err != nil {
			return err
		} else if err := reader.CheckMixedFormats(l.Format, l.Path, reader.Options{Splits: l.Splits, Central: l.Central}); err != nil {
			return err
		}
	}
	isTable := slices.Contains([]string{"csv", "xlsx", "jsonl", "parquet"}, l.Format)
	if err := l.selectTextColumns(isTable); err != nil {
		return err
	}
	switch key := firstColumnsKey(l.Columns); {
	case key != "" && !isTable:
		return newKeyError(key, "applies only to tables (csv, xlsx, jsonl and parquet), and these are read as %s; data.format changes that", l.Format)
	case l.Format == "parquet" && l.Delimiter+l.Decimal != "":
		return newKeyError("format", "is parquet, to which delimiter and decimal do not apply")
	case l.Format != "csv" && l.Delimiter != "":
		return newKeyError("delimiter", "applies only to csv files, and these are read as %s", l.Format)
	case l.Sheet != "" && l.Format != "xlsx" && (l.Format != "csv" || filepath.Ext(l.Path) != ""):
		return newKeyError("sheet", "applies only to xlsx files")
	case l.Folders != "" && l.Format != "images":
		return newKeyError("folders", "applies only to images, and these files are %s", l.Format)
	}
	o := readerOptions(l.Columns, l.req)
	o.Shape, o.ImageLayout, o.Partitioned, o.KeepExactArrays = l.Shape, l.Folders, l.Partition != nil, l.needsExactArrays()
	o.Splits, o.Central, o.Fitted, o.Legacy = l.Splits, l.Central, l.req.Saved != nil, l.recipe.IsLegacy()
	o.KeepExact, o.ListedLabels = l.needsExactCells(), l.Classes
	setTextOptions(&o, &l.recipe)
	if p := l.req.getImageProcessor(); p != nil {
		o.ImageShape, o.Filter = p.Shape, p.Filter
	}
	if l.raw, err = reader.Read(ctx, l.Format, l.Path, o); err != nil {
		return err
	}
	if l.Folders = l.raw.ImageLayout; l.raw.Kind == reader.Table {
		l.Missing = cmp.Or(l.Missing, "median")
	}
	if l.Targets == nil && len(l.raw.LabelColumns) == 1 {
		l.Label = l.raw.LabelColumns[0]
	}
	return nil
}

func readerOptions(c Columns, req Request) reader.Options {
	o := reader.Options{
		Tokens: req.Tokens, NumericLabels: req.Labels == RealLabels || req.Labels == SurvivalLabels || len(c.Targets) > 1,
		InputNames: req.InputNames, ClassLabels: req.Labels == ClassLabels,
		DropUnlabeled: c.Missing == "drop", Labels: c.Targets, Client: c.Client, Group: c.Group, Features: c.Features, Exclude: c.Exclude,
		Decimal: map[string]byte{"point": '.', "comma": ','}[c.Decimal], Warnf: req.warnf,
		Sheet: c.Sheet, Spelling: c.Spelling, ListedCategories: c.Categories, TargetsAsFeatures: c.Targets != nil && req.Labels == RealLabels,
		NoFit: req.NoFit, Categorical: slices.Sorted(maps.Keys(c.Categories)),
	}
	if c.Label != "" {
		o.Labels = []string{c.Label}
	}
	for _, r := range c.Delimiter {
		o.Delimiter = r
	}
	return o
}

var errNoExamples = errors.New("there are no examples")

func (l *loader) build(ctx context.Context) (*Dataset, error) {
	if l.store = newStore(l.raw); l.parts == nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(l.Path, "data"), errNoExamples)
	}
	r := &l.recipe
	steps := []func() error{l.checkExplicitScale, l.fitShape, func() error { return l.fitSequences(ctx) }, l.fitLabels, l.fitInputs, l.applyImageProcessor, l.fitResize}
	if l.req.Saved != nil {
		steps = []func() error{func() error { return l.conformShapes(r, l.raw) }}
	}
	var a splitAssignment
	if err := runSteps(append(steps,
		func() error { return l.encodeLabels(r, l.req) },
		func() (err error) { a, err = l.assignSplits(); return err },
		func() error { return l.preprocess(a) },
		l.checkTargets, l.checkPixels, ctx.Err,
	)...); err != nil {
		return nil, err
	}
	return l.assemble(ctx, a)
}

// runSteps calls the steps in order, until one fails.
func runSteps(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// preprocess applies the recipe of a stored run, or else fits one on the training rows and applies that.
func (l *loader) preprocess(a splitAssignment) error {
	r := &l.recipe
	if l.req.Saved != nil {
		if err := cmp.Or(l.fillNulls(r, l.raw), l.prepareInputs(r, l.raw)); err != nil {
			return err
		} else if r.Vocab == 0 {
			l.setAffine(scalingAffine(r.Scaling, cmp.Or(r.Scaling.Pixels, 1)))
		}
		l.scaleTargets(r.Labels.Scaling)
		return nil
	}
	var training []int
	for _, m := range a.clients[:max(0, len(a.clients)-l.req.HeldOut)] {
		training = append(training, m.rows[Train]...)
	}
	if err := runSteps(
		func() error { return l.fitListFill(training) },
		func() error { return l.fillNulls(r, l.raw) },
		func() error { return l.fitVocab(training) },
		func() error { return l.fitFeatures(training) },
		l.checkAugmentation,
		func() error { return l.prepareInputs(r, l.raw) },
		func() error { return l.fitScaling(training) },
	); err != nil {
		return err
	}
	l.fitTargetScaling(training)
	return cmp.Or(
		l.checkUnknownCategories(r, l.raw, l.req, false),
		l.checkConstantLabels(l.store, reader.Validation), l.checkConstantLabels(l.store, reader.Test),
	)
}

// checkExplicitScale rejects a table under NoFit whose default scaling, which is fitted, would silently be skipped.
func (l *loader) checkExplicitScale() error {
	if !l.req.NoFit || l.raw.Kind != reader.Table || l.Scale != "" || l.Mean != nil {
		return nil
	}
	advice := "give data.mean and data.std from public knowledge, or set data.scale: none"
	if l.req.Labels == ClassLabels && l.Classes == nil && l.req.Classes == 0 && l.PositiveLabel == "" {
		advice += "; list the labels in data.classes too"
	}
	return newKeyError("scale", "must be explicit, since this run forbids standardizing a table on clients' data; %s", advice)
}

func (l *loader) assemble(ctx context.Context, a splitAssignment) (*Dataset, error) {
	crop, err := l.newCropper(l.recipe.GetResizedShape())
	if err != nil {
		return nil, err
	}
	shifts, err := l.newShifts(a.clients)
	if err != nil {
		return nil, err
	}
	l.recipe.Crop = l.Crop
	d := &Dataset{Schema: l.recipe.Schema(), Recipe: l.recipe, Augment: l.augment}
	if l.Source == nil {
		d.Origin = l.parts[0].Origin
	}
	*dataset.DefaultsOf(d) = dataset.Defaults{
		Format: l.Format, Folders: l.Folders, Label: l.Label, Missing: l.Missing, Scale: l.Scale,
		TestFraction: l.TestFraction, Stratify: l.Stratify, Vocabulary: l.Vocabulary,
	}
	if crop != nil {
		d.Augment = crop.augment
	}
	set := func(rows []int, shift *clientShift) Set { return crop.cropCenter(l.newSet(rows, shift)) }
	clients := make(Clients, len(a.clients))
	for i, m := range a.clients {
		clients[i] = Client{
			ID: m.id, Group: m.group,
			Train: set(m.rows[Train], shifts[i]), Validation: set(m.rows[Validation], shifts[i]), Test: set(m.rows[Test], shifts[i]),
		}
	}
	d.Clients = clients
	if l.Central != "" {
		examples, central, err := readExamples(ctx, &l.recipe, l.Central, true, l.req)
		if err != nil {
			return nil, err
		} else if examples.Len() == 0 && l.req.Saved == nil {
			return nil, newKeyError("central", "has no example left, after data.classes and data.missing")
		} else if err := l.checkConstantLabels(central, reader.Central); err != nil {
			return nil, err
		}
		if d.Central = examples.Set; l.recipe.Text != nil { // its texts may be longer
			d.Recipe.Shape = []int{central.width}
			d.Schema = d.Recipe.Schema()
		}
	} else if len(a.central) > 0 {
		d.Central = set(a.central, nil)
	}
	return d, nil
}

// A Source is a dataset with a name. Its exported fields are its options, written beside that name.
//
// [Load] uses the result of Open as it is, unless the experiment has other data options, such as a partition or
// a test fraction. Then the examples are copied and treated like those of a file.
type Source interface {
	Open(ctx context.Context, req Request) (*Dataset, error)
}

var sources = option.NewRegistry[Source]("dataset")

// Register makes a dataset available to experiment files, as data.name. The optional description is shown by
// starling list. Register panics if the name is already registered.
func Register(name string, s Source, description ...string) {
	sources.Register(name, s, description...)
}

// openAsIs returns the source's dataset, and whether the options require no further processing.
func openAsIs(ctx context.Context, c Config, req Request) (d *Dataset, done bool, err error) {
	rest := c
	rest.Source, rest.Seed = nil, nil
	if s, ok := c.Source.(Synthetic); ok {
		rest.TestFraction, rest.ValidationFraction = nil, 0
		if reflect.ValueOf(rest).IsZero() && req.Labels == ClassLabels && !req.Tokens {
			fractions := splitFractions{c.ValidationFraction, c.testFractionOr(defaultTestFraction)}
			if d, err = s.openSplit(req.Seed, fractions); err != nil {
				return nil, false, err
			}
			dataset.DefaultsOf(d).TestFraction = &fractions.test
			return d, true, cmp.Or(fractions.validate(), checkClasses(req, syntheticClasses))
		}
		d, err = s.Open(ctx, req)
		return d, false, err
	}
	req.Saved = nil // it describes the result of c, not what the source may load itself
	if d, err = c.Source.Open(ctx, req); err != nil {
		return nil, false, err
	}
	if d == nil || d.Clients == nil || d.Clients.Len() == 0 {
		return nil, false, newKeyError("name", "the dataset has no clients")
	}
	d = new(*d)
	*dataset.DefaultsOf(d) = dataset.Defaults{} // if the source has used Load, that was for another section
	_, needsSplits := c.Source.(Shapes)
	return d, reflect.ValueOf(rest).IsZero() && !needsSplits, dataset.CheckShape(d.Schema)
}

// copyToRawDataset copies a dataset, so that it can be partitioned, split and scaled again.
func copyToRawDataset(d *Dataset) (*reader.RawDataset, error) {
	n := countExamples(d)
	if err := memlimit.Check(fmt.Sprintf("a copy of %d examples", n), 4*float64(n)*float64(d.Width())); err != nil {
		return nil, newKeyError("name", "has too many examples to copy and repartition: %v; leave out the other data options, or use fewer clients", err)
	}
	c := &reader.RawDataset{VocabSize: d.Vocab, Scaled: true, HasPositions: d.LabelShape != nil, TargetMean: d.TargetScaling.Mean, TargetStd: d.TargetScaling.Std}
	for class := range d.Classes {
		c.Classes = append(c.Classes, d.Label(class))
	}
	add := func(set Set, b reader.Block) {
		all := readAll(set, d.Schema)
		b.Len, b.Shape, b.Floats = all.Count, d.Shape, all.X
		b.LabelShape = d.LabelShape
		splitInputs(&b, d.Schema)
		for i, y := range all.Y {
			b.Y = append(b.Y, dataset.RestoreTarget(d.TargetScaling, y, i))
		}
		c.Blocks = append(c.Blocks, &b)
	}
	for i := range d.Clients.Len() {
		client := d.Clients.Client(i)
		for _, s := range splits {
			origin := fmt.Sprintf("client %q", client.ID)
			add(client.Split(s), reader.Block{Origin: origin, Role: reader.Role(s), Client: reader.NewConstantColumn(client.ID), ClientGroup: client.Group})
		}
	}
	if d.Central != nil {
		add(d.Central, reader.Block{Origin: "the central set", Role: reader.Central})
	}
	if d.Labels == nil {
		return c, nil
	}
	return c, c.NameClasses()
}

var splits = [...]Split{Train, Validation, Test}

// countExamples counts the examples of all clients.
func countExamples(d *Dataset) int {
	n := 0
	for i := range d.Clients.Len() {
		for _, s := range splits {
			n += d.Clients.Size(i, s)
		}
	}
	return n
}
