package privacy

import (
	"cmp"
	"math"
	"slices"
)

// A schedule is one client's steps of DP-SGD, each of which samples its examples at a rate.
type schedule struct {
	rate      float64
	stepCount int
}

// An accountantCache accounts for many schedules. It keeps the loss distributions of a few rates, which are large.
type accountantCache struct {
	delta  float64
	byRate map[float64]*accountant
}

func (c *accountantCache) getAccountant(rate float64) *accountant {
	const capacity = 16
	if c.byRate[rate] == nil {
		if c.byRate == nil || len(c.byRate) == capacity {
			c.byRate = map[float64]*accountant{}
		}
		c.byRate[rate] = &accountant{rate: rate, delta: c.delta}
	}
	return c.byRate[rate]
}

func (c *accountantCache) computeEpsilon(multiplier float64, s schedule) float64 {
	return c.getAccountant(s.rate).epsilon(multiplier, s.stepCount)
}

// findLargestEpsilon returns the largest epsilon of the schedules, and the one that has it. Epsilon grows with the rate
// and with the steps, so the highest rate and the most steps of a range bound it, and few schedules need evaluating.
func (c *accountantCache) findLargestEpsilon(multiplier float64, schedules []schedule) (largest float64, worst schedule) {
	var search func(candidates []schedule)
	search = func(candidates []schedule) {
		bound := schedule{candidates[0].rate, candidates[len(candidates)-1].stepCount}
		if len(candidates) == 1 {
			if epsilon := c.computeEpsilon(multiplier, bound); epsilon > largest {
				largest, worst = epsilon, bound
			}
		} else if largest == 0 || c.computeEpsilon(multiplier, bound) > largest {
			search(candidates[:len(candidates)/2])
			search(candidates[len(candidates)/2:])
		}
	}
	if frontier := findFrontier(schedules); len(frontier) > 0 {
		search(frontier)
	}
	return largest, worst
}

// findFrontier returns the schedules that no other exceeds in both rate and steps, by decreasing rate and increasing steps.
func findFrontier(schedules []schedule) (frontier []schedule) {
	maxStepCount := 0
	for _, s := range slices.SortedFunc(slices.Values(schedules), func(a, b schedule) int {
		return cmp.Or(cmp.Compare(b.rate, a.rate), b.stepCount-a.stepCount)
	}) {
		if s.stepCount > maxStepCount {
			frontier, maxStepCount = append(frontier, s), s.stepCount
		}
	}
	return frontier
}

// calibrate returns the smallest noise multiplier, within 0.1%, with which every schedule spends at most epsilon.
func (c *accountantCache) calibrate(epsilon float64, schedules []schedule) float64 {
	frontier := findFrontier(schedules)
	if len(frontier) == 0 {
		return 1 // nobody trains
	}
	for worst, multiplier := frontier[0], 0.0; ; {
		if multiplier = max(c.getAccountant(worst.rate).calibrate(epsilon, worst.stepCount), multiplier*1.001); multiplier > maxNoise {
			return math.Inf(1)
		}
		var largest float64
		if largest, worst = c.findLargestEpsilon(multiplier, frontier); largest <= epsilon {
			return multiplier
		}
	}
}
