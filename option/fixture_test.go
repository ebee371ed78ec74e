package option_test

import (
	"net/netip"

	"github.com/starling/starling/option"
)

// config uses every kind of option once.
type config struct {
	common
	Method   method   `default:"avg"`
	Rewards  []method `doc:"Paid in order."`
	Sampling struct {
		Scheme  scheme `yaml:"scheme,inline" default:"uniform"`
		Clients int    `range:"[1,inf)"`
		Dropout rate   `range:"[0,1)"`
	}
	Privacy *struct {
		Clip  float64 `required:"" range:"(0,inf)"`
		Delta float32 `default:"1e-5"`
	}
	Shuffle  *bool      `default:"true"`
	ServerLR float64    `default:"1" range:"(0,inf)"`
	Betas    [2]float64 `default:"[0.9, 0.999]" range:"(0,1)"`
	Hidden   []int      `default:"[200, 200]" range:"[1,inf)"`
	Loss     string     `default:"mse" oneof:"mse hinge"`
	Init     string     `path:""`
	Weights  map[int]float64
	Host     *netip.Addr
	Custom   any
	Hook     func()
	Cache    []int `yaml:"-"`
}

type common struct {
	Seed   uint64 `default:"1"`
	Rounds int    `default:"50" range:"[1,inf)" doc:"How long."`
}

type method any

type avg struct {
	Weighting string `default:"examples" oneof:"examples uniform"`
}

type prox struct {
	avg
	Mu float64 `default:"0.01" range:"[0,inf)"`
}

type plain struct{ avg }

type decay struct {
	Rate      float64 `default:"0"`
	decoupled bool
}

type branch struct {
	Detector scheme `yaml:"detector,inline" default:"uniform"`
	Inner    method
}

type scheme any

type uniform struct{}

type fixed struct {
	Cohorts [][]string `required:""`
}

func (f fixed) Validate() error {
	if len(f.Cohorts) == 0 {
		return option.Errorf("cohorts", "is empty")
	}
	return nil
}

type rate struct {
	All      float64
	ByClient map[string]float64
}

func (r *rate) Forms() []any { return []any{&r.All, &r.ByClient} }

var (
	methods = option.NewRegistry[method]("method")
	schemes = option.NewRegistry[scheme]("scheme")
)

func init() {
	methods.Register("avg", avg{})
	methods.Register("prox", prox{})
	methods.Register("adam", decay{}, "Without decay.")
	methods.Register("adamw", decay{Rate: 0.01, decoupled: true})
	methods.Register("branch", &branch{})
	methods.Register("plain", plain{avg{"uniform"}})
	schemes.Register("uniform", uniform{})
	schemes.Register("fixed", fixed{})
}

func load(src string, sets ...string) (c config, err error) {
	doc, err := option.Parse("dir/x.yaml", []byte(src))
	if err != nil {
		return c, err
	}
	for _, s := range sets {
		if err := doc.Set(s); err != nil {
			return c, err
		}
	}
	err = doc.Decode(&c)
	return c, err
}

func newDefaultConfig() config {
	c := config{
		common: common{1, 50}, Method: avg{"examples"}, Shuffle: new(true), ServerLR: 1,
		Betas: [2]float64{0.9, 0.999}, Hidden: []int{200, 200}, Loss: "mse",
	}
	c.Sampling.Scheme = uniform{}
	return c
}
