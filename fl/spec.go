package fl

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

// A modelSpec is the part of a [spec] that needs no clients: enough to trace the network and to predict.
type modelSpec struct {
	config          Config
	algorithm       *algorithm
	serverOptimizer optim.ServerOptimizer
	schedule        optim.Schedule
	schema          dataset.Schema
	task            nn.Task
	layout          outputLayout
	evaluator       eval.Evaluator
	net             nn.Network
	warnings        []string

	external      external.Model // nil unless PyTorch computes the network
	externalShape []int          // of one example's outputs
}

// A spec is a configuration that has been resolved against its data. It is immutable after [newClientRuntime], except
// that [Sim.SetData] replaces a client's examples, and [Sim.Restore] the secret key.
type spec struct {
	modelSpec
	key          rng.Key
	secret       *rng.Key // nil unless a stage asks for one
	roster       *Roster
	selector     selector
	overrides    map[ID]Override
	pipeline     pipeline
	usesDPSGD    bool         // known before the stages are prepared
	fleet        *fleet.Fleet // nil without a clock
	evaluatedIDs []ID

	initializer weightInitializer
	initial     nn.Weights // without the constants
	constants   constants
	parent      nn.Weights // of which a sub-model's initial weights are the leading blocks

	models       []*namedModel // nil if all clients have the model above
	modelIndices []int32       // of each client's entry in models

	dryRun        dryRunResult
	reservedBytes int  // bytes that the server has reserved
	isReplica     bool // a replica runs only some clients, so it skips the checks of the whole run's memory
}

// runInOrder calls the steps until one fails.
func runInOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func newSpec(config Config, isReplica bool) (*spec, error) {
	if _, err := kernel.Active(); err != nil {
		return nil, err
	}
	if config.Data == nil || config.Data.Clients == nil || config.Data.Clients.Len() == 0 {
		return nil, option.Errorf("data", "there are no clients")
	}
	if err := config.Data.Check(); err != nil {
		return nil, option.Under("data", err)
	}
	if config.Algorithm == nil && len(Algorithms.Names()) == 0 {
		return nil, option.Errorf("algorithm", "none is given; package algo has them")
	}
	if err := option.Complete(&config); err != nil {
		return nil, err
	}
	s := &spec{modelSpec: modelSpec{config: config}, key: rng.FromSeed(config.Seed), isReplica: isReplica}
	return s, runInOrder(
		s.checkPlatform, s.resolveAlgorithm, s.checkOptionalMethods, s.resolveClients,
		s.resolveModels, s.resolveExternal, s.resolveTraining, s.checkDPSGD, s.checkModels)
}

func (s *spec) resolveClients() error {
	all, sampling := s.config.Data.Clients, s.config.Sampling
	if sampling.HeldOut >= all.Len() {
		return option.Errorf("sampling.held_out", "found %d, which leaves none of the %d clients to train", sampling.HeldOut, all.Len())
	}
	s.roster = newRoster(all, sampling.HeldOut)
	s.usesDPSGD = slices.ContainsFunc(s.config.Stages, protectsExamples)
	s.roster.private = slices.ContainsFunc(s.config.Stages, isPrivate) && !s.usesDPSGD
	if sampling.Clients > s.roster.Len() {
		s.warnings = append(s.warnings, fmt.Sprintf("sampling.clients is %d, but only %d can train", sampling.Clients, s.roster.Len()))
	}
	return s.resolveSampling()
}

// algorithmName returns the algorithm's name for messages.
func (s *modelSpec) algorithmName() string {
	if name, ok := Algorithms.NameOf(s.config.Algorithm); ok {
		return name
	}
	return fmt.Sprintf("%T", s.config.Algorithm)
}

// resolveAlgorithm binds the algorithm, and rejects the sections that are incompatible with it.
func (s *modelSpec) resolveAlgorithm() (err error) {
	c := &s.config
	if s.algorithm, err = bindAlgorithm(c.Algorithm); err != nil {
		return option.Under("algorithm", err)
	}
	a := s.algorithm
	switch {
	case c.Aggregator != nil && !a.Averages:
		return option.Errorf("aggregator", "%s has its own server rule; remove the aggregator, or use an algorithm that averages, such as fedavg", s.algorithmName())
	case c.ServerOptimizer != nil && !a.Averages:
		return option.Errorf("server_optimizer", "%s has its own server rule; remove the optimizer, or use an algorithm that averages, such as fedavg", s.algorithmName())
	case c.ServerOptimizer != nil && a.serverLR != 1:
		return option.Errorf("algorithm.server_lr", "server_optimizer is given too; put the rate there, as lr")
	case c.rewardsUpdates() && a.update == nil:
		return option.Errorf("incentives", "one compares updates of the global model, which %s does not send", s.algorithmName())
	case c.KeepLocal && (a.update == nil || a.Personal || a.Pooled || c.Eval.FineTune > 0):
		return option.Errorf("keep_local", "has no effect here: it is for clients that train the global model and have none of their own")
	case a.Pooled && !reflect.DeepEqual(c.Sampling, Sampling{Scheme: Uniform{}, HeldOut: c.Sampling.HeldOut}):
		return option.Errorf("sampling", "%s trains on all the data in every round; only held_out has an effect", s.algorithmName())
	case a.Pooled && (len(c.Train.Clients) > 0 || len(c.Incentives) > 0):
		return option.Errorf("algorithm", "%s has no clients in training; remove train.clients and incentives", s.algorithmName())
	}
	if s.serverOptimizer = c.ServerOptimizer; s.serverOptimizer == nil {
		s.serverOptimizer = optim.FedAvgM{LR: 1}
		if a.Averages {
			s.serverOptimizer = optim.FedAvgM{LR: a.serverLR}
		}
	}
	if len(a.Ignores) > 0 {
		s.warnings = append(s.warnings, fmt.Sprintf("%s does not use these keys of train: %s", s.algorithmName(), strings.Join(a.Ignores, ", ")))
	}
	return nil
}

func (s *spec) checkNeeds() error {
	needs := func(n Needs) bool { return s.algorithm.Needs&n != 0 }
	_, crossEntropy := s.config.Train.Loss.(nn.CrossEntropy)
	features, head := s.traceFeatureShape(), s.constants.declared.Head().Tensors()
	isTrained := func(a nn.Adapter) bool { return s.initial.Has(a.A()) || s.initial.Has(a.B()) }
	isHalfTrained := func(a nn.Adapter) bool { return s.initial.Has(a.A()) != s.initial.Has(a.B()) }
	switch {
	case needs(NeedsAdapters) && !slices.ContainsFunc(s.net.Adapters, isTrained):
		return option.Errorf("model", "%s needs LoRA adapters to train; give model.pretrained with model.lora or model.adapter", s.algorithmName())
	case needs(NeedsAdapters) && slices.ContainsFunc(s.net.Adapters, isHalfTrained):
		return option.Errorf("model.frozen", "freezes only one of an adapter's lora_A and lora_B, but %s needs both; ffa-lora freezes lora_A itself", s.algorithmName())
	case needs(NeedsCrossEntropy) && (!crossEntropy || s.net.Objective != nil):
		return option.Errorf("train.loss", "%s needs cross-entropy", s.algorithmName())
	case needs(NeedsCrossEntropy) && s.task.LabelShape != nil:
		return option.Errorf("algorithm", "%s needs one class for each example, but the labels have positions, of shape %v", s.algorithmName(), s.task.LabelShape)
	case needs(NeedsEncoder|NeedsSplitModel) && (s.initial.Encoder().Trainable().Empty() || s.initial.Head().Trainable().Empty()):
		return option.Errorf("model", "%s needs an encoder and a head that both have weights to train, as mlp and cnn do", s.algorithmName())
	case needs(NeedsEncoder) && len(features) != 1:
		return option.Errorf("model", "%s needs the encoder to give a vector, but it gives the shape %v", s.algorithmName(), features)
	case needs(NeedsLinearHead) && (len(head) != 2 || !slices.Equal(head[0].Shape, append([]int{s.task.Outputs}, features...))):
		return option.Errorf("model", "%s needs a head that is one linear layer with a bias, but it has %v", s.algorithmName(), s.constants.declared.Head())
	case needs(NeedsNoStatistics) && slices.ContainsFunc(s.initial.Tensors(), func(t nn.Tensor) bool { return t.Role == nn.Buffer }):
		return option.Errorf("model", "%s sends gradients, so batch-norm statistics would never move; use group norm", s.algorithmName())
	case needs(NeedsEveryClient):
		return s.checkEveryClient()
	}
	return nil
}

func (s *spec) checkEveryClient() error {
	sampling, n := s.config.Sampling, s.roster.Len()
	fixed, _ := sampling.Scheme.(Fixed)
	if s.selector.meanCohortSize < float64(n) || s.selector.cohortSize < n || sampling.Dropout != nil || sampling.Dropped != nil ||
		slices.ContainsFunc(fixed.Cohorts, func(names []string) bool { return len(names) < n }) {
		return option.Errorf("sampling", "%s needs all %d clients in every round; remove this section", s.algorithmName(), n)
	}
	for id := range ID(n) {
		if s.roster.Size(id) == 0 {
			return option.Errorf("data", "%s needs every client, but %s has no training examples", s.algorithmName(), s.roster.Name(id))
		}
	}
	return nil
}

// checkScheduleLength returns an error if a run that began with plannedRounds cannot have totalRounds, because its
// schedule takes its length from the run.
func (s *modelSpec) checkScheduleLength(plannedRounds, totalRounds int) error {
	if cosine, ok := s.config.Train.Schedule.(optim.Cosine); !ok || cosine.Rounds > 0 || totalRounds == plannedRounds {
		return nil
	}
	return newScheduleError(plannedRounds, totalRounds)
}

// checkStoredLength is [modelSpec.checkScheduleLength] for a checkpoint.
func (s *modelSpec) checkStoredLength(h *serverCheckpoint) error {
	cosine, _ := s.config.Train.Schedule.(optim.Cosine)
	switch doneRounds := h.Progress.Totals.Rounds; {
	case doneRounds == 0:
	case h.Rounds > 0:
		return s.checkScheduleLength(h.Rounds, s.config.Rounds)
	case cosine.Rounds == doneRounds && s.config.Rounds > doneRounds: // without h.Rounds, a default length is stored as a given one
		return newScheduleError(doneRounds, s.config.Rounds)
	}
	return nil
}

func newScheduleError(plannedRounds, totalRounds int) error {
	return option.Errorf("train.schedule", "the cosine schedule takes its length from the %d rounds that the run began with, so the run cannot have %d; "+
		"start a new run with more rounds, or with train.schedule.rounds set, which lets it be extended", plannedRounds, totalRounds)
}
