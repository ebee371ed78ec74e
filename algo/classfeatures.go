package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

// classReports hold each client's mean vector of each class, which is absent if the client lacks the class.
type classReports = fl.Each[[]fl.Mean]

// measureClassFeatures reports the mean features of each class of the client's training examples, in evaluation mode.
func measureClassFeatures(c *fl.Client, model nn.Weights) classReports {
	const batchSize = 64
	var seen classMeans
	c.Uncounted().WithEpochs(1).WithBatchSize(batchSize).Loop(func(s *fl.Step) { seen.add(s, s.Features(s.Frozen(model)), c.Schema().Classes) })
	return fl.Mine(c, seen.computeMeans())
}

// listClassMeans returns the reported means as examples, by client and then by class.
func listClassMeans(reports classReports) (examples []fl.LabeledVector) {
	for _, report := range reports {
		for class, mean := range report.Value {
			if mean.Weight > 0 {
				examples = append(examples, fl.LabeledVector{Values: mean.Value.Tensor("row").Data, Class: class})
			}
		}
	}
	return examples
}

// averageClass returns the mean of a class's reported vectors. Its weight is their number.
func averageClass(reports classReports, class int) fl.Delta {
	vectors := make([]fl.Delta, len(reports))
	for i, report := range reports {
		vectors[i] = fl.Delta(report.Value[class])
	}
	return fl.Average(vectors...)
}
