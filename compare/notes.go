package compare

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/internal/storage/rundir"
)

// listFootnotes returns the footnotes of the table: how it was computed, and what is missing from it.
func (c *Comparison) listFootnotes() []string {
	notes := []string{c.describeMethod()}

	// A footnote that applies to several rows appears once.
	var footnotes []string
	rowNames := map[string][]string{}
	for _, row := range c.Rows {
		for _, footnote := range row.listFootnotes() {
			if rowNames[footnote] == nil {
				footnotes = append(footnotes, footnote)
			}
			rowNames[footnote] = append(rowNames[footnote], row.Name)
		}
	}
	for _, footnote := range footnotes {
		subject := strings.Join(rowNames[footnote], "; ")
		if len(rowNames[footnote]) == len(c.Rows) && len(c.Rows) > 1 {
			subject = "Every row"
		}
		notes = append(notes, subject+": "+footnote+".")
	}
	return notes
}

func (c *Comparison) describeMethod() string {
	method := "Metrics are from the last round"
	switch {
	case c.BestRound:
		method = "Metrics are from each run's best round on validation data"
	case c.Last > 1:
		method = fmt.Sprintf("Metrics are means over the last %d rounds", c.Last)
	}
	switch {
	case !slices.ContainsFunc(c.Rows, func(row *Row) bool { return len(row.listResultRuns()) > 1 }):
		method += ", from one seed, so there are no intervals."
	case c.StandardDeviation:
		method += ": the mean over seeds ± their sample standard deviation."
	default:
		method += ": the mean over seeds ± half its 95% confidence interval (Student's t)."
	}
	switch {
	case c.pivot != nil && len(c.Metrics) == 1:
		return fmt.Sprintf("%s by %s. %s", Title(c.Metrics[0]), c.pivot.key, method)
	case c.pivot == nil && slices.ContainsFunc(c.Rows, func(row *Row) bool { return row.Baseline != nil }):
		return method + " Differences from the baseline are paired by seed."
	}
	return method
}

func (row *Row) listFootnotes() (footnotes []string) {
	add := func(format string, args ...any) { footnotes = append(footnotes, fmt.Sprintf(format, args...)) }
	isRunning := func(r *Run) bool { return !r.Finished && !isDiverged(r) }
	settings := row.Settings()
	if row.tuned != nil {
		suffix := ""
		if slices.ContainsFunc(row.candidates, func(c candidate) bool { return slices.ContainsFunc(c.runs, isRunning) }) {
			suffix = " so far"
		}
		add("%s, the best of %d by %s %s%s", joinSettings(row.tuned), len(row.candidates), row.split, row.selectionMetric, suffix)
	}
	if n := len(filter(row.selectedRuns, isDiverged)); n > 0 && len(row.candidates) > 1 {
		add("each of the %d tuned combinations diverged with some seed, so none is selected", len(row.candidates))
	} else if n > 0 {
		add("%d of %d runs diverged, so the row has no metrics", n, len(row.selectedRuns))
	}
	if footnote := describeSharedInitialization(settings); footnote != "" && len(row.selectedRuns) > 1 {
		add("%s", footnote)
	}
	if n := len(filter(row.selectedRuns, isRunning)); slices.ContainsFunc(row.listResultRuns(), isRunning) {
		add("unfinished; the metrics are the latest of %s rounds", settings["rounds"])
	} else if n > 0 {
		add("%d of %d runs are unfinished, and are omitted", n, len(row.selectedRuns))
	}
	if runs := row.listResultRuns(); len(runs) > 0 && runs[0].bestRoundKey != "" {
		add("the best round is that by %s", runs[0].bestRoundKey)
	}
	if row.Key("sample") != "" {
		add("evaluated on a sample of %s clients", settings["eval.clients"])
	}
	if base := row.Baseline; base != nil && settings != nil && base.Settings() != nil && base.Settings()["train.loss.name"] != settings["train.loss.name"] {
		add("its loss function differs from the baseline's")
	}
	if row.Key(Epsilon) != "" {
		const outside = "metrics on clients' data, their labels, traffic and rewards are outside the guarantee"
		unit := ","
		if row.Runs[0].Settings["privacy.unit"] == "example" {
			unit = ", example-level and the largest over clients,"
		}
		switch epsilon, delta := row.getGuarantee(); {
		case !math.IsNaN(epsilon) && len(row.candidates) > 1:
			add("ε is at δ = %.3g%s and is the sum over every run that tuning compared; %s", delta, unit, outside)
		case !math.IsNaN(epsilon):
			add("ε is at δ = %.3g%s for the global model of one run; %s", delta, unit, outside)
		case len(row.candidates) > 1 && !row.HasDiverged():
			add("the tuned result has no ε, since it was selected by metrics that no guarantee covers")
		}
		if !hasFile(row.Runs[0].Dir, rundir.Inputs) {
			add("ε does not hold, since an earlier build created the run, in which one client's presence changed the others' random draws; run it again")
		}
		for _, caveat := range row.Runs[0].caveats {
			add("%s", strings.TrimSuffix(caveat, "."))
		}
	}
	return footnotes
}

// describeSharedInitialization returns a footnote if the initial weights do not depend on the seed, and otherwise "".
func describeSharedInitialization(settings map[string]string) string {
	const footnote = "all seeds share one initialization, from %s, so the intervals omit its variance; %s to draw initial weights for each seed"
	switch {
	case settings["model.init"] != "" && settings["model.init_part"] == "":
		return fmt.Sprintf(footnote, "model.init", "remove that key")
	case settings["model.onnx"] != "" && settings["model.reinitialize"] != "true":
		return fmt.Sprintf(footnote, "model.onnx", "set model.reinitialize: true")
	}
	return ""
}
