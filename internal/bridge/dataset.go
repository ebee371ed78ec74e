package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"

	"github.com/edsrzf/mmap-go"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/option"
)

func init() { data.Register("python", pythonSource{}, "A FederatedDataset of the Python package.") }

// A pythonSource names Python's examples in an experiment. A session loads them through [starling.Options.Load].
type pythonSource struct{}

func (pythonSource) Unlisted() {}

func (pythonSource) Open(context.Context, data.Request) (*data.Dataset, error) {
	return nil, cmp.Or(checkSession("the dataset"), option.Errorf("data", "python is not a dataset's name; pass a FederatedDataset"))
}

// sharedData describes the examples in shared memory: the inputs of all rows, and then their labels, as float32.
type sharedData struct {
	RowCount   int             `json:"row_count"`
	Inputs     []dataset.Input `json:"inputs"`
	LabelShape []int           `json:"label_shape"`
	Sets       []sharedRange   `json:"sets"`      // with the clients in id order
	IsRandom   bool            `json:"is_random"` // training examples must be drawn again for each batch

	HasCustomLoss bool `json:"has_custom_loss"` // a Python loss or trainer reads the training labels

	rows dataset.Dense
}

// A sharedRange is the rows of one split of a client, or of the central set.
type sharedRange struct {
	Client string `json:"client"`
	Split  string `json:"split"`
	From   int    `json:"from"`
	To     int    `json:"to"`
}

// shareFile keeps the inherited file whose descriptor is the body.
func (s *session) shareFile(r request) packet {
	s.sharedFile = os.NewFile(decodeBody[uintptr](r.packet), "the shared memory")
	return packet{}
}

// shareData maps the memory for the rest of the process.
func (s *session) shareData(r request) packet {
	shared := decodeBody[*sharedData](r.packet)
	values := viewAs[float32](must(mmap.Map(s.sharedFile, mmap.RDONLY, 0)))
	rows := dataset.Dense{Count: shared.RowCount, Targets: dataset.CountElements(shared.LabelShape)}
	for _, input := range shared.Inputs {
		rows.Width += dataset.CountElements(input.Shape)
	}
	rows.X, rows.Y = values[:rows.Count*rows.Width], values[rows.Count*rows.Width:]
	shared.rows, s.shared = rows, shared
	return packet{}
}

// buildDataset returns the dataset that c makes of the shared examples, without copying them.
func (d *sharedData) buildDataset(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
	schema, err := d.inferSchema(req)
	if err != nil {
		return nil, option.Under("data", err)
	}
	result := &data.Dataset{Schema: schema, Recipe: newRecipe(schema, req.Labels)}
	if d.IsRandom {
		result.Augment = func(set data.Set, r *rand.Rand) data.Set { return redrawnSet{set, r} }
	}
	options := c
	if options.Source, options.Seed = nil, nil; reflect.ValueOf(options).IsZero() {
		result.Clients, result.Central = d.listClients(sharedSet{d.rows})
		return result, nil
	}
	return result, d.partition(ctx, c, req, result)
}

// newRecipe returns the recipe that reads new files as they are, for predict and export.
func newRecipe(schema data.Schema, kind data.LabelKind) data.Recipe {
	recipe := data.Recipe{
		Version: 1, Shape: schema.Shape, Vocab: schema.Vocab, VocabInferred: schema.Vocab > 0, Scaling: dataset.Scaling{Rule: "none"},
		Labels: dataset.LabelMap{Kind: kind, Targets: schema.Targets, Shape: schema.LabelShape, Names: dataset.IndexNames(schema.Classes)},
	}
	if schema.Inputs != nil {
		recipe.Shape, recipe.FirstInputName, recipe.Inputs = schema.Inputs[0].Shape, schema.Inputs[0].Name, schema.Inputs[1:]
	}
	return recipe
}

// listClients returns views of all, which has an example for each shared row.
func (d *sharedData) listClients(all data.Set) (clients data.Clients, central data.Set) {
	for _, r := range d.Sets {
		set := data.Slice(all, r.From, r.To)
		if r.Split == "central" {
			central = set
			continue
		}
		if len(clients) == 0 || clients[len(clients)-1].ID != r.Client {
			clients = append(clients, data.Client{ID: r.Client})
		}
		c := &clients[len(clients)-1]
		*map[string]*data.Set{"train": &c.Train, "validation": &c.Validation, "test": &c.Test}[r.Split] = set
	}
	return clients, central
}

// inferSchema validates the examples for the run's loss and model.
func (d *sharedData) inferSchema(req data.Request) (schema data.Schema, err error) {
	schema = data.Schema{Shape: d.Inputs[0].Shape, Targets: d.rows.Targets}
	if len(d.Inputs) > 1 {
		schema.SetInputs(d.Inputs)
	} else if len(schema.Shape) == 0 {
		schema.Shape = []int{1}
	}
	if schema.Targets > 1 && (req.Labels == data.ClassLabels || len(d.LabelShape) > 1) {
		schema.LabelShape = d.LabelShape
	}

	const maxIndex = 1 << 24 // the limit of exact integers in float32
	if _, err := d.checkValues("x", d.rows.X, d.rows.Width, 0, 0); err != nil {
		return schema, err
	}
	if req.Tokens {
		var padding float32 // a model that declares its vocabulary reads no negative padding, unless it is pretrained
		if req.Input.Vocab == 0 || req.Preprocessor != nil {
			padding = dataset.Padding
		}
		largest, err := d.checkValues("a token", d.rows.X, dataset.CountElements(d.Inputs[0].Shape), cmp.Or(req.Input.Vocab, maxIndex), padding)
		if err != nil {
			return schema, err
		}
		if schema.Vocab = max(largest+1, req.Input.Vocab); req.Preprocessor != nil && schema.LabelShape != nil { // next-token prediction
			req.Classes = cmp.Or(req.Classes, schema.Vocab)
		}
	}
	labelLimit := map[data.LabelKind]int{data.ClassLabels: cmp.Or(req.Classes, maxIndex)}[req.Labels]
	largestLabel, err := d.checkValues("y", d.rows.Y, d.rows.Targets, labelLimit, dataset.IgnoredLabel)
	if err != nil && labelLimit > 0 {
		return schema, fmt.Errorf("%w, since train.loss reads classes; %s", err, d.getLabelAdvice())
	} else if err != nil {
		return schema, err
	}
	if schema.Targets == 1 && (req.Labels == data.ClassLabels || req.Labels == data.BinaryLabels) {
		if err := d.rejectIgnoredLabels(); err != nil {
			return schema, err
		}
	}
	switch {
	case req.Labels == data.ClassLabels && req.NoFit && req.Classes == 0:
		return schema, errors.New("under privacy the class count cannot be taken from the clients' labels; set model.classes")
	case req.Labels == data.ClassLabels:
		schema.Classes = max(largestLabel+1, req.Classes, 2)
	case req.Labels == data.BinaryLabels:
		if i := slices.IndexFunc(d.rows.Y, func(y float32) bool { return y != 0 && y != 1 && y != dataset.IgnoredLabel }); i >= 0 {
			return schema, fmt.Errorf("%s: y is %v, but train.loss needs 0 or 1", d.locateRow(i/schema.Targets), d.rows.Y[i])
		} else if schema.Targets == 1 {
			schema.Classes = 2
		}
	}
	return schema, nil
}

// getLabelAdvice returns how to correct labels that are not class indices.
func (d *sharedData) getLabelAdvice() string {
	const advice = "for other labels set it to mse or bce"
	switch {
	case d.rows.Targets == 1:
		return advice
	case slices.ContainsFunc(d.rows.Y, func(y float32) bool { return y != float32(int(y)) }):
		return advice + ", or for soft labels to a function such as `lambda model, x, y: F.cross_entropy(model(x), y)`"
	default:
		return fmt.Sprintf("replace the label of an unlabeled position with %d, or %s", dataset.IgnoredLabel, advice)
	}
}

// rejectIgnoredLabels returns an error if a built-in loss or metric would read [dataset.IgnoredLabel] as an example's only label.
func (d *sharedData) rejectIgnoredLabels() error {
	for _, r := range d.Sets {
		if r.Split == "train" && d.HasCustomLoss {
			continue
		}
		if i := slices.Index(d.rows.Y[r.From:r.To], dataset.IgnoredLabel); i >= 0 {
			return fmt.Errorf("%s: y is %d, which built-in losses and metrics ignore only if an example has a label for each position; "+
				"remove the unlabeled examples", d.locateRow(r.From+i), dataset.IgnoredLabel)
		}
	}
	return nil
}

// checkValues applies [dataset.CheckValue] to the first columnCount values of each row, other than ignored. Under a
// positive limit it returns the largest.
func (d *sharedData) checkValues(name string, values []float32, columnCount, limit int, ignored float32) (largest int, err error) {
	width := len(values) / d.RowCount
	for row := range d.RowCount {
		for _, value := range values[row*width:][:columnCount] {
			if limit == 0 && math.Abs(float64(value)) <= math.MaxFloat32 || value == ignored {
				continue
			}
			if err := dataset.CheckValue(value, limit); err != nil {
				return 0, fmt.Errorf("%s: %s %w", d.locateRow(row), name, err)
			}
			largest = max(largest, int(value))
		}
	}
	return largest, nil
}

func (d *sharedData) locateRow(row int) string {
	r := d.Sets[slices.IndexFunc(d.Sets, func(r sharedRange) bool { return r.From <= row && row < r.To })]
	if r.Client == "" {
		return fmt.Sprintf("%s, example %d", r.Split, row-r.From)
	}
	return fmt.Sprintf("%s[%q], example %d", r.Split, r.Client, row-r.From)
}

// A sharedSet is all shared rows. A Read with an empty x writes each row's index to y, as the bits of one float32. That
// passes through slices, picks and concatenations, so it maps any view of the set to Python's examples.
type sharedSet struct{ rows dataset.Dense }

func (s sharedSet) Len() int { return s.rows.Count }

func (s sharedSet) Read(rows []int, x, y []float32) {
	if len(x) > 0 {
		s.rows.Read(rows, x, y)
		return
	}
	for i, row := range rows {
		y[i] = math.Float32frombits(uint32(row))
	}
}

// A redrawnSet reads a view of a [sharedSet] from Python's Datasets, which apply their random transforms again.
type redrawnSet struct {
	data.Set
	random *rand.Rand
}

func (s redrawnSet) Read(rows []int, x, y []float32) {
	indices := make([]float32, len(rows))
	if s.Set.Read(rows, nil, indices); len(x) == 0 {
		copy(y, indices)
		return
	}
	response := activeSession.Load().mustCall(newPacket("read_examples", s.random.Uint64(), blobList{viewAsBytes(indices)}), nil)
	copy(x, viewAs[float32](response.blobs[0]))
	copy(y, viewAs[float32](response.blobs[1]))
}

// examples describes the inputs and labels in two consecutive blobs.
type examples struct {
	Count      int             `json:"count"`
	Inputs     []dataset.Input `json:"inputs"`
	LabelShape []int           `json:"label_shape"`
	HasClasses bool            `json:"has_classes"`
	Blob       int             `json:"blob"`
}

func encodeExamples(set data.Set, schema data.Schema, kind data.LabelKind, blobs *blobList) examples {
	e := examples{Count: set.Len(), Inputs: schema.Inputs, LabelShape: schema.LabelShape, HasClasses: kind == data.ClassLabels}
	if e.Inputs == nil {
		e.Inputs = []dataset.Input{{Name: "x", Shape: schema.Shape, IsInteger: schema.Vocab > 0}}
	}
	if e.LabelShape == nil && !e.HasClasses {
		e.LabelShape = []int{schema.Targets}
	}
	rows := readAll(set, schema)
	e.Blob = blobs.add(viewAsBytes(rows.X))
	blobs.add(viewAsBytes(rows.Y))
	return e
}

func readAll(set data.Set, schema data.Schema) dataset.Dense {
	d := dataset.Dense{Count: set.Len(), Width: schema.Width(), Targets: schema.Targets}
	d.X, d.Y = make([]float32, d.Count*d.Width), make([]float32, d.Count*d.Targets)
	rows := make([]int, d.Count)
	for i := range rows {
		rows[i] = i
	}
	set.Read(rows, d.X, d.Y)
	return d
}

// sampleExamples returns the first training examples of d, at most count.
func sampleExamples(d *data.Dataset, count int) data.Set {
	sample := data.Concat()
	for i := 0; i < d.Clients.Len() && sample.Len() < count; i++ {
		sample = data.Concat(sample, d.Clients.Client(i).Train)
	}
	return data.Slice(sample, 0, min(sample.Len(), count))
}

// sampleData loads a data section for the rest of the session, and returns a few training examples to trace a module on.
func (s *session) sampleData(r request) packet {
	arguments := decodeBody[struct {
		experimentArguments
		Count       int    `json:"count"`
		ReadsTokens bool   `json:"reads_tokens"`
		ChannelAxis string `json:"channel_axis"`
	}](r.packet)
	var kind data.LabelKind
	s.dataset = must(s.decodeExperiment(arguments.experimentArguments, "").LoadData(r.ctx, starling.Options{
		Note: s.newOptions(r.ctx, arguments.experimentArguments).Note,
		Load: func(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
			kind, req.Tokens, req.Input = req.Labels, arguments.ReadsTokens, data.ModelInput{ChannelAxis: arguments.ChannelAxis}
			return data.Load(ctx, c, req)
		},
	}))
	var blobs blobList
	body := encodeExamples(sampleExamples(s.dataset, arguments.Count), s.dataset.Schema, kind, &blobs)
	return newPacket("", body, blobs)
}
