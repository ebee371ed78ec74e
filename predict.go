package starling

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
)

// Predict applies a model of the run in dir to the examples in a file or directory, which it reads and scales as the
// run read its own. It writes a row of CSV for each: its name, its label if it has one, the prediction, and the
// probability of each class. Labels with positions have a column for each, in row-major order, and classes then have no
// probabilities. For a pretrained language model it is [Generate] with [DefaultMaxNewTokens]. Like [Export], it needs the
// run's data only for a client's model or an unfinished run.
func Predict(ctx context.Context, dir string, pick Pick, path string, out io.Writer, o Options) error {
	return predict(ctx, dir, pick, path, 0, out, o)
}

// Generate continues each prompt at path greedily with the run's pretrained language model, by at most maxNewTokens. It
// writes a row of CSV for each: its name, and the new text.
func Generate(ctx context.Context, dir string, pick Pick, path string, maxNewTokens int, out io.Writer, o Options) error {
	if maxNewTokens < 1 {
		return &InputError{fmt.Errorf("the maximum number of new tokens is %d; expected at least 1", maxNewTokens)}
	}
	return predict(ctx, dir, pick, path, maxNewTokens, out, o)
}

// predict implements [Generate], and with a maxNewTokens of 0 [Predict].
func predict(ctx context.Context, dir string, pick Pick, path string, maxNewTokens int, out io.Writer, o Options) error {
	d, err := rundir.View(dir)
	if err != nil {
		return &InputError{err}
	}
	r := &run{options: o, dir: d}
	defer r.close()
	model, recipe, err := r.predictor(ctx, pick)
	switch {
	case err != nil:
		return inputError(ctx, err)
	case recipe.PredictsTokens():
		return r.generate(ctx, model, recipe, path, cmp.Or(maxNewTokens, DefaultMaxNewTokens), out)
	case maxNewTokens > 0:
		return &InputError{fmt.Errorf("the run in %s has no pretrained language model, so it generates no tokens", dir)}
	}
	if err := r.attachTokenizer(recipe); err != nil {
		return inputError(ctx, err)
	}
	if model, recipe, err = r.fitInputShape(ctx, model, recipe, path); err != nil {
		return inputError(ctx, err)
	}
	examples, err := recipe.Read(ctx, path)
	if err != nil {
		return inputError(ctx, err)
	}
	if examples.LabelError != nil {
		o.warn("the labels are left out: " + examples.LabelError.Error())
	}
	for _, text := range examples.Warnings {
		o.warn(text)
	}
	err = rundir.EncodeCSV(out, func(yield func([]any) bool) {
		t, done := predictionTable{recipe.Schema(), recipe.Columns.Targets, examples.Labeled}, 0
		for p := range model.Predict(ctx, examples) {
			if done == 0 && !yield(t.formatHeader(p)) {
				return
			}
			for i := range t.countExamples(p) {
				row := t.formatRow(examples.Name(done+i), p, i)
				if examples.Targets != nil { // restoring standardized labels would round them
					for j, y := range examples.Targets(done + i) {
						row[1+j] = y
					}
				}
				if !yield(row) {
					return
				}
			}
			done += t.countExamples(p)
		}
	})
	return cmp.Or(err, ctx.Err())
}

// fitInputShape returns the model and the recipe for the examples at path, whose shape may differ from that of training.
func (r *run) fitInputShape(ctx context.Context, model *fl.Predictor, recipe *data.Recipe, path string) (*fl.Predictor, *data.Recipe, error) {
	fitted, err := data.FitDynamicAxes(ctx, recipe, path, nn.DescribeInput(r.Model.Net).Shape)
	if fitted == recipe {
		fitted, err = data.ExtendLength(ctx, recipe, path)
	}
	if err != nil || fitted == recipe {
		return model, recipe, err
	}
	model, err = fl.NewPredictor(r.Config, fitted.Schema(), model.Weights)
	if err != nil && recipe.Vocab > 0 && fitted.Shape[0] > recipe.Shape[0] {
		err = fmt.Errorf("%s has a sequence of %d tokens, but the model reads %d; shorten it, or train with data.max_length: %w",
			path, fitted.Shape[0], recipe.Shape[0], err)
	} else if err != nil {
		err = fmt.Errorf("%s has examples of shape %v, but the model was trained on shape %v: %w", path, fitted.Shape, recipe.Shape, err)
	}
	return model, fitted, err
}

// A predictionTable formats predictions as CSV rows.
type predictionTable struct {
	data.Schema
	targets []string // the columns that several labels came from, if any
	labeled bool
}

func (t predictionTable) targetName(i int) string {
	if t.targets != nil {
		return t.targets[i]
	}
	return strconv.Itoa(i)
}

func (t predictionTable) countExamples(p metric.Predictions) int { return len(p.Labels) / t.Targets }

func (t predictionTable) formatHeader(p metric.Predictions) []any {
	row := []any{"example"}
	addColumns := func(name string, n int, suffix func(int) string) {
		for i := range n {
			if n == 1 {
				row = append(row, name)
			} else {
				row = append(row, name+"."+suffix(i))
			}
		}
	}
	if t.labeled {
		addColumns("label", t.Targets, t.targetName)
	}
	if p.Kind == metric.Survival {
		return append(row, "prediction")
	}
	addColumns("prediction", t.Targets, t.targetName)
	if p.Kind == metric.Tags {
		addColumns("probability", t.Targets, t.targetName)
	} else if t.Targets == 1 {
		addColumns("probability", len(computeProbabilities(p, 0)), t.Label)
	}
	return row
}

func (t predictionTable) formatRow(name string, p metric.Predictions, i int) []any {
	row, targets := []any{name}, t.Targets
	label := func(y float32) any { return y }
	if p.Kind == metric.Classes || p.Kind == metric.Binary {
		label = func(y float32) any {
			if y < 0 { // an ignored position
				return y
			}
			return parseLabelCell(t.Label(int(y)))
		}
	}
	if t.labeled {
		for _, y := range p.Labels[i*targets:][:targets] {
			row = append(row, label(y))
		}
	}
	switch z := p.Outputs[i*p.Width:][:p.Width]; p.Kind {
	case metric.Classes:
		for logits := range slices.Chunk(p.Outputs[i*targets*p.Width:][:targets*p.Width], p.Width) {
			row = append(row, label(float32(max(slices.Index(logits, slices.Max(logits)), 0))))
		}
		if targets > 1 {
			return row
		}
	case metric.Values, metric.Survival:
		for _, y := range z {
			row = append(row, y)
		}
	default:
		for _, logit := range z {
			var y float32
			if logit > 0 {
				y = 1
			}
			row = append(row, label(y))
		}
	}
	for _, probability := range computeProbabilities(p, i) {
		row = append(row, float32(probability))
	}
	return row
}

// parseLabelCell returns a label as a number if it is one, so that -1 is not escaped like a spreadsheet formula.
func parseLabelCell(label string) any {
	if x, err := strconv.ParseFloat(label, 64); err == nil && !math.IsInf(x, 0) && strconv.FormatFloat(x, 'g', -1, 64) == label {
		return x
	}
	return label
}

// computeProbabilities returns one probability for each class or label of row i, and none for regression.
func computeProbabilities(p metric.Predictions, i int) (probabilities []float64) {
	sigmoid := func(z float32) float64 { return 1 / (1 + math.Exp(-float64(z))) }
	switch z := p.Outputs[i*p.Width:][:p.Width]; p.Kind {
	case metric.Binary:
		return []float64{sigmoid(-z[0]), sigmoid(z[0])}
	case metric.Tags:
		for _, logit := range z {
			probabilities = append(probabilities, sigmoid(logit))
		}
	case metric.Classes:
		maxLogit, sum := slices.Max(z), 0.0
		for _, logit := range z {
			probabilities = append(probabilities, math.Exp(float64(logit-maxLogit)))
			sum += probabilities[len(probabilities)-1]
		}
		for c := range probabilities {
			probabilities[c] /= sum
		}
	}
	return probabilities
}
