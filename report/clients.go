package report

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/compare"
	"github.com/starling/starling/data"
	"github.com/starling/starling/internal/storage/rundir"
)

const (
	maxRanks      = 200 // points in a distribution
	maxPartitions = 6
	rewardPrefix  = "rewards."
)

// plotDistributions plots the distribution over clients of the final test metric, and of each kind of reward.
func (r *Report) plotDistributions() (testMetric *figure, rewards []*figure, err error) {
	metric := "accuracy"
	if model := compare.Model(r.Metrics[0]); model == "shared" || model == "personal" {
		metric = model + "." + metric
	}
	if !r.Has(metric) {
		metric = strings.TrimSuffix(metric, "accuracy") + "loss"
	}
	ranks := []axis{{"clients", "Clients, from lowest to highest (%)"}}
	testMetric = &figure{Name: "clients", Title: "Test metric by client", X: ranks, Y: compare.Title(metric), Caption: "After the last round."}
	byReward := map[string]*figure{}
	for i, row := range r.Rows {
		if row.HasDiverged() {
			continue
		}
		columns := map[string][][]float64{} // by run
		for _, run := range row.Runs {
			if err := readClients(run, row.Key(metric), columns); err != nil {
				return nil, nil, err
			}
		}
		for name, byRun := range columns {
			f, l := testMetric, r.averageQuantiles(byRun, scaleOf(name))
			l.Row, l.Name = i, r.lineName(row, metric)
			if reward, ok := strings.CutPrefix(name, rewardPrefix); ok {
				title := "Reward: " + strings.ReplaceAll(reward, "_", " ")
				f = cmp.Or(byReward[name], &figure{Name: name, Title: title, X: ranks, Y: title, Caption: "Each client's total."})
				byReward[name], l.Name = f, compare.Printable(row.Name)
			}
			f.addLine(l, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byReward)) {
		rewards = append(rewards, byReward[name])
	}
	return testMetric, rewards, nil
}

// readClients adds a finished run's values of key, and of each reward, to columns. They are sorted.
func readClients(run *compare.Run, key string, columns map[string][][]float64) error {
	path := filepath.Join(run.Dir, rundir.Clients)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	if !run.Finished { // it has been extended, and the file is from an earlier round
		return nil
	}
	table := csv.NewReader(f)
	names, err := table.Read()
	values := make([][]float64, len(names))
	for table.ReuseRecord = true; err == nil; {
		var record []string
		record, err = table.Read()
		for i := 0; i < len(record) && err == nil; i++ {
			if record[i] != "" && (names[i] == key || strings.HasPrefix(names[i], rewardPrefix)) {
				var v float64
				v, err = strconv.ParseFloat(record[i], 64)
				values[i] = append(values[i], v)
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is corrupt: %w", path, err)
	}
	for i, column := range values {
		if slices.Sort(column); column != nil {
			columns[names[i]] = append(columns[names[i]], column)
		}
	}
	return nil
}

// averageQuantiles averages the runs' quantile functions: at x it has the value that x% of the clients do not exceed.
func (r *Report) averageQuantiles(byRun [][]float64, scale float64) line {
	l, values, n := line{X: make([]numbers, 1)}, make([]float64, len(byRun)), min(len(byRun[0]), maxRanks)
	e := compare.Estimator{StandardDeviation: r.StandardDeviation}
	for rank := 1; rank <= n; rank++ {
		for i, sorted := range byRun {
			values[i] = sorted[(rank*len(sorted)-1)/n]
		}
		l.X[0] = append(l.X[0], 100*float64(rank)/float64(n))
		l.add(&e, values, scale)
	}
	return l
}

// plotPartitions plots the label distribution of the first run of each distinct partition.
func (r *Report) plotPartitions() (figures []*figure, err error) {
	var rows []*compare.Row
	for _, row := range r.Rows {
		if row.Runs != nil && !slices.ContainsFunc(rows, func(other *compare.Row) bool { return other.PartitionKey() == row.PartitionKey() }) {
			rows = append(rows, row)
		}
	}
	for i, row := range rows[:min(len(rows), maxPartitions)] {
		path := filepath.Join(row.Runs[0].Dir, rundir.Partition)
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var histogram data.LabelHistogram
		if err == nil {
			err = json.Unmarshal(text, &histogram)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		f := &figure{Name: "partition", Title: "Labels by client", X: []axis{{"clients", "Clients, by most frequent label"}}, Y: "Label", Grid: gridOf(histogram)}
		f.Caption = fmt.Sprintf("The fraction of each label in a client's training data, from up to 10,000 examples in all. Seed %s", row.Runs[0].Settings["seed"])
		if n := len(histogram.Clients); n < histogram.Population {
			f.Caption += fmt.Sprintf("; %d of %d clients", n, histogram.Population)
		}
		if f.Caption += "."; len(rows) > 1 {
			f.Name, f.Title = fmt.Sprint(f.Name, "-", i+1), f.Title+": "+row.Name
		}
		figures = append(figures, f)
	}
	return figures, nil
}

func gridOf(histogram data.LabelHistogram) *grid {
	clients := slices.DeleteFunc(slices.Clone(histogram.Clients), func(c data.ClientOverview) bool {
		return len(c.Labels) == 0 || len(c.Labels) != len(histogram.Labels)
	})
	if len(clients) == 0 {
		return nil
	}
	argmax := func(c data.ClientOverview) int { return slices.Index(c.Labels, slices.Max(c.Labels)) }
	slices.SortStableFunc(clients, func(a, b data.ClientOverview) int { return argmax(a) - argmax(b) })
	g := &grid{Labels: histogram.Labels}
	for _, c := range clients {
		total, fractions := 0, numbers{}
		for _, count := range c.Labels {
			total += count
		}
		for _, count := range c.Labels {
			fractions = append(fractions, float64(count)/float64(max(total, 1)))
		}
		g.Clients, g.Sizes, g.Fractions = append(g.Clients, c.ID), append(g.Sizes, c.Train), append(g.Fractions, fractions)
	}
	return g
}
