package fl

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"unsafe"

	"github.com/dustin/go-humanize"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// An allocation is memory that a run has yet to allocate.
type allocation struct {
	bytes   float64
	subject string
	key     string // the setting that it depends on most
	advice  string
}

// A footprint lists the allocations that exist together at a run's peak.
type footprint []allocation

func (f footprint) sumBytes() (bytes float64) {
	for _, a := range f {
		bytes += a.bytes
	}
	return bytes
}

func findLargest(allocations ...allocation) allocation {
	return slices.MaxFunc(allocations, func(a, b allocation) int { return cmp.Compare(a.bytes, b.bytes) })
}

const modelAdvice = "use a smaller model, or list layers in model.frozen"

// checkModelMemory rejects a model whose copies cannot fit, before the first copy is made.
func (s *spec) checkModelMemory() error {
	const copyCount = 4 // the global model, a client's copy, the aggregate of the replies and the checkpoint
	weightCount := s.initial.Trainable().Len()
	if err := memlimit.Check("training "+formatCount(weightCount)+" weights", copyCount*4*float64(weightCount)); err != nil {
		return option.Errorf("model", "%w; %s", err, modelAdvice)
	}
	return nil
}

// checkMemory rejects a run whose peak cannot fit. Where the number of workers is not given, it first tries fewer.
func (rt *clientRuntime) checkMemory() error {
	if rt.roster.IsSample() {
		return nil // a cost estimate runs only a few clients, which the check of each allocation covers
	}
	// Free memory is reused only where it is contiguous, so the largest buffers need some to spare.
	reserve := 2 * 4 * float64(rt.initial.Len())
	workerCount := rt.host.WorkerCount()
	for {
		f := rt.estimateFootprint(workerCount)
		err := memlimit.Check("the run", f.sumBytes()+reserve)
		if err == nil {
			break
		}
		if rt.config.Workers > 0 || workerCount == 1 {
			largest := findLargest(f...)
			if workerCount > 1 && memlimit.Check("the run", rt.estimateFootprint(1).sumBytes()+reserve) == nil {
				largest.advice = "lower --workers, or " + largest.advice
			}
			return option.Errorf(largest.key, "%w; %s takes %s of it; %s", err, largest.subject, memlimit.FormatBytes(largest.bytes), largest.advice)
		}
		workerCount--
	}
	if workerCount < rt.host.WorkerCount() {
		rt.warnings = append(rt.warnings, fmt.Sprintf("the memory holds only %d of the %d workers", workerCount, rt.host.WorkerCount()))
		rt.host.Shrink(workerCount)
	}
	return nil
}

// estimateFootprint returns what the run adds to the memory in use, from the sizes that the dry run has found.
func (rt *clientRuntime) estimateFootprint(workerCount int) footprint {
	t, cohortSize := &rt.dryRun, rt.repliesPerRound()
	if rt.config.Rounds == 0 {
		cohortSize = 0
	} else if rt.algorithm.Pooled {
		cohortSize = 1
	}
	trainingCount := min(workerCount, cohortSize)
	evaluatingCount := min(workerCount, len(rt.evaluatedIDs)+t.sizes.centralChunks)
	if rt.evaluatesPersonalized() || rt.config.Eval.Gradients { // evaluation trains too
		trainingCount = max(trainingCount, evaluatingCount)
	}

	partialCount := aggregate.EstimatePartialCount(cohortSize, t.sizes.meanTrain, workerCount)
	if rt.async() != nil && workerCount > 1 { // tasks that are computed before they arrive
		trainingCount = min(workerCount, rt.selector.maxStarted)
		partialCount += min(4*workerCount, rt.selector.maxStarted)
	}
	modelBytes := 4 * float64(rt.initial.Trainable().Len())
	serverBytes := modelBytes * float64(rt.countServerMoments())
	if rt.config.Eval.Best != "" {
		serverBytes += modelBytes
	}
	stateBytes, _ := rt.estimateState()
	evaluation, pooledBytes := rt.estimateEvaluation()

	f := footprint{
		{
			float64(trainingCount)*t.taskBytes + float64(partialCount)*t.aggregateBytes + serverBytes,
			"copying the model for workers, optimizers and totals", "model", modelAdvice,
		},
		{rt.computeUnallocatedReserve(), "keeping models on the server", "algorithm", "use fewer clients or a smaller model"},
		{stateBytes, "the clients' state", "state_memory", "lower state_memory, so that more of it goes to disk"},
		evaluation,
	}
	if !rt.config.usesGPU() {
		// A worker has one working memory for both kinds of step.
		trainingBytes := float64(trainingCount) * max(0, t.training.bytes-t.evaluation.bytes)
		f = append(f,
			allocation{trainingBytes, "a step on " + formatCount(t.training.batchSize) + " examples", "train.batch_size", rt.adviseOnBatch()},
			allocation{float64(max(evaluatingCount, trainingCount)) * t.evaluation.bytes, "evaluating a batch", "model", "use a smaller model or smaller inputs"})
	}

	// A round's replies, a checkpoint and the pooled predictions never exist together.
	repliesAdvice := "lower sampling.clients, or use a smaller model"
	if rt.config.rule() != nil {
		repliesAdvice = "lower sampling.clients, remove the aggregator, or use a smaller model"
	}
	pooled := evaluation
	pooled.bytes = pooledBytes
	const savedCopies = 3 // a clone or an encoding, the buffer that takes it, and one that is not yet collected
	savedBytes := savedCopies*float64(4*max(rt.initial.Len(), rt.server.Model.Len())+max(rt.reservedBytes, aggregate.CountAllocatedBytes(rt.algorithmState.Elem()))) + serverBytes
	savedBytes += 2 * 4 * float64(rt.constants.Len()) // which the model file has, and a checkpoint lacks
	return append(f, findLargest(
		pooled,
		allocation{rt.estimateReplies(cohortSize), "holding the replies of " + formatCount(cohortSize) + " clients", "sampling", repliesAdvice},
		allocation{savedBytes, "saving the model and the server's state", "model", modelAdvice},
	))
}

func (s *spec) adviseOnBatch() string {
	if batchSize := s.config.Train.BatchSize; batchSize > 0 && s.dryRun.training.batchSize > batchSize {
		return "a client's whole set is one batch under this algorithm or train.clients; use more clients, or a model without batch norm"
	}
	return "give a smaller batch_size, above 0"
}

// estimateReplies returns the bytes of the replies that a round holds for each client, and of the rule that combines them.
func (s *spec) estimateReplies(cohortSize int) float64 {
	if s.dryRun.gatheredBytes == 0 {
		return 0
	}
	specBytes := 2 * len(s.initial.Tensors()) * int(unsafe.Sizeof(nn.Tensor{})) // a rule gets a filtered list too
	bytes := float64(cohortSize) * float64(s.dryRun.gatheredBytes+min(specBytes, s.dryRun.gatheredBytes))
	if rule, ok := s.config.rule().(interface{ EstimateBytes(int, int) float64 }); ok && cohortSize > 0 {
		bytes += rule.EstimateBytes(cohortSize, s.initial.Trainable().Len())
	}
	return bytes
}

// estimateState returns the bytes of the clients' state in memory and on disk, at the end of the run.
func (s *spec) estimateState() (inMemory, onDisk float64) {
	const indexBytes = 100 // for each key of the store
	t, population, cohortSize := &s.dryRun, float64(s.roster.Len()), float64(s.repliesPerRound())
	participantCount := population * (1 - math.Pow(max(0, 1-cohortSize/population), float64(s.config.Rounds)))
	if s.algorithm.Warmup {
		participantCount = population
	}
	if s.config.Rounds > 1 { // a value that is replaced stays until its round is over
		participantCount += min(cohortSize, participantCount*cohortSize/population)
	}
	bytes := participantCount * t.stateBytes
	if s.config.Eval.Best != "" && s.evaluatesPersonalized() {
		bytes += 2 * float64(len(s.evaluatedIDs)) * 4 * float64(s.initial.Trainable().Len())
	}
	if inMemory = min(bytes, float64(s.config.StateMemory)*(1<<20)); bytes == 0 {
		return 0, 0
	}
	return inMemory + participantCount*indexBytes, bytes - inMemory
}

// estimateEvaluation returns the memory of an evaluation's per-client results, and the bytes that pooling their predictions adds.
func (rt *clientRuntime) estimateEvaluation() (evaluations allocation, pooledBytes float64) {
	sizes, clientCount, modelCount := &rt.dryRun.sizes, float64(len(rt.evaluatedIDs)), 1.0
	if rt.sharesAll() && rt.evaluatesPersonalized() {
		modelCount = 2
	}
	copyCount := rt.countLiveEvaluations()
	evaluations = allocation{
		copyCount * clientCount * float64(unsafe.Sizeof(clientEvaluation{})),
		"evaluating " + formatCount(len(rt.evaluatedIDs)) + " clients", "eval.clients", "evaluate a sample of them with eval.clients",
	}
	if len(rt.config.Eval.Metrics) == 0 && !rt.evaluator.CountsLabels {
		return evaluations, 0
	}
	const totalsBytes, classBytes, rankingBytes = 400, 64, 32 // of a client, of each class that it has, and of a row
	classCount := min(float64(rt.evaluator.OutputCount), 2*sizes.meanEvaluated*float64(rt.schema.Targets))
	evaluations.bytes += copyCount * modelCount * clientCount * (totalsBytes + classBytes*classCount)
	if rt.evaluator.KeepsPredictions() {
		rowBytes, rowCount := 4*float64(rt.evaluator.CountOutputs()+rt.schema.Targets), clientCount*sizes.meanEvaluated
		evaluations.bytes += (copyCount*modelCount*rowCount + float64(sizes.central)) * rowBytes
		pooledBytes = max(rowCount, float64(sizes.central)) * (rowBytes + rankingBytes*float64(rt.evaluator.PositionCount))
		evaluations.subject, evaluations.key = "keeping every prediction", "eval.metrics"
		evaluations.advice = "remove auroc, auprc, concordance and your own metrics, which need them, or evaluate fewer clients with eval.clients"
	}
	return evaluations, pooledBytes
}

// countLiveEvaluations returns 2 if a result is still held while the next is computed, and otherwise 1.
func (s *spec) countLiveEvaluations() float64 {
	if every := s.config.Eval.Every; every > 0 && every < s.config.Rounds {
		return 2
	}
	return 1
}

// countServerMoments returns how many values the server's optimizer keeps for each weight.
func (s *spec) countServerMoments() (count int) {
	var g graph.Graph
	s.serverOptimizer.Move(g.Input(1), func(like graph.Value, _ float64, next func(graph.Value) graph.Value) graph.Value {
		count++
		return next(like)
	})
	return count
}

// reserveMemory reserves memory on the server, and returns an error if it does not fit.
func (rt *clientRuntime) reserveMemory(key, subject string, bytes int) error {
	rt.reservedBytes += bytes
	if err := memlimit.Check(subject, rt.computeUnallocatedReserve()); err != nil && !rt.isReplica {
		return option.Errorf(key, "%w; use fewer clients or a smaller model", err)
	}
	rt.warnAboutMemory(subject, bytes)
	return nil
}

func (s *spec) warnAboutMemory(subject string, bytes int) {
	if bytes >= 4*s.initial.Trainable().Len() {
		s.warnings = append(s.warnings, fmt.Sprintf("%s takes %s of memory", subject, memlimit.FormatBytes(float64(bytes))))
	}
}

// computeUnallocatedReserve returns the bytes that [clientRuntime.reserveMemory] has reserved and the server's state does not have yet.
func (rt *clientRuntime) computeUnallocatedReserve() float64 {
	return float64(max(0, rt.reservedBytes-aggregate.CountAllocatedBytes(rt.algorithmState.Elem())))
}

// estimatePeak returns the resident memory of the process at the run's peak, or at its own so far if that is higher.
func (rt *clientRuntime) estimatePeak() float64 {
	const executableBytes = 25e6 // the pages of code and tables that a run reads
	runtime.GC()
	mapped, idle := memlimit.ReadUsage()
	live := mapped - idle + rt.estimateFootprint(rt.host.WorkerCount()).sumBytes()
	evaluationBytes := rt.countLiveEvaluations() * float64(len(rt.evaluatedIDs)) * float64(unsafe.Sizeof(clientEvaluation{}))
	return executableBytes + max(mapped, live+memlimit.EstimateGarbage(live, evaluationBytes))
}

// setSizes describes the numbers of examples that the clients have.
type setSizes struct {
	maxTrain, maxEvaluated   int     // in one split
	meanTrain, meanEvaluated float64 // of a client
	central, centralChunks   int
}

// sampleSizes describes the clients, or an evenly spaced sample of a large population.
func (s *spec) sampleSizes() (sizes setSizes) {
	const maxSampleSize = 10_000
	population := s.roster.all.Len()
	sampleSize := min(population, maxSampleSize)
	for i := range sampleSize {
		id := ID(i * population / sampleSize)
		sizes.maxTrain = max(sizes.maxTrain, s.roster.Size(id))
		sizes.meanTrain += float64(s.roster.Size(id)) / float64(sampleSize)
		for _, split := range []dataset.Split{dataset.Train, dataset.Validation, dataset.Test} {
			if split != dataset.Train || s.config.Eval.Train {
				count := s.roster.count(id, split)
				sizes.maxEvaluated, sizes.meanEvaluated = max(sizes.maxEvaluated, count), sizes.meanEvaluated+float64(count)/float64(sampleSize)
			}
		}
	}
	if s.algorithm.Pooled {
		sizes.maxTrain = int(math.Round(sizes.meanTrain * float64(population)))
	}
	if central := s.config.Data.Central; central != nil {
		sizes.central, sizes.centralChunks = central.Len(), 1+central.Len()/s.centralChunkLength()
		sizes.maxEvaluated = max(sizes.maxEvaluated, sizes.central)
	}
	return sizes
}

func formatCount(count int) string { return humanize.Comma(int64(count)) }
