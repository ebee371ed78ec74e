package fl

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/option"
)

// Goal returns the direction in which a metric improves: "min" for a loss, an error such as mae, or a variance, and
// otherwise "max".
func Goal(metricName string) string { return eval.InferGoal(metricName) }

// checkGoals rejects a best or a target that the run will not report. Which metrics there are depends on users'
// metrics and on the data, so it evaluates the initial weights once to see.
func (s *Sim) checkGoals() error {
	e := &s.config.Eval
	if e.Best == "" && e.Target == nil {
		return nil
	}
	if _, ok := s.roster.first(dataset.Validation); e.Best != "" && !ok {
		return option.Errorf("eval.best", "chooses on validation data, and there is none; set data.validation_fraction")
	}
	if t := e.Target; t != nil && t.Figure == nil && (t.Accuracy <= 0 || t.Accuracy > 1 || !s.evaluator.Kind.IsClassification()) {
		return option.Errorf("eval.target", "found %v; give an accuracy above 0 and at most 1, or {metric, value}", t.Accuracy)
	}
	r, err := s.Evaluate(context.Background())
	if err != nil {
		return err
	}
	s.progress.Totals.Eval = 0
	// A built-in metric can be undefined at first, as precision is before a class is ever predicted.
	known := func(metricName string) bool {
		return slices.ContainsFunc(e.Metrics, func(m metric.Metric) bool {
			name, _ := metric.Registry.NameOf(m)
			return name == metricName && !strings.Contains(name, "accuracy")
		})
	}
	if _, ok := r.Validation.Main()[e.Best]; e.Best != "" && !ok && !known(e.Best) {
		return option.Errorf("eval.best", "found %q; the validation metrics are %s", e.Best, joinNames(r.Validation.Main()))
	}
	if e.Best != "" && e.Goal == "" {
		if e.Goal, err = eval.GetBuiltinGoal(e.Best); err != nil {
			return option.Under("eval", err)
		}
	}
	if e.Target != nil && e.Target.Figure != nil {
		metricName, all := e.Target.Figure.Metric, maps.Collect(r.Metrics())
		all["train.loss"], all["train.update_norm"] = 0, 0
		dot := strings.LastIndexByte(metricName, '.') + 1
		_, evaluated := all[metricName[:dot]+"loss"]
		if _, ok := all[metricName]; !ok && (!evaluated || !known(metricName[dot:])) && !strings.HasPrefix(metricName, "logs.") {
			return option.Errorf("eval.target.metric", "found %q; the metrics are %s", metricName, joinNames(all))
		}
		if f := e.Target.Figure; f.Goal == "" {
			_, err = eval.GetBuiltinGoal(f.Metric)
			return option.Under("eval.target", err)
		}
	}
	return nil
}

func joinNames(metricValues Scores) string {
	return strings.Join(slices.Sorted(maps.Keys(metricValues)), ", ")
}

// updateBestRound compares an evaluated round with the best so far and with the target.
func (s *Sim) updateBestRound(ctx context.Context, r *Result) error {
	p, e := &s.progress, &s.config.Eval
	if value, ok := r.Validation.Main()[e.Best]; ok && (p.Best.Round == 0 || eval.IsBetter(e.Goal, value, p.Best.Value)) {
		if s.evaluatesPersonalized() {
			if _, err := gather[None](ctx, s, task{Kind: taskSaveBest, Round: s.server.round}, s.evaluatedIDs); err != nil {
				s.store.Rollback()
				return err
			}
			s.store.Commit()
		}
		p.Best, p.BestModel, p.Stale = Best{r.Round, value}, s.viewGlobalModel().Clone(), 0
	} else if p.Best.Round > 0 {
		p.Stale++
	}
	if e.Target != nil && p.Reached == 0 && e.Target.isReachedBy(r) {
		p.Reached = r.Round
	}
	r.Best, r.Reached = p.Best, p.Reached
	return nil
}

func (rt *clientRuntime) saveBestModel(w *executor.Worker, t task, id ID) None {
	c := rt.beginTask(w, id, modeEvaluate, t.Round)
	model, _ := c.personalizedModel(true)
	c.save(bestSlot, reflect.ValueOf(model))
	return None{}
}

func (t *Target) isReachedBy(r *Result) bool {
	if t.Figure == nil {
		scores := r.Main()
		if scores == nil {
			scores = r.Central
		}
		return scores["accuracy"] >= t.Accuracy
	}
	f := t.Figure
	value, ok := maps.Collect(r.Metrics())[f.Metric]
	return ok && !eval.IsBetter(cmp.Or(f.Goal, Goal(f.Metric)), f.Value, value)
}
