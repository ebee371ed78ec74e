package compare

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// splitCandidates returns a row for each candidate, whose tuned values count as varied.
func splitCandidates(rows []*Row) (split []*Row, err error) {
	for _, row := range rows {
		for _, c := range row.candidates {
			trial := *row
			trial.varied, trial.candidates = slices.Concat(row.varied, c.tuned), []candidate{{runs: c.runs}}
			split = append(split, &trial)
		}
	}
	if len(split) == len(rows) {
		return nil, errors.New("there are no tuning trials to show, since no sweep has tuned a key")
	}
	return split, nil
}

// selectBestRounds makes each run report its best round on validation data.
func selectBestRounds(rows []*Row, o Options) error {
	if o.Last > 1 {
		return errors.New("metrics come from the best round or from the last rounds, but not from both")
	}
	for _, row := range rows {
		for _, r := range filter(row.listAllRuns(), func(r *Run) bool { return r.Rounds() != nil }) {
			if err := r.selectBestRound(cmp.Or(r.Settings["eval.best"], row.selectionMetric), o.Metrics); err != nil {
				return fmt.Errorf("%s: %w", r.Dir, err)
			}
		}
	}
	return nil
}

// selectBestRound selects by the run's own criterion, or else the first compared metric, accuracy or loss. Of equal
// rounds it takes the first.
func (r *Run) selectBestRound(criterion string, compared []string) error {
	if r.isPrivate() {
		return errors.New("its privacy guarantee does not cover a round that is selected by the clients' metrics")
	}
	for _, metric := range slices.Concat([]string{criterion}, compared[:min(len(compared), 1)], []string{"accuracy", "loss"}) {
		key := resolveKey([]*Run{r}, "validation."+strings.TrimPrefix(metric, "validation."))
		if key == "" {
			continue
		}
		direction, best := getDirection(key), math.Inf(-1)
		if goal := r.Settings["eval.goal"]; goal != "" && metric == criterion {
			direction = map[string]float64{"max": 1, "min": -1}[goal]
		}
		for i, value := range r.Curves[key] {
			if direction*value > best {
				best, r.ignoredLineCount = direction*value, len(r.Rounds())-1-i
			}
		}
		r.bestRoundKey = key
		return nil
	}
	return errors.New("the best round is selected on validation data, and it has none; set data.validation_fraction, and run it again")
}
