package eval

import (
	"regexp"
	"strings"

	"github.com/starling/starling/option"
)

var (
	minimizedMetrics = regexp.MustCompile(`loss|error|variance|\b(mae|rmse|perplexity)$`)
	maximizedMetrics = regexp.MustCompile(`accuracy|\b(auroc|auprc|f1|precision|recall|r2|dice|iou|concordance)$`)
)

// InferGoal returns "min" for a loss, an error such as mae, or a variance, and otherwise "max".
func InferGoal(name string) string {
	if minimizedMetrics.MatchString(name) && !strings.Contains(name, "class_accuracy_") { // a class may have any name
		return "min"
	}
	return "max"
}

// GetBuiltinGoal returns the goal of a built-in metric, and an error for any other.
func GetBuiltinGoal(name string) (string, error) {
	if goal := InferGoal(name); goal == "min" || maximizedMetrics.MatchString(name) {
		return goal, nil
	}
	return "", option.Errorf("goal", "is needed to say which way %s is better; give max or min", name)
}

// IsBetter reports whether a is strictly better than b under the goal "min" or "max".
func IsBetter(goal string, a, b float64) bool {
	return goal == "min" && a < b || goal == "max" && a > b
}
