package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/starling/starling/compare"
)

func tableCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "table DIR...",
		Short: "Compare runs or sweeps in a table",
		Long: `Compare runs or sweeps: means with 95% confidence intervals over seeds, the paired difference from a baseline,
fairness, communication cost and privacy. Tuned values are selected on validation data or, with privacy, on central data.`,
		Example: `  starling table runs/methods --last 10 --target 0.8
  starling table runs/methods --format latex > methods.tex
  starling table runs/methods --pivot alpha --std --best-round --format latex --math`,
		Args:              requireDirectories,
		ValidArgsFunction: completeDirectory,
	}
	writeTable, options := addFormatFlags(cmd), addComparisonFlags(cmd)
	cmd.RunE = newAction(func(_ *cobra.Command, dirs []string, _ *display) error {
		c, err := compare.Read(dirs, options())
		if err != nil {
			return err
		}
		return writeTable(c.Table())
	})
	return cmd
}

// addFormatFlags adds the flags of a command that prints a table, and returns the function that prints it.
func addFormatFlags(cmd *cobra.Command) func(*compare.Table) error {
	flags, formats := cmd.Flags(), strings.Join(compare.Formats(), ", ")
	format := flags.String("format", "text", "the table's format: one of "+formats)
	isPlain := flags.Bool("no-bold", false, "in markdown and latex, do not set the best results in bold")
	hasMath := flags.Bool("math", false, "in markdown and latex, keep $...$ in an arm's name as math")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(compare.Formats(), cobra.ShellCompDirectiveNoFileComp))
	cmd.Args = cobra.MatchAll(cmd.Args, func(*cobra.Command, []string) error {
		switch {
		case !slices.Contains(compare.Formats(), *format):
			return fmt.Errorf("--format is %q; expected one of: %s", *format, formats)
		case (*isPlain || *hasMath) && *format != "markdown" && *format != "latex":
			return errors.New("--no-bold and --math need --format markdown or latex")
		}
		return nil
	})
	return func(t *compare.Table) error {
		t.Plain, t.Math = *isPlain, *hasMath
		return t.Write(cmd.OutOrStdout(), *format)
	}
}

func requireDirectories(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("%s needs the directory of a run or a sweep", cmd.Name())
	}
	return nil
}

// addComparisonFlags adds the flags of a comparison, and returns a function that reads them.
func addComparisonFlags(cmd *cobra.Command) func() compare.Options {
	var o compare.Options
	flags, last := cmd.Flags(), &positiveInt{limit: maxRounds}
	flags.StringSliceVar(&o.Metrics, "metric", nil, "the `keys` of metrics.jsonl to compare (default: accuracy, or else loss)")
	flags.Var(last, "last", "average each run's metrics over this many final rounds (default: the last round)")
	flags.StringVar(&o.Baseline, "baseline", "", "the `name` of the row or arm to subtract (default: the first)")
	flags.BoolVar(&o.StandardDeviation, "std", false, "show the standard deviation over seeds, instead of a 95% confidence interval")
	flags.BoolVar(&o.BestRound, "best-round", false, "take each run's metrics from its best round on validation data")
	flags.BoolVar(&o.Trials, "trials", false, "show every tuning trial, instead of the best")
	flags.StringVar(&o.Pivot, "pivot", "", "give each value of this varied `key` a column")
	cmd.MarkFlagsMutuallyExclusive("last", "best-round")
	flags.Func("target", "add the rounds, bytes and simulated time to reach this `value` of the first metric", func(text string) error {
		value, err := strconv.ParseFloat(text, 64)
		if o.Target = &value; err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return errors.New("expected a number, such as 0.8")
		}
		return nil
	})
	return func() compare.Options {
		o.Last = last.value
		return o
	}
}
