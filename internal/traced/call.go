package traced

import (
	"maps"
	"math"
	"slices"

	"github.com/starling/starling/graph"
)

// operators maps each supported operator to the function that traces it.
var operators = map[string]func(c call) graph.Value{}

// A call is a node that is being traced. Its methods return arguments, and reject one of the wrong type by panicking
// with a [*graph.Error].
//
// An argument is nil, a bool, a string, a float64, a [reference], a [batchNumber] or a list of those.
type call struct {
	*node
	*evaluation
}

// A batchNumber is factor·batchᵖᵒʷᵉʳ + offset.
type batchNumber struct{ factor, power, offset float64 }

// linkArguments gives the JSON objects among arguments their types, and returns the nodes that they refer to.
func linkArguments(arguments map[string]any) (operands []int) {
	var convert func(argument any) any
	convert = func(argument any) any {
		switch a := argument.(type) {
		case []any:
			for i := range a {
				a[i] = convert(a[i])
			}
		case map[string]any:
			getNumber := func(key string) float64 {
				number, _ := a[key].(float64)
				return number
			}
			if a["node"] == nil {
				return batchNumber{getNumber("factor"), getNumber("power"), getNumber("offset")}
			}
			operands = append(operands, int(max(min(getNumber("node"), maxNodes), -1)))
			return reference{operands[len(operands)-1]}
		}
		return argument
	}
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		arguments[name] = convert(arguments[name])
	}
	return operands
}

func (c call) failf(format string, args ...any) { graph.Failf(c.Operator, format, args...) }

func (c call) scalar(x float64) graph.Value { return c.graph.Scalar(x) }

func (c call) has(name string) bool { return c.Arguments[name] != nil }

func (c call) getFlag(name string) bool { return c.Arguments[name] == true }

func (c call) getText(name string) string {
	text, _ := c.Arguments[name].(string)
	return text
}

// getList returns a list argument, in which a single value is a list of one.
func (c call) getList(name string) []any {
	if list, ok := c.Arguments[name].([]any); ok || !c.has(name) {
		return list
	}
	return []any{c.Arguments[name]}
}

// getValue returns a tensor or a number.
func (c call) getValue(name string) graph.Value { return c.toValue(name, c.Arguments[name]) }

// getOptional returns the zero Value for an absent tensor.
func (c call) getOptional(name string) graph.Value {
	if !c.has(name) {
		return graph.Value{}
	}
	return c.getValue(name)
}

func (c call) getSelf() graph.Value { return c.getValue("self") }

func (c call) getValues(name string) (values []graph.Value) {
	for _, argument := range c.getList(name) {
		values = append(values, c.toValue(name, argument))
	}
	return values
}

func (c call) toValue(name string, argument any) graph.Value {
	switch a := argument.(type) {
	case reference:
		return c.values[a.Node]
	case batchNumber:
		return c.graph.BatchSize().Pow(a.power).Scale(a.factor).Shift(a.offset)
	}
	return c.scalar(c.toFloat(name, argument))
}

func (c call) getFloat(name string) float64 { return c.toFloat(name, c.Arguments[name]) }

func (c call) toFloat(name string, argument any) float64 {
	switch argument {
	case true:
		return 1
	case false:
		return 0
	}
	x, ok := argument.(float64)
	if !ok {
		c.failf("its argument %s must be a constant number", name)
	}
	if math.Abs(x) >= 1e300 { // JSON has no infinity
		return math.Inf(int(math.Copysign(1, x)))
	}
	return x
}

func (c call) getInt(name string) int { return c.toInt(name, c.Arguments[name]) }

func (c call) toInt(name string, argument any) int {
	x := c.toFloat(name, argument)
	if x != math.Trunc(x) || math.Abs(x) > maxElements {
		c.failf("its argument %s is %v; expected an integer up to %d", name, x, maxElements)
	}
	return int(x)
}

func (c call) getInts(name string) (ints []int) {
	for _, argument := range c.getList(name) {
		ints = append(ints, c.toInt(name, argument))
	}
	return ints
}

// getIndex returns an argument that indexes a list of the given length.
func (c call) getIndex(name string, length int) int {
	i := c.getInt(name)
	if i < 0 || i >= length {
		c.failf("its argument %s is %d; expected an index below %d", name, i, length)
	}
	return i
}

// getLength returns an integer, or -k for k times the batch size.
func (c call) getLength(name string) int {
	if n, ok := c.Arguments[name].(batchNumber); ok && n.power == 1 && n.offset == 0 && n.factor > 0 {
		return -c.toInt(name, n.factor)
	}
	return c.getInt(name)
}

// getDim returns a length of the result's shape.
func (c call) getDim(axis int) int {
	if axis < 0 || axis >= len(c.Shape) {
		c.failf("its shape %v has no axis %d", c.Shape, axis)
	}
	return c.Shape[axis]
}

// getProducer returns the node that computes an argument. For any other argument, its Operator is empty.
func (c call) getProducer(name string) call { return c.toProducer(c.Arguments[name]) }

func (c call) toProducer(argument any) call {
	if r, ok := argument.(reference); ok {
		return call{&c.function.Nodes[r.Node], c.evaluation}
	}
	return call{&node{}, c.evaluation}
}
