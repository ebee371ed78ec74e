package option

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// constraints are what the tags of a field require of each scalar in it.
type constraints struct {
	bounds *interval
	oneof  []string
	path   bool

	mayBeName bool // a value that [IsPath] rejects is a name, and is not resolved
}

func (r constraints) check(v reflect.Value) error {
	var x float64
	switch {
	case v.CanInt():
		x = float64(v.Int())
	case v.CanUint():
		x = float64(v.Uint())
	case v.CanFloat():
		x = v.Float()
	case v.Kind() == reflect.String && len(r.oneof) > 0 && !slices.Contains(r.oneof, v.String()):
		return fmt.Errorf("unknown value %q; %s", truncate(v.String()), suggest(v.String(), r.oneof))
	default:
		return nil
	}
	switch {
	case r.bounds != nil && !r.bounds.contains(x):
		return fmt.Errorf("found %v, expected a number %s", v, r.bounds)
	case r.bounds == nil && (math.IsNaN(x) || math.IsInf(x, 0)):
		return fmt.Errorf("found %v, expected a finite number", v)
	case len(r.oneof) > 0 && !slices.Contains(r.oneof, fmt.Sprint(v)):
		return fmt.Errorf("found %v, expected one of: %s", v, strings.Join(r.oneof, ", "))
	}
	return nil
}

type interval struct {
	low, high         float64
	openLow, openHigh bool
}

func parseInterval(s string) (*interval, error) {
	low, high, _ := strings.Cut(strings.ReplaceAll(s, " ", ""), ",")
	a, errLow := strconv.ParseFloat(strings.TrimLeft(low, "[("), 64)
	b, errHigh := strconv.ParseFloat(strings.TrimRight(high, "])"), 64)
	if errLow != nil || errHigh != nil || a > b {
		return nil, fmt.Errorf("range %q is not an interval such as [0,1) or (0,inf)", s)
	}
	return &interval{a, b, strings.HasPrefix(low, "("), strings.HasSuffix(high, ")")}, nil
}

func (i *interval) contains(x float64) bool {
	return (x > i.low || x == i.low && !i.openLow) && (x < i.high || x == i.high && !i.openHigh)
}

// String describes the interval, as in "≥ 0 and < 1".
func (i *interval) String() string {
	var limits []string
	add := func(bound float64, open bool, strict, loose string) {
		if math.IsInf(bound, 0) {
			return
		}
		if !open {
			strict = loose
		}
		limits = append(limits, strict+" "+formatFloat(bound, 64))
	}
	add(i.low, i.openLow, ">", "≥")
	add(i.high, i.openHigh, "<", "≤")
	if len(limits) == 0 {
		return "that is finite"
	}
	return strings.Join(limits, " and ")
}

// formatFloat returns the shortest string that parses as x, without an exponent for an integer.
func formatFloat(x float64, bits int) string {
	if x == math.Trunc(x) && math.Abs(x) < 1e15 {
		return strconv.FormatFloat(x, 'f', -1, bits)
	}
	return strconv.FormatFloat(x, 'g', -1, bits)
}
