package fl

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// An outputLayout says how a network's outputs and the labels become rows, one for each position of each example.
// Losses and metrics see only rows.
type outputLayout struct {
	positionCount   int  // 1 without positions
	width           int  // outputs in a row
	isChannelsFirst bool // a row runs along axis 1 of the outputs, and otherwise along the last
}

// arrangeRows returns outputs, or labels of their shape, as [batch·positions, width].
func (l outputLayout) arrangeRows(v graph.Value) graph.Value {
	if l.isChannelsFirst {
		axes := []int{0}
		for axis := 2; axis < v.Rank(); axis++ {
			axes = append(axes, axis)
		}
		v = v.Transpose(append(axes, 1)...)
	}
	return v.Reshape(l.positionCount*v.Dim(0), l.width)
}

// resolveLayout matches the shape of a batch's outputs with the labels, and completes the evaluator.
func (s *modelSpec) resolveLayout(batchShape []int) error {
	if len(batchShape) < 2 || batchShape[0] != graph.Batch || slices.Min(batchShape[1:]) < 1 {
		return option.Errorf("model", "gives outputs of shape %v, but they need the batch axis, %d, and then at least one more", batchShape, graph.Batch)
	}
	shape, e := batchShape[1:], &s.evaluator
	var ok bool
	if e.Kind == metric.Classes && s.task.LabelShape != nil {
		ok = s.matchClasses(shape)
	} else {
		ok = s.matchLabels(shape)
	}
	if !ok {
		return s.newShapeError(shape)
	}
	if _, needsPositions := s.config.Train.Loss.(nn.ExampleLoss); needsPositions && (s.layout.positionCount == 1 || !s.ignoresLabels()) {
		return option.Errorf("train.loss", "needs a class or a binary label for each pixel, voxel or token, but the labels%s are not that; use cross-entropy or focal", s.formatOrigin())
	}
	e.OutputCount, e.PositionCount = s.layout.width, s.layout.positionCount
	e.CountsLabels = s.ignoresLabels() || e.Kind == metric.Survival

	// The outputs of an evaluation's batch stay in the cache, and its inputs within 64 MiB. A token becomes a long vector.
	const maxOutputCount, maxInputCount, maxTokenCount = 1 << 19, 1 << 24, 1 << 13
	batchSize := min(eval.BatchSize, maxInputCount/max(s.schema.Width(), 1))
	if s.task.Vocab > 0 {
		batchSize = min(batchSize, maxTokenCount/max(s.schema.Width(), 1))
	}
	e.ReducedBatchSize = max(batchSize, 1)
	if e.PositionCount > 1 {
		batchSize = min(batchSize, maxOutputCount/(e.PositionCount*e.OutputCount))
	}
	e.BatchSize = 1 << (bits.Len(uint(max(batchSize, 1))) - 1)
	return nil
}

// matchClasses sets the layout for a class at each position, and reports whether outputs of the shape fit.
func (s *modelSpec) matchClasses(shape []int) bool {
	labelShape, classCount, last := s.task.LabelShape, s.task.Outputs, len(shape)-1
	fitsFirst := shape[0] == classCount && haveSameAxes(shape[1:], labelShape) && !s.net.ClassesLast
	fitsLast := shape[last] == classCount && haveSameAxes(shape[:last], labelShape)
	if fitsFirst && fitsLast {
		s.warnings = append(s.warnings, fmt.Sprintf("an example's outputs have the shape %v, and its first axis is taken as the classes, as in PyTorch", shape))
	}
	if fitsFirst || fitsLast {
		s.layout = outputLayout{s.schema.Targets, classCount, fitsFirst}
		return true
	}
	if _, ok := s.config.Train.Loss.(interface{ AcceptsBinaryLabels() }); !ok || classCount != 2 || !haveSameAxes(shape, labelShape) {
		return false
	}
	s.evaluator.Kind = metric.Tags
	return s.matchLabels(shape)
}

// matchLabels sets the layout for outputs that correspond to the labels one to one, or for one class an example. It
// reports whether outputs of the shape fit.
func (s *modelSpec) matchLabels(shape []int) bool {
	e, targetCount, labelShape := &s.evaluator, s.schema.Targets, s.task.LabelShape
	_, needsPositions := s.config.Train.Loss.(nn.ExampleLoss)
	isMask := e.Kind == metric.Tags && (needsPositions || s.task.Target == nn.Classes)
	isFlat := slices.Equal(shape, []int{s.task.Outputs})
	if isFlat && !isMask {
		s.layout = outputLayout{positionCount: 1, width: s.task.Outputs}
		return true
	}
	if labelShape == nil {
		labelShape = []int{targetCount}
	}
	if targetCount == 1 || e.Kind == metric.Survival || !isFlat && !haveSameAxes(shape, labelShape) {
		return false
	}
	s.layout = outputLayout{positionCount: targetCount, width: 1}
	if e.Kind != metric.Tags {
		return true
	}
	// A mask has channels if its other axes are those of the input: [channels, ...pixels] or [tokens, channels].
	inputShape := s.task.Shape
	if s.task.Inputs != nil {
		inputShape = s.task.Inputs[0].Shape
	}
	switch rank := len(shape); {
	case rank < 2 || !slices.Equal(shape, labelShape):
	case rank == len(inputShape) && slices.Equal(shape[1:], inputShape[1:]) && (rank > 2 || shape[0] != inputShape[0]):
		s.layout = outputLayout{targetCount / shape[0], shape[0], true}
	case rank == 2 && slices.Equal(shape[:1], inputShape):
		s.layout = outputLayout{shape[0], shape[1], false}
	}
	if s.layout.width == 1 {
		e.Kind = metric.Binary
	}
	return true
}

// haveSameAxes reports whether two shapes are equal, apart from axes of length 1.
func haveSameAxes(a, b []int) bool {
	isOne := func(length int) bool { return length == 1 }
	return slices.Equal(slices.DeleteFunc(slices.Clone(a), isOne), slices.DeleteFunc(slices.Clone(b), isOne))
}

// ignoresLabels reports whether a label may be [dataset.IgnoredLabel].
func (s *modelSpec) ignoresLabels() bool {
	return s.evaluator.Kind.IsClassification() && (s.task.LabelShape != nil || s.layout.positionCount > 1)
}

// getLabelShape returns the shape of one example's part of [Step.Y].
func (s *modelSpec) getLabelShape() []int {
	if s.task.LabelShape != nil || s.task.Target == nn.Classes {
		return s.task.LabelShape
	}
	return []int{s.schema.Targets}
}

// newShapeError describes outputs of the given shape that do not fit the labels.
func (s *modelSpec) newShapeError(shape []int) error {
	labelShape, classCount, last := s.task.LabelShape, s.task.Outputs, len(shape)-1
	if labelShape == nil {
		return option.Errorf("model", "gives each example outputs of shape %v, but the data and the loss need %v for labels of shape %v%s",
			shape, []int{s.task.Outputs}, []int{s.schema.Targets}, s.formatOrigin())
	}
	var advice string
	switch {
	case s.task.Target != nn.Classes:
		advice = "the loss needs outputs of the labels' shape"
	case shape[0] > classCount && haveSameAxes(shape[1:], labelShape):
		advice = fmt.Sprintf("the data has %d classes; if more are intended, set model.classes: %d", classCount, shape[0])
	case shape[last] > classCount && haveSameAxes(shape[:last], labelShape):
		advice = fmt.Sprintf("the data has %d classes; if more are intended, set model.classes: %d", classCount, shape[last])
	case classCount == 2 && (haveSameAxes(shape, labelShape) || s.schema.Targets == 2):
		advice = "for a logit for each binary label, set train.loss: bce"
	default:
		advice = fmt.Sprintf("%d classes at each position need outputs of shape %v or %v; for one-hot, multi-label or real targets, use bce or mse",
			classCount, append([]int{classCount}, labelShape...), append(slices.Clone(labelShape), classCount))
	}
	return option.Errorf("model", "gives each example outputs of shape %v, which do not fit labels of shape %v%s; %s", shape, labelShape, s.formatOrigin(), advice)
}

// formatOrigin returns " in " and the path of a file of the data, or "" if the data has no files.
func (s *modelSpec) formatOrigin() string {
	if s.config.Data.Origin == "" {
		return ""
	}
	return " in " + s.config.Data.Origin
}
