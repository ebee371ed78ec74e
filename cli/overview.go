package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
)

// printOverview writes the statistics of an experiment, the clients' label histograms, and warnings.
func printOverview(out io.Writer, v *starling.Overview) error {
	w, d := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), v.Data
	fmt.Fprintf(w, "clients\t%s, with %s to %s training examples (median %s)\n", formatCount(d.Clients), formatCount(d.Smallest), formatCount(d.Largest), formatCount(d.Median))
	fmt.Fprintf(w, "examples\t%s train, %s validation, %s test, %s central\n",
		formatCount(d.Examples.Train), formatCount(d.Examples.Validation), formatCount(d.Examples.Test), formatCount(d.Central))
	fmt.Fprintf(w, "inputs\tshape %v, from %.4g to %.4g, scale: %s\n", v.Shape, d.Min, d.Max, cmp.Or(v.Scaling, "none"))
	if v.Labels != nil {
		fmt.Fprintf(w, "classes\t%d: %s\n", len(v.Labels), joinNames(v.Labels, len(v.Labels)))
	}
	if v.Models == nil {
		fmt.Fprintf(w, "model\t%s, %s weights\n", v.Model, formatCount(v.Weights))
	}
	for _, m := range v.Models {
		fmt.Fprintf(w, "model\t%s: %s, %s weights, %s clients\n", m.Name, m.Kind, formatCount(m.Weights), formatCount(m.Clients))
	}
	fmt.Fprintf(w, "algorithm\t%s, %s rounds\n", v.Algorithm, formatCount(v.Rounds))
	if e := v.Estimate; e != nil {
		fmt.Fprintf(w, "time\tabout %s to train and %s to evaluate\n", formatSeconds(e.TrainSeconds), formatSeconds(e.EvalSeconds))
		fmt.Fprintf(w, "memory\tabout %s\n", humanize.Bytes(uint64(e.Memory)))
		if e.Spill > 0 {
			fmt.Fprintf(w, "disk\tabout %s for clients' state\n", humanize.Bytes(uint64(e.Spill)))
		}
	}
	printClients(w, d, len(v.Labels))
	printWarnings(w, d)
	return w.Flush()
}

func printClients(w io.Writer, d data.Description, classes int) {
	const maxRows, maxBars = 20, 40
	binSize := (classes + maxBars - 1) / maxBars
	switch fmt.Fprint(w, "\nclient\ttrain\ttest"); {
	case binSize == 1:
		fmt.Fprint(w, "\tlabel distribution")
	case binSize > 1:
		fmt.Fprintf(w, "\tlabel distribution, %d classes per bar", binSize)
	}
	rows := min(len(d.Details), maxRows)
	for i := range rows {
		c := d.Details[i*len(d.Details)/rows]
		fmt.Fprintf(w, "\n%s\t%s\t%s", sanitizeName(c.ID), formatCount(c.Train), formatCount(c.Test))
		if len(c.Labels) > 0 {
			fmt.Fprint(w, "\t", drawHistogram(c.Labels, binSize))
		}
		if classes > 0 && classes <= 4 { // the bars do not resolve a rare class
			fmt.Fprint(w, "  ", strings.Trim(fmt.Sprint(c.Labels), "[]"))
		}
	}
	if fmt.Fprintln(w); rows < d.Clients {
		fmt.Fprintf(w, "(%d of %s clients, evenly spaced)\n", rows, formatCount(d.Clients))
	}
}

// drawHistogram draws a bar for the sum of every binSize counts, scaled to the largest sum. Only zero is drawn as a dot.
func drawHistogram(counts []int, binSize int) string {
	var sums []int
	for group := range slices.Chunk(counts, binSize) {
		sums = append(sums, 0)
		for _, n := range group {
			sums[len(sums)-1] += n
		}
	}
	levels, maxSum := []rune("·▁▂▃▄▅▆▇█"), max(1, slices.Max(sums))
	var histogram []rune
	for _, n := range sums {
		histogram = append(histogram, levels[(n*(len(levels)-1)+maxSum-1)/maxSum])
	}
	return string(histogram)
}

func printWarnings(w io.Writer, d data.Description) {
	var lines []string
	if f := d.NoTrain; f.Count > 0 {
		lines = append(lines, "Clients with no training examples: "+joinNames(f.First, f.Count))
	}
	if f := d.NoTest; f.Count > 0 {
		lines = append(lines, "Clients with no test examples: "+joinNames(f.First, f.Count))
	}
	if d.Leaks.Count > 0 {
		lines = append(lines, "Test examples that are also trained on, which biases the metrics (data leakage): "+formatCount(d.Leaks.Count))
	}
	for _, leak := range d.Leaks.First[:min(3, len(d.Leaks.First))] {
		set := "the central set"
		if leak.Client != "" {
			set = "client " + sanitizeName(leak.Client) + "'s test set"
		}
		lines = append(lines, fmt.Sprintf("  example %d of %s, by client %s", leak.Example, set, sanitizeName(leak.TrainedBy)))
	}
	if d.Sampled {
		lines = append(lines, "Labels, inputs and duplicates were checked on a sample of the examples.")
	}
	if lines != nil {
		fmt.Fprintf(w, "\n%s\n", strings.Join(lines, "\n"))
	}
}

func formatCount(n int) string { return humanize.Comma(int64(n)) }

// joinNames lists up to 10 names, and how many of total are omitted.
func joinNames(first []string, total int) string {
	var names []string
	for _, name := range first[:min(len(first), 10)] {
		names = append(names, sanitizeName(name))
	}
	if total > len(names) {
		return fmt.Sprintf("%s and %s more", strings.Join(names, ", "), formatCount(total-len(names)))
	}
	return strings.Join(names, ", ")
}

// sanitizeName shortens a name from the data, and quotes it if it is blank or has control characters.
func sanitizeName(name string) string {
	if runes := []rune(name); len(runes) > 24 {
		name = string(runes[:23]) + "…"
	}
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name || strings.TrimSpace(name) == "" {
		return quoted
	}
	return name
}
