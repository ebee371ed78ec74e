package cli

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/progress"
)

// printSummary writes the last round's metrics, with a column for each of their keys in metrics.jsonl, and lists the output files.
func printSummary(out io.Writer, s *starling.Summary) error {
	type column struct {
		name    string
		metrics fl.Scores
	}
	columns := slices.DeleteFunc([]column{
		{"shared", s.Shared}, {"personal", s.Personal}, {"central", s.Central},
		{"honest shared", s.Honest.Shared}, {"honest personal", s.Honest.Personal},
		{"unseen shared", s.Unseen.Shared}, {"unseen personal", s.Unseen.Personal},
	}, func(c column) bool { return c.metrics == nil })

	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "\nround %d", s.Round)
	all := fl.Scores{}
	for _, c := range columns {
		fmt.Fprint(w, "\t", c.name)
		maps.Copy(all, c.metrics)
	}
	for _, metric := range listSummaryMetrics(all) {
		fmt.Fprint(w, "\n", formatMetricName(metric))
		for _, c := range columns {
			fmt.Fprint(w, "\t", formatMetric(c.metrics, metric))
		}
	}
	fmt.Fprint(w, "\n\n")
	if len(columns) == 0 {
		fmt.Fprintln(w, "Nothing was evaluated, since there is no test data.")
	}
	if s.TrainExamples == 0 && s.Round > 0 {
		fmt.Fprintln(w, "No client ever trained.")
	}
	if s.Sample > 0 {
		fmt.Fprintf(w, "The clients' metrics are from a sample of %d clients.\n", s.Sample)
	}
	if s.Best.Round > 0 {
		fmt.Fprintf(w, "Round %d was the best on validation data, with %s.\n", s.Best.Round, formatNumber(s.Best.Value))
	}
	if s.Reached > 0 {
		fmt.Fprintf(w, "Round %d reached the target.\n", s.Reached)
	}
	printConditions(w, s.Result)
	fmt.Fprintf(w, "Training took %s and evaluation %s, on %s kernels.\n", formatSeconds(s.TrainSeconds), formatSeconds(s.EvalSeconds), s.Kernels)
	fmt.Fprintf(w, "Results are in %s\n%s", s.Dir, wrapWords("  ", listFiles(s.Dir)))
	return w.Flush()
}

// printConditions writes the attack metrics, what secure aggregation lost, the communication cost, the simulated time and the privacy guarantee.
func printConditions(w io.Writer, r fl.Result) {
	if rate, ok := r.Attack["success_rate"]; ok {
		fmt.Fprintf(w, "The backdoor succeeds on %s of the honest clients' examples.\n", formatPercent(rate))
	}
	if n := r.Attack["rejected"]; n > 0 {
		fmt.Fprintf(w, "%.0f malicious updates contained NaN or infinity, and were rejected.\n", n)
	}
	if n := r.SecureAggregation["aborted"]; n > 0 {
		fmt.Fprintf(w, "Secure aggregation aborted %.0f of %d rounds, in which too few clients survived.\n", n, r.Round)
	}
	if fraction := r.SecureAggregation["clipped"]; fraction > 0 {
		fmt.Fprintf(w, "Secure aggregation clipped %.2g%% of the last round's values; secure_aggregation.range sets the limit.\n", 100*fraction)
	}
	if t := r.Traffic; t.Up > 0 {
		fmt.Fprintf(w, "Clients sent %s and received %s.\n", humanize.Bytes(uint64(t.Up)), humanize.Bytes(uint64(t.Down)))
	}
	if r.Clock != nil {
		fmt.Fprintf(w, "The simulated time is %.0f seconds.\n", r.Clock.Seconds)
	}
	g := r.Privacy
	if g == nil {
		return
	}
	if g.Epsilon != nil {
		fmt.Fprintf(w, "The global model has epsilon %.2f at delta %g, for each %s.\n", math.Ceil(100**g.Epsilon)/100, g.Delta, g.Unit)
		fmt.Fprint(w, wrapWords("", strings.Fields("The guarantee does not cover personalized models, per-client files or these metrics: "+strings.Join(g.Outside, ", ")+".")))
	}
	for _, caveat := range g.Caveats {
		fmt.Fprint(w, wrapWords("", strings.Fields("Caution: "+caveat+".")))
	}
}

// listSummaryMetrics returns the metrics of the table, in order. The others are only in summary.json.
func listSummaryMetrics(all fl.Scores) []string {
	first := []string{"accuracy", "accuracy_worst10", "accuracy_best10", "loss"}
	rest := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(metric string) bool {
		return slices.Contains(first, metric) || strings.Contains(metric, "accuracy_")
	})
	first = slices.DeleteFunc(first, func(metric string) bool { _, ok := all[metric]; return !ok })
	return append(first, rest...)
}

func formatMetricName(metric string) string {
	switch metric {
	case "accuracy_worst10":
		return "  worst tenth of clients"
	case "accuracy_best10":
		return "  best tenth"
	default:
		return metric
	}
}

func formatMetric(metrics fl.Scores, metric string) string {
	switch value, ok := metrics[metric]; {
	case !ok:
		return "-"
	case strings.Contains(metric, "accuracy"):
		return formatPercent(value)
	default:
		return formatNumber(value)
	}
}

func formatSeconds(s float64) string {
	return progress.FormatDuration(time.Duration(s * float64(time.Second)))
}

func listFiles(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		switch name := e.Name(); {
		case strings.HasPrefix(name, "."):
		case e.IsDir():
			names = append(names, name+"/")
		default:
			names = append(names, name)
		}
	}
	return names
}

// wrapWords joins words into indented lines that fit an 80-column terminal.
func wrapWords(indent string, words []string) string {
	const width = 79
	var text, line string
	for _, word := range words {
		if line != "" && len([]rune(indent+line+" "+word)) > width {
			text, line = text+indent+line+"\n", ""
		}
		if line != "" {
			line += " "
		}
		line += word
	}
	return text + indent + line + "\n"
}
