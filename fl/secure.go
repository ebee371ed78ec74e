package fl

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/option"
)

// SecureAggregation is a [Stage] that simulates the protocol of Bonawitz et al. (2017): clients quantize their updates,
// and the server gets only the modular sum. The protocol's masks cancel in that sum, so no cryptography runs.
type SecureAggregation struct {
	Bits      int     `default:"22" range:"[2,32]" doc:"Bits that each value of an update is rounded to, stochastically."`
	Range     float64 `default:"8" range:"[1e-12,1e12]" doc:"Each value of an update is first clipped to within this distance of 0."`
	Threshold float64 `default:"0.5" range:"(0,1]" doc:"A round aborts if less than this fraction of the selected clients survives, or only one client."`
	MaxWeight float64 `range:"(0,inf)" doc:"Public bound on a client's weight in the mean; by default, that of the largest client."`
}

const secureName = "secure_aggregation"

// A secureSum is the runtime state of a [SecureAggregation].
type secureSum struct {
	SecureAggregation
	secureState
	modulusBits int  // enough that the sum never wraps around
	isPrivate   bool // the sum gets client-level noise, which must be all that a client's presence changes
}

// secureState is what a checkpoint holds. All but Aborted are of the last round.
type secureState struct {
	Selected, Survivors, Aborted int
	Clipped                      float64 // the fraction of the values
}

// Prepare implements [Stage].
func (c SecureAggregation) Prepare(run *Setup) (Hooks, error) {
	if err := option.Complete(&c); err != nil {
		return Hooks{}, option.Under(secureName, err)
	}
	s := &secureSum{SecureAggregation: c, modulusBits: c.Bits + bits.Len(uint(run.runtime.selector.maxStarted-1))}
	run.runtime.pipeline.secure = s
	return Hooks{Name: secureName, State: &s.secureState, Report: s.report, encode: s.encode}, nil
}

// resolveSecureSum rejects whatever needs a single client's update, once all stages are known.
func (rt *clientRuntime) resolveSecureSum() error {
	p, config := &rt.pipeline, &rt.config
	s := p.secure
	if s == nil {
		return nil
	}
	s.isPrivate = p.releases
	singleReader := slices.IndexFunc(p.stages, func(h *Hooks) bool { return h.Compress != nil || h.Admit != nil && h.Release == nil })
	canDropOut := config.Sampling.Dropout != nil || config.Sampling.Dropped != nil || config.Clock != nil && config.Clock.Stragglers == "drop"
	const hidden = "needs each client's own update, which secure_aggregation hides; remove one of them"
	switch {
	case config.rule() != nil:
		return option.Errorf("aggregator", hidden)
	case config.rewardsUpdates():
		return option.Errorf("incentives", hidden)
	case p.attack.Collude != nil:
		return option.Errorf("attack", hidden)
	case rt.async() != nil:
		return option.Errorf("clock.async", hidden)
	case singleReader >= 0:
		return option.Errorf(p.stages[singleReader].Name, hidden)
	case rt.dryRun.gatheredBytes > 0:
		return option.Errorf("algorithm", "%s needs each client's own reply, which secure_aggregation hides; use one that averages, such as fedavg", rt.algorithmName())
	case rt.selector.maxStarted < 2:
		return option.Errorf(secureName, "needs at least 2 clients in a round, since the sum of one update is that update")
	case s.isPrivate && canDropOut:
		return option.Errorf(secureName, "under client-level privacy, an aborted round would reveal who took part; remove the dropouts and the deadline")
	}
	largest := rt.findMaxWeight()
	if s.MaxWeight = cmp.Or(s.MaxWeight, largest); s.MaxWeight < largest && rt.algorithm.Averages {
		return option.Errorf(secureName+".max_weight", "found %g, but the largest client has the weight %g; raise it, or remove it", s.MaxWeight, largest)
	}
	return nil
}

// findMaxWeight returns the weight that the largest client has in a mean.
func (rt *clientRuntime) findMaxWeight() float64 {
	dryRunID, _ := rt.roster.first(dataset.Train)
	if isUniform := rt.dryRun.updateWeight == 1 && rt.roster.Size(dryRunID) > 1; isUniform || rt.pipeline.releases {
		return 1
	}
	maxSize := 1
	for id := range ID(rt.roster.Len()) {
		maxSize = max(maxSize, rt.roster.Size(id))
	}
	return rt.algorithm.Weighting.Of(maxSize)
}

// getStep returns the difference between two adjacent quantized values.
func (s *secureSum) getStep() float64 { return s.Range / float64(int64(1)<<(s.Bits-1)-1) }

const clippedCountName = secureName + " clipped"

// encode quantizes the weighted update.
func (s *secureSum) encode(u *Upload) {
	if u.Weight > s.MaxWeight && u.Client.task.mode != modeDryRun {
		panic(fmt.Errorf("its weight %g exceeds %s.max_weight, which is %g; raise that", u.Weight, secureName, s.MaxWeight))
	}
	worker, r := u.Client.task.worker, u.Rand()
	scale, clippedCount := u.Weight/s.MaxWeight/s.getStep(), 0
	integers := slices.Grow(worker.integers[:0], u.Value.Len())
	for _, t := range u.Value.Tensors() {
		for _, value := range t.Data {
			x := float64(value)
			if math.Abs(x) > s.Range {
				x, clippedCount = math.Copysign(s.Range, x), clippedCount+1
			}
			if x = float64(x * scale); !s.isPrivate { // which rounds toward zero, so that the norm stays within its bound
				x = math.Floor(x + r.Float64())
			}
			integers = append(integers, int64(x))
		}
	}
	worker.integers, u.integers = integers, integers
	u.Count(clippedCountName, float64(clippedCount))
	u.Bytes = (len(integers)*s.modulusBits + 7) / 8
}

// decode replaces the trained tensors of the mean update by those that the sum of the clients' integers gives.
func (s *secureSum) decode(mean Delta, x *auxiliaryOutput) {
	modulusBits := max(s.modulusBits, s.Bits+bits.Len(uint(s.Survivors-1))) // a caller may choose a larger cohort
	scale, sums, unusedBits := s.getStep()*s.MaxWeight/mean.Weight, x.Integers, 64-modulusBits
	if len(sums) == 0 {
		return
	}
	s.Clipped = x.Sums[clippedCountName] / float64(len(sums)*s.Survivors)
	for _, t := range mean.Value.Trainable().Tensors() {
		for i := range t.Data {
			t.Data[i] = float32(scale * float64(sums[i]<<unusedBits>>unusedBits))
		}
		sums = sums[len(t.Data):]
	}
}

// isBelowThreshold reports whether too few clients survive to remove the masks.
func (s *secureSum) isBelowThreshold(selectedCount, survivorCount int) bool {
	required := int(math.Ceil(float64(float32(s.Threshold * float64(selectedCount))))) // so that 0.1·30 is 3
	return !s.isPrivate && survivorCount < max(required, 2)
}

// recordRound updates the state for a round that has ended, and returns the traffic of the protocol's keys and shares.
func (s *secureSum) recordRound(selectedCount, survivorCount int) Traffic {
	if s.Selected, s.Survivors, s.Clipped = selectedCount, survivorCount, 0; s.isBelowThreshold(selectedCount, survivorCount) {
		s.Aborted++
	}
	// A client publishes two keys, and shares two secrets with each other client. A survivor then reveals a share of each client.
	const keyBytes, shareBytes = 32, 32
	n := int64(selectedCount)
	return Traffic{
		Up:   n*2*(keyBytes+(n-1)*shareBytes) + int64(survivorCount)*n*shareBytes,
		Down: n * 2 * (n - 1) * (keyBytes + shareBytes),
	}
}

func (s *secureSum) report(r *Result) {
	r.SecureAggregation = Scores{
		"selected": float64(s.Selected), "survivors": float64(s.Survivors), "aborted": float64(s.Aborted), "clipped": s.Clipped,
	}
}

// recordSecureRound adds the protocol's traffic for a round that is merged or aborted.
func (s *Sim) recordSecureRound(survivorCount int) {
	if secure := s.pipeline.secure; secure != nil {
		s.progress.Traffic.add(secure.recordRound(max(s.selectedCount, survivorCount), survivorCount))
	}
}

// abortSecureRound ends a round that is below the threshold, and reports whether it is. The survivors have used the
// network, but their training has no effect.
func (s *Sim) abortSecureRound(survivorCount int) bool {
	if secure := s.pipeline.secure; secure == nil || !secure.isBelowThreshold(s.selectedCount, survivorCount) {
		return false
	}
	s.recordSecureRound(survivorCount)
	s.progress.Traffic.add(Traffic{Up: int64(survivorCount) * s.dryRun.traffic.Up, Down: int64(survivorCount) * s.dryRun.traffic.Down})
	return true
}
