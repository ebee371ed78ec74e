// Package fleet models the clients' devices: how fast each computes and transfers, and when it is available.
package fleet

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sort"

	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/option"
)

// Config holds the keys of the clock section that describe devices.
type Config struct {
	Speed        *Distribution `default:"100" doc:"Examples that a client trains on in a second: a number, {min, max} or {median, sigma}."`
	Bandwidth    *Distribution `doc:"Bytes that a client sends or receives in a second, in the same forms; by default, transfers take no time."`
	Availability *Distribution `doc:"Probability that a client is available in a period, in the same forms; by default, always."`
	Period       float64       `range:"[0.001,1e9]" doc:"Seconds between two draws of availability; by default 60."`
	Trace        string        `path:"" doc:"A CSV file with the column client, and any of time, speed, bandwidth and availability. It overrides those keys."`
}

// Validate checks that the options are compatible.
func (c Config) Validate() error {
	if c.Period > 0 && c.Availability == nil && c.Trace == "" {
		return option.Errorf("period", "has no effect without availability; set that, or remove it")
	}
	for i, d := range c.distributions() {
		if d == nil {
			continue
		}
		given := []float64{d.All}
		if l := d.Law; l != nil && l.Median > 0 {
			given = []float64{l.Median}
		} else if l != nil {
			given = []float64{*l.Min, l.Max}
		}
		for _, x := range given {
			if err := attributes[i].check(x); err != nil {
				return option.Under(attributes[i].name, err)
			}
		}
	}
	return nil
}

func (c Config) distributions() [len(attributes)]*Distribution {
	return [...]*Distribution{c.Speed, c.Bandwidth, c.Availability}
}

// A Distribution gives all clients one value, or each its own from a [DistributionSpec].
type Distribution struct {
	All float64
	Law *DistributionSpec
}

// Forms implements [option.Union].
func (d *Distribution) Forms() []any { return []any{&d.All, &d.Law} }

// A DistributionSpec is uniform between Min and Max, or log-normal around Median.
type DistributionSpec struct {
	Min    *float64 `range:"[0,inf)" doc:"Minimum of a uniform distribution."`
	Max    float64  `range:"(0,inf)" doc:"Maximum of a uniform distribution."`
	Median float64  `range:"(0,inf)" doc:"Median of a log-normal distribution."`
	Sigma  float64  `range:"(0,10]" doc:"Standard deviation of its logarithm."`
}

// Validate checks that the options are compatible.
func (l DistributionSpec) Validate() error {
	uniform := l.Min != nil && l.Max > 0 && *l.Min <= l.Max && l.Median == 0 && l.Sigma == 0
	logNormal := l.Median > 0 && l.Sigma > 0 && l.Min == nil && l.Max == 0
	if !uniform && !logNormal {
		return option.Errorf("", "give either min and max, in that order of size, or median and sigma")
	}
	return nil
}

// An attribute is one of a device's three properties.
type attribute struct {
	name               string
	minValue, maxValue float64
	defaultValue       float64
}

const (
	speed = iota
	bandwidth
	availability
)

var attributes = [...]attribute{{"speed", 1e-6, 1e15, 100}, {"bandwidth", 1e-6, 1e15, math.Inf(1)}, {"availability", 0, 1, 1}}

func (t attribute) check(x float64) error {
	if x >= t.minValue && x <= t.maxValue {
		return nil
	}
	return option.Errorf("", "found %v, expected a number from %v to %v", x, t.minValue, t.maxValue)
}

// A Fleet gives each client a device. Values are drawn when they are asked for, so only a trace takes memory.
// Its methods may be called from several goroutines.
type Fleet struct {
	distributions [len(attributes)]*Distribution
	period        float64
	key           rng.Key
	getID         func(client int) string // nil if draws are keyed by index
	trace
}

// New returns the fleet of a configuration. If it has a trace, readTrace reads it, and find returns the index of
// the client with a given id.
func New(c Config, seed uint64, find func(id string) (int, error), readTrace TraceReader) (*Fleet, error) {
	if err := option.Complete(&c); err != nil {
		return nil, err
	}
	f := &Fleet{distributions: c.distributions(), period: cmp.Or(c.Period, 60), key: rng.FromSeed(seed).Derive("fleet")}
	if c.Trace != "" {
		if err := f.read(c.Trace, find, readTrace); err != nil {
			return nil, option.Under("trace", err)
		}
	}
	return f, nil
}

// KeyByID makes each client's draws depend on its id, not on its index, and so not on which other clients exist.
func (f *Fleet) KeyByID(getID func(client int) string) { f.getID = getID }

func (f *Fleet) openStream(purpose string, client int, coordinates ...int) *rand.Rand {
	if f.getID != nil {
		return f.key.DeriveClient(f.getID(client)).Stream(purpose, coordinates...)
	}
	return f.key.Stream(purpose, append([]int{client}, coordinates...)...)
}

// A Device describes a client's hardware at one time.
type Device struct {
	Speed     float64 // examples a second
	Bandwidth float64 // bytes a second, or +Inf
}

// At returns a client's device at a time in seconds.
func (f *Fleet) At(client int, now float64) Device {
	return Device{f.value(speed, client, now), f.value(bandwidth, client, now)}
}

// Online reports whether a client is available at a time.
func (f *Fleet) Online(client int, now float64) bool {
	probability := f.value(availability, client, now)
	return probability == 1 || f.openStream("online", client, int(f.periodOf(now))).Float64() < probability
}

// Lasts reports whether a client keeps coming online indefinitely.
func (f *Fleet) Lasts(client int) bool { return f.value(availability, client, math.Inf(1)) > 0 }

// Intermittent reports whether any client may be unavailable.
func (f *Fleet) Intermittent() bool {
	d := f.distributions[availability]
	return f.hasAbsences || d != nil && d.All != 1
}

// Changing reports whether any device is not the same at all times.
func (f *Fleet) Changing() bool { return f.isTimeVarying || f.Intermittent() }

// NextChange returns a time after now, before which no client comes online.
func (f *Fleet) NextChange(now float64) float64 {
	next := (f.periodOf(now) + 1) * f.period
	if i := sort.Search(len(f.times), func(i int) bool { return f.times[i] > now }); i < len(f.times) {
		if byChance := f.hasProbabilities || f.distributions[availability] != nil; !byChance || f.times[i] < next {
			next = f.times[i]
		}
	}
	return max(next, math.Nextafter(now, math.Inf(1)))
}

// periodOf is exact at the times that NextChange returns, however they were rounded.
func (f *Fleet) periodOf(now float64) float64 {
	n := math.Round(now / f.period)
	if n*f.period > now {
		n--
	}
	return n
}

// Fingerprint returns a hash of the trace's rows. It is nil without a trace, or for a nil Fleet.
func (f *Fleet) Fingerprint() []byte {
	if f == nil {
		return nil
	}
	return f.hash
}

func (f *Fleet) value(attributeIndex, client int, now float64) float64 {
	if x, ok := f.lookup(attributeIndex, client, now); ok {
		return x
	}
	t, d := attributes[attributeIndex], f.distributions[attributeIndex]
	switch {
	case d == nil:
		return t.defaultValue
	case d.Law == nil:
		return d.All
	}
	l, r := d.Law, f.openStream(t.name, client)
	if l.Median > 0 {
		return min(max(l.Median*math.Exp(l.Sigma*r.NormFloat64()), t.minValue), t.maxValue)
	}
	return *l.Min + (l.Max-*l.Min)*r.Float64()
}
