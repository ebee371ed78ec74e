package fl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// centralChunkSize is how many of the central examples make one task, at the largest batch size.
const centralChunkSize = 8 * eval.BatchSize

// resolveEval chooses the clients to evaluate, and checks the eval section against the run.
func (rt *clientRuntime) resolveEval() error {
	e, n := &rt.config.Eval, rt.roster.Len()
	if e.Clients > 0 && e.Clients < n {
		rt.evaluatedIDs = slices.Sorted(slices.Values(sampleUniform(rt.key.Stream("scored"), n, e.Clients)))
	} else {
		rt.evaluatedIDs = idRange(0, n)
	}
	rt.evaluatedIDs = append(rt.evaluatedIDs, idRange(n, rt.roster.all.Len())...)

	if err := rt.evaluator.Check(); err != nil {
		return err
	}
	switch {
	case !rt.sharesAll() && !rt.evaluatesPersonalized():
		return option.Errorf("algorithm", "%s has neither a complete global model nor a method Personal, so nothing can be evaluated", rt.algorithmName())
	case e.Gradients && !rt.sharesAll():
		return option.Errorf("eval.gradients", "needs a complete global model, which %s lacks", rt.algorithmName())
	}
	return nil
}

func (s *modelSpec) evaluatesPersonalized() bool {
	return s.algorithm.Personal || s.config.Eval.FineTune > 0
}

// The two models that a client is evaluated with.
const (
	globalModel = iota
	personalizedModel
)

// A clientEvaluation holds one client's evaluation results.
type clientEvaluation struct {
	ID     ID
	Group  string
	Sizes  [3]int
	Scores [3][2]eval.Sums // by split and model
	Probes [2]eval.Sums    // of an attack, by model
	Report Scores
}

// Evaluate computes the metrics of the current models. It changes no state.
func (s *Sim) Evaluate(ctx context.Context) (Result, error) {
	return s.evaluate(ctx, task{Shared: s.HasCompleteGlobalModel(), Personal: s.evaluatesPersonalized()})
}

// EvaluateModel evaluates w, as if it were the global model, on the clients and the central set.
func (s *Sim) EvaluateModel(ctx context.Context, w nn.Weights) (Result, error) {
	if w.Empty() {
		return Result{}, errors.New("the model to evaluate has no tensors")
	}
	return s.evaluate(ctx, task{Model: w, Shared: true})
}

func (s *Sim) evaluate(ctx context.Context, t task) (Result, error) {
	if err := s.beginEvaluation(); err != nil {
		return Result{}, err
	}
	start, r := time.Now(), s.buildResult()
	t.Kind, t.Round = taskEvaluate, r.Round
	evaluations, central, err := s.evaluateClients(ctx, t)
	if err == nil && s.config.Eval.Gradients {
		r.Gradients, err = s.computeGradientMetrics(ctx, t)
	}
	if err == nil {
		err = executor.RecoverAsError(func() {
			r.Rewards = s.listRewards()
			s.summarize(&r, evaluations, central)
			for _, h := range s.pipeline.stages {
				if h.Report != nil {
					h.Report(&r)
				}
			}
		})
	}
	if err != nil {
		return Result{}, fmt.Errorf("evaluating round %d: %w", r.Round, err)
	}
	s.progress.Totals.Eval += time.Since(start)
	return r, nil
}

func (s *Sim) beginEvaluation() error {
	s.server.round, s.server.cohort, s.server.isEvaluating = s.progress.Totals.Rounds, nil, true
	return s.fatalErr
}

// evaluateClients returns the results of the evaluated clients, and those of the chunks of the central set.
func (s *Sim) evaluateClients(ctx context.Context, t task) (evaluations []clientEvaluation, central []*eval.Sums, err error) {
	// Large clients go first and the central set's small parts last, so that the workers finish together.
	ids := slices.Clone(s.evaluatedIDs)
	slices.SortStableFunc(ids, func(a, b ID) int { return s.roster.count(b, dataset.Test) - s.roster.count(a, dataset.Test) })
	if set := s.config.Data.Central; set != nil && t.Shared {
		for part := 0; part*s.centralChunkLength() < set.Len(); part++ {
			ids = append(ids, serverID-ID(part))
		}
	}
	if evaluations, err = gather[clientEvaluation](ctx, s, t, ids); err != nil {
		return nil, nil, err
	}
	for i := len(s.evaluatedIDs); i < len(evaluations); i++ {
		central = append(central, &evaluations[i].Scores[dataset.Test][globalModel])
	}
	evaluations = evaluations[:len(s.evaluatedIDs)]
	sortEvaluations(evaluations, ids, s.evaluatedIDs)
	return evaluations, central, nil
}

// sortEvaluations permutes evaluations from the order from to the ascending order to. They are large, so each moves once.
func sortEvaluations(evaluations []clientEvaluation, from, to []ID) {
	for i := range evaluations {
		for from[i] != to[i] {
			j, _ := slices.BinarySearch(to, from[i])
			evaluations[i], evaluations[j], from[i], from[j] = evaluations[j], evaluations[i], from[j], from[i]
		}
	}
}

func (s *spec) centralChunkLength() int {
	if _, custom := s.config.Train.Trainer.(Evaluator); custom || s.hasExternalEvaluator() || s.evaluator.Kind == metric.Survival {
		return s.config.Data.Central.Len() + 1 // its metrics need not add up over parts
	}
	if s.reducesLogits() {
		return centralChunkSize / eval.BatchSize * s.evaluator.ReducedBatchSize
	}
	return centralChunkSize / eval.BatchSize * s.evaluator.BatchSize
}

// evaluateClient evaluates a client or, counting down from serverID, a part of the central set.
func (rt *clientRuntime) evaluateClient(w *executor.Worker, t task, id ID) (evaluation clientEvaluation) {
	if part := int(serverID - id); part >= 0 {
		set, size := rt.config.Data.Central, rt.centralChunkLength()
		examples := w.Backend.SliceCentral(set, part*size, min((part+1)*size, set.Len()))
		evaluation.Scores[dataset.Test][globalModel] = rt.beginTask(w, serverID, modeEvaluate, t.Round).evaluate(t.model(rt), examples)
		return evaluation
	}
	c := rt.beginTask(w, id, modeEvaluate, t.Round)
	evaluation.ID, evaluation.Group = id, c.task.data.Group
	for split := range evaluation.Sizes {
		evaluation.Sizes[split] = rt.roster.count(id, dataset.Split(split))
	}
	if t.Shared {
		evaluation.evaluateSplits(c.withGlobalNetwork(), globalModel, t.model(rt))
	}
	var own nn.Weights
	if own, evaluation.Report = c.personalizedModel(t.Personal); t.Personal {
		evaluation.evaluateSplits(c, personalizedModel, own)
	}
	return evaluation
}

func (evaluation *clientEvaluation) evaluateSplits(c *Client, model int, w nn.Weights) {
	for split := range dataset.Split(len(evaluation.Scores)) {
		if split != dataset.Train || c.task.runtime.config.Eval.Train {
			evaluation.Scores[split][model] = c.evaluate(w, c.Data(split))
		}
	}
	if p := &c.task.runtime.pipeline; p.attack.Probe != nil && !p.isMalicious(evaluation.ID) {
		evaluation.Probes[model] = c.computeSums(w, p.attack.Probe(c.Data(dataset.Test)), false)
	}
}

// gradientSums is a client's gradient, in the forms that add up to [Sim.computeGradientMetrics].
type gradientSums struct {
	Weighted, Plain Mean
	Squares         float64
}

func (rt *clientRuntime) computeGradient(w *executor.Worker, t task, id ID) gradientSums {
	c, model := rt.beginTask(w, id, modeEvaluate, t.Round).withGlobalNetwork(), t.model(rt)
	g := c.Zeros(model.Trainable())
	c.Gradient(g, model, c.set)
	return gradientSums{Mean{g, float64(c.Size())}, Mean{g, 1}, g.Dot(g)}
}

// computeGradientMetrics returns the norm of g = Σ nₖgₖ/Σ nₖ, and FedProx's dissimilarity, the plain mean of ‖gₖ − g‖².
func (s *Sim) computeGradientMetrics(ctx context.Context, t task) (Scores, error) {
	ids := slices.DeleteFunc(slices.Clone(s.evaluatedIDs), func(id ID) bool { return int(id) >= s.roster.Len() || s.roster.Size(id) == 0 })
	t.Kind = taskGradient
	total, err := reduce(ctx, s, t, ids)
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	sums, _ := reflect.TypeAssert[gradientSums](total)
	g := sums.Weighted.Value
	return eval.DropNonFinite(Scores{
		"norm":          g.Norm(),
		"dissimilarity": math.Max(sums.Squares/sums.Plain.Weight-2*sums.Plain.Value.Dot(g)+g.Dot(g), 0),
	}), nil
}

// summarize adds the metrics of an evaluation to its result.
func (s *spec) summarize(r *Result, evaluations []clientEvaluation, central []*eval.Sums) {
	seen := len(evaluations) - s.config.Sampling.HeldOut
	pooled := func(evaluations []clientEvaluation, split dataset.Split) ByModel {
		var parts [2][]*eval.Sums
		for i := range evaluations {
			for model := range parts {
				if sums := &evaluations[i].Scores[split][model]; sums.Examples > 0 {
					parts[model] = append(parts[model], sums)
				}
			}
		}
		return ByModel{s.evaluator.ComputeMetrics(true, parts[globalModel]...), s.evaluator.ComputeMetrics(true, parts[personalizedModel]...)}
	}
	r.Scored = true
	r.ByModel, r.Unseen = pooled(evaluations[:seen], dataset.Test), pooled(evaluations[seen:], dataset.Test)
	r.Validation, r.TrainSplit = pooled(evaluations[:seen], dataset.Validation), pooled(evaluations[:seen], dataset.Train)
	if s.pipeline.attack.Hostile != nil {
		r.Honest = pooled(slices.DeleteFunc(slices.Clone(evaluations[:seen]), func(evaluation clientEvaluation) bool { return s.pipeline.isMalicious(evaluation.ID) }), dataset.Test)
		addAttackSuccess(r.Attack, evaluations[:seen])
	}
	r.Central = s.evaluator.ComputeMetrics(false, central...)
	if seen < s.roster.Len() {
		r.Sample = seen
	}
	for _, evaluation := range evaluations[:seen] {
		for name, value := range eval.DropNonFinite(evaluation.Report) {
			if r.Algorithm == nil {
				r.Algorithm = map[string]map[string]float64{}
			}
			r.Algorithm[name] = Scores(r.Algorithm[name]).with(s.roster.Name(evaluation.ID), value)
		}
	}
	r.Clients = func(yield func(ClientResult) bool) {
		for i, evaluation := range evaluations {
			c := ClientResult{ID: s.roster.Name(evaluation.ID), Group: evaluation.Group, Model: s.getModelName(evaluation.ID), Unseen: i >= seen, Hostile: s.pipeline.isMalicious(evaluation.ID), Sizes: evaluation.Sizes}
			for split, of := range evaluation.Scores {
				c.Scores[split] = ByModel{s.evaluator.ComputeMetrics(false, &of[globalModel]), s.evaluator.ComputeMetrics(false, &of[personalizedModel])}
			}
			if !yield(c) {
				return
			}
		}
	}
}

// addAttackSuccess adds the accuracy on an attack's probes.
func addAttackSuccess(attack Scores, evaluations []clientEvaluation) {
	for model, name := range []string{globalModel: "success_rate", personalizedModel: "success_rate_personal"} {
		var rate aggregate.Mean
		for _, evaluation := range evaluations {
			rate.Add(evaluation.Probes[model].Correct, float64(evaluation.Probes[model].Examples))
		}
		if rate.Weight > 0 {
			attack[name] = rate.Value()
		}
	}
}

// personalizedModel returns the algorithm's metrics about the client and, if isRequested, the model that is evaluated as its personalized
// one, in scratch memory.
//
// The state of a client that has never trained holds only initial weights. Such a client has the global model, or if
// that is incomplete or not its own network, trains a copy of what it would start from.
func (c *Client) personalizedModel(isRequested bool) (model nn.Weights, report Scores) {
	rt := c.task.runtime
	a := rt.algorithm
	model = rt.server.Model
	needsTraining := false
	if a.report.IsValid() || isRequested && a.Personal {
		state, isUntrained := c.loadState()
		in := rt.callSend(c.ID())
		if a.report.IsValid() {
			report, _ = reflect.TypeAssert[map[string]float64](a.report.call(c, state, in))
		}
		if isRequested && a.Personal && (!isUntrained || !rt.sharesAll() || rt.models != nil) {
			model = aggregate.AsWeights(a.personal.call(c, state, in))
			needsTraining = isUntrained && c.Round() > 0
		}
	}
	if epochs := rt.config.Eval.FineTune; isRequested && epochs > 0 {
		model = c.Copy(model)
		c.WithEpochs(epochs).Fit(model)
	} else if needsTraining {
		model = c.Copy(model)
		c.Fit(model)
	}
	return model, report
}

// Personal returns a copy of a client's personalized model: the one that is evaluated as personal, or under
// [Config.KeepLocal] its weights after its last training.
func (s *Sim) Personal(ctx context.Context, client string) (nn.Weights, error) {
	if !s.evaluatesPersonalized() && !s.config.KeepLocal {
		return nn.Weights{}, fmt.Errorf("under %s a client has no personalized model; set keep_local or eval.fine_tune to give it one", s.algorithmName())
	}
	return s.fetchModel(ctx, client, func(c *Client) nn.Weights {
		model, _ := c.personalizedModel(true)
		if local := (nn.Weights{}); s.config.KeepLocal && c.load(localSlot, reflect.ValueOf(&local).Elem()) {
			return local
		}
		return model
	})
}

// BestGlobal returns the global model of the best round by eval.best, or empty weights if there is none.
func (s *Sim) BestGlobal() nn.Weights { return s.constants.joinCopy(s.progress.BestModel) }

// BestPersonalized returns a client's personalized model of the best round by eval.best.
func (s *Sim) BestPersonalized(ctx context.Context, client string) (nn.Weights, error) {
	return s.fetchModel(ctx, client, func(c *Client) (model nn.Weights) {
		if !c.load(bestSlot, reflect.ValueOf(&model).Elem()) {
			panic(errors.New("no best model was kept; that needs eval.best, personalized models and a client that is evaluated"))
		}
		return model
	})
}

func (s *Sim) fetchModel(ctx context.Context, client string, get func(*Client) nn.Weights) (model nn.Weights, err error) {
	id, err := s.roster.Find(client)
	if err != nil {
		return model, err
	}
	err = s.withClient(ctx, id, func(c *Client) { model = c.model.constants.joinCopy(get(c)) })
	return model, err
}

// Predict returns the outputs of w, such as a result of [Sim.Shared] or [Sim.Personal], on some examples. It applies
// [Sim.Network]; use [NewPredictor] for an entry of [Config.Models].
func (s *Sim) Predict(ctx context.Context, w nn.Weights, on dataset.Set) (p metric.Predictions, err error) {
	if err := s.schema.Check(on); err != nil {
		return p, err
	}
	err = s.withClient(ctx, serverID, func(c *Client) { p = c.Predict(w, on) })
	return p, err
}

func (s *Sim) withClient(ctx context.Context, id ID, f func(*Client)) error {
	if err := s.beginEvaluation(); err != nil {
		return err
	}
	return s.executor.Run(ctx, 1, func(w *executor.Worker, _ int) { f(s.runtime.beginTask(w, id, modeEvaluate, s.server.round)) })
}
