package algo

import (
	"cmp"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("feddistill", FedDistill{}) }

// FedDistill shares no weights, only each class's mean softmax output. A client keeps its whole model, and its
// teacher T is the mean of the other clients' last reports, which are the server's state:
//
//	loss += −γ·Σⱼ T[y]ⱼ·log softmax(output)ⱼ
type FedDistill struct {
	LocalModel[[]float32]
	Gamma *float64 `default:"1" range:"[0,inf)" doc:"Weight of the distillation."`
}

// About describes the algorithm.
func (FedDistill) About() fl.About {
	return fl.About{
		Summary:     "Clients share only each class's mean prediction, and learn from the others'.",
		Paper:       "Jeong et al. 2018",
		Differences: "Teachers are the other clients' softmax outputs, as in the paper. PFLlib uses raw logits, a client's own included, and diverges.",
		Needs:       fl.NeedsCrossEntropy,
		Models:      fl.UnequalModels,
	}
}

// Init starts with no reports, and no global model.
func (FedDistill) Init(s *fl.Server) classReports {
	s.Model = nn.Weights{}
	return nil
}

// Send sends the client's teacher, with zeros for a class that no other client reported.
func (FedDistill) Send(s *fl.Server, reports *classReports, to fl.ID) []float32 {
	if s.IsEvaluating() {
		return nil
	}
	classes := s.Schema().Classes
	teacher := make([]float32, classes*classes)
	if len(*reports) == 0 {
		return teacher
	}
	entries := prependMeanReport(*reports)
	index, hasReported := slices.BinarySearchFunc(entries, to, func(e fl.From[[]fl.Mean], id fl.ID) int { return cmp.Compare(e.ID, id) })
	for class, mean := range entries[0].Value {
		row := teacher[class*classes:][:classes]
		switch isIncluded := hasReported && entries[index].Value[class].Weight > 0; {
		case !isIncluded && mean.Weight > 0:
			copy(row, mean.Value.Tensor("row").Data)
		case isIncluded && mean.Weight > 1:
			own := entries[index].Value[class].Value.Tensor("row").Data
			for j, x := range mean.Value.Tensor("row").Data {
				row[j] = x + (x-own[j])/float32(mean.Weight-1)
			}
		}
	}
	return teacher
}

// prependMeanReport returns the reports after an entry with their mean, from which a teacher follows without a pass
// over them. The server's state has that entry already, unless it comes from a checkpoint of the first release.
func prependMeanReport(reports classReports) classReports {
	const meanID = -1
	if reports[0].ID == meanID {
		return reports
	}
	means := make([]fl.Mean, len(reports[0].Value))
	for class := range means {
		means[class] = fl.Mean(averageClass(reports, class))
	}
	return slices.Concat(classReports{{ID: meanID, Value: means}}, reports)
}

// Local trains the client's model, and reports its class means.
func (a FedDistill) Local(c *fl.Client, own *nn.Weights, teacher []float32) classReports {
	var seen classMeans
	classes := c.Schema().Classes
	c.Loop(func(s *fl.Step) {
		logits := s.Forward(s.Read(*own))
		seen.add(s, logits.Softmax(), classes)
		agreement := s.Load(teacher, classes, classes).Gather(s.Y).Mul(logits.LogSoftmax()).Sum(1).Mean()
		s.Minimize(s.Criterion(logits).Sub(agreement.Scale(*a.Gamma)), *own)
	})
	return fl.Mine(c, seen.computeMeans())
}

// Merge keeps the round's reports, and their mean.
func (FedDistill) Merge(_ *fl.Server, reports *classReports, total classReports) {
	*reports = prependMeanReport(total)
}
