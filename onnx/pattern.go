package onnx

import (
	"cmp"
	"math"
)

// A pattern matches the expression that computes a value.
type pattern func(*value) bool

// matchOp matches the result of an operator whose inputs match in order.
func (c *compiler) matchOp(op string, inputs ...pattern) pattern {
	return func(v *value) bool {
		if v.node == nil || v.node.Op != op || len(v.node.Inputs) != len(inputs) {
			return false
		}
		for i, matches := range inputs {
			if in := c.values[v.node.Inputs[i]]; in == nil || !matches(in) {
				return false
			}
		}
		return true
	}
}

// capture matches a value that all of also match, and stores it in v. If v is already set, it matches only that value.
func capture(v **value, also ...pattern) pattern {
	return func(found *value) bool {
		*v = cmp.Or(*v, found)
		ok := *v == found
		for _, matches := range also {
			ok = ok && matches(found)
		}
		return ok
	}
}

// matchScalar matches a constant scalar that equals expected in float32, up to rounding.
func matchScalar(expected float64) pattern {
	return func(v *value) bool { return v.isScalar() && math.Abs(v.data[0]-expected) <= 1e-6*math.Abs(expected) }
}

func (v *value) isScalar() bool { return len(v.data) == 1 }

// A matcher builds patterns with alternatives. An alternative that fails restores the captured values.
type matcher struct {
	*compiler
	x, y *value
}

func (m *matcher) matchAny(alternatives ...pattern) pattern {
	return func(v *value) bool {
		saved := *m
		for _, matches := range alternatives {
			if matches(v) {
				return true
			}
			*m = saved
		}
		return false
	}
}

// matchCommutative matches a binary operator with its operands in either order.
func (m *matcher) matchCommutative(op string, a, b pattern) pattern {
	return m.matchAny(m.matchOp(op, a, b), m.matchOp(op, b, a))
}

// matchProduct matches a·b·c in any order and association.
func (m *matcher) matchProduct(a, b, c pattern) pattern {
	multiply := func(a, b pattern) pattern { return m.matchCommutative("Mul", a, b) }
	return m.matchAny(multiply(multiply(a, b), c), multiply(multiply(a, c), b), multiply(multiply(b, c), a))
}
