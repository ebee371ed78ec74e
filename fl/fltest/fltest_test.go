package fltest_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/nn"
)

// inPlace trains the server's personalized model.
type inPlace struct{ fl.Averaging }

func (inPlace) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	c.Fit(global)
	return fl.Delta{}
}

// hidden keeps state where no checkpoint finds it.
type hidden struct{ algo.FedAvg }

var rounds atomic.Int32

func (hidden) Init(*fl.Server) fl.None {
	rounds.Store(0)
	return fl.None{}
}

func (hidden) Merge(s *fl.Server, _ *fl.None, total fl.Delta) {
	s.Apply(total.Value.Scale(1 / float64(rounds.Add(1))))
}

// counting changes the server's state when it is only asked for a message.
type counting struct{ algo.FedAvg }

func (counting) Init(*fl.Server) int { return 1 }

func (counting) Send(s *fl.Server, n *int, to fl.ID) nn.Weights {
	if s.IsEvaluating() && to == 0 {
		*n++
	}
	return s.Model
}

func (counting) Merge(s *fl.Server, n *int, total fl.Delta) {
	s.Apply(total.Value.Scale(1 / float64(*n)))
}

func (counting) Personal(_ *fl.Client, _ *fl.None, global nn.Weights) nn.Weights { return global }

func TestCheckFindsErrors(t *testing.T) {
	for expected, algorithm := range map[string]fl.Method{
		"changed the message":              inPlace{},
		"when resumed":                     hidden{},
		"only the last round is evaluated": counting{},
	} {
		if err := fltest.Check(t.Context(), fltest.Config(algorithm)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%T: actual %v, expected an error with %q", algorithm, err, expected)
		}
	}
}
