package fl_test

import (
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/robust"
)

type (
	misspelledPersonal struct{ algo.FedAvg }
	lengthenedBegin    struct{ algo.FedAvg }
	misspelledOverride struct{ algo.FedAvg }
	wrongSignature     struct{ algo.FedAvg }
	withHelpers        struct{ algo.FedAvg }
	misspelledTokens   struct{ nn.LinearModel }
	misspelledAdvice   struct{ robust.Median }
)

func (misspelledPersonal) Personnal(*fl.Client) nn.Weights          { return nn.Weights{} }
func (*lengthenedBegin) BeginRound(*fl.Server, *fl.None)            {}
func (misspelledOverride) Mrege(*fl.Server, *fl.None, fl.Delta)     {}
func (wrongSignature) Report(*fl.Client) map[string]float64         { return nil }
func (withHelpers) Seed() int                                       { return 0 }
func (withHelpers) Stats() int                                      { return 0 }
func (withHelpers) String() string                                  { return "" }
func (withHelpers) Fit(*fl.Client, *fl.None, nn.Weights) nn.Weights { return nn.Weights{} }
func (misspelledTokens) ReadTokens() bool                           { return true }
func (misspelledAdvice) Advice(int) string                          { return "" }

func TestMisspelledMethodIsAnError(t *testing.T) {
	for expected, method := range map[string]fl.Method{
		"rename it to Personal": misspelledPersonal{},
		"rename it to Begin":    lengthenedBegin{},
		"rename it to Merge":    misspelledOverride{},
		"method Report of":      wrongSignature{},
	} {
		if _, err := fl.Describe(method); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%T: the error is %v, expected %q", method, err, expected)
		}
	}
	if _, err := fl.Describe(withHelpers{}); err != nil {
		t.Error(err)
	}
	config := newBiasConfig([]float64{1})
	config.Aggregator = misspelledAdvice{}
	assertRejected(t, config, "aggregator", "rename it to Advise")
	config.Model.Net = misspelledTokens{}
	assertRejected(t, config, "model", "rename it to ReadsTokens")
}
