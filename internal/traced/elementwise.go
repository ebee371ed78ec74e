package traced

import (
	"maps"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
	"github.com/starling/starling/nn"
)

func init() {
	unary := map[string]func(graph.Value) graph.Value{
		"detach": graph.Value.Detach, "silu": nn.SiLU, "trunc": operator.Truncate,
		"rsqrt":       func(x graph.Value) graph.Value { return operator.Pow(x, -0.5) },
		"hardsigmoid": func(x graph.Value) graph.Value { return operator.HardSigmoid(x, 1.0/6, 0.5) },
	}
	for name, shared := range map[string]string{
		"abs": "Abs", "neg": "Neg", "sign": "Sign", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos",
		"relu": "Relu", "tanh": "Tanh", "erf": "Erf", "sigmoid": "Sigmoid", "mish": "Mish", "hardswish": "HardSwish",
		"floor": "Floor", "ceil": "Ceil", "reciprocal": "Reciprocal", "isnan": "IsNaN", "logical_not": "Not",
	} {
		unary[name] = operator.Unary[shared]
	}
	for name, f := range unary {
		operators[name] = func(c call) graph.Value { return f(c.getSelf()) }
	}
	not := operator.Not
	for name, f := range map[string]func(a, b graph.Value) graph.Value{
		"eq": graph.Value.Equal, "gt": graph.Value.Greater,
		"ne":          func(a, b graph.Value) graph.Value { return not(a.Equal(b)) },
		"lt":          func(a, b graph.Value) graph.Value { return b.Greater(a) },
		"ge":          func(a, b graph.Value) graph.Value { return a.Greater(b).Add(a.Equal(b)) },
		"le":          func(a, b graph.Value) graph.Value { return b.Greater(a).Add(a.Equal(b)) },
		"logical_and": func(a, b graph.Value) graph.Value { return not(not(a).Max(not(b))) },
		"logical_or":  func(a, b graph.Value) graph.Value { return not(not(a).Mul(not(b))) },
		"logical_xor": func(a, b graph.Value) graph.Value { return not(not(a).Equal(not(b))) },
		"maximum":     func(a, b graph.Value) graph.Value { return shareGradientInTie(a, b, a.Max(b)) },
		"minimum":     func(a, b graph.Value) graph.Value { return shareGradientInTie(a, b, a.Min(b)) },
	} {
		operators[name] = func(c call) graph.Value { return f(c.getSelf(), c.getValue("other")) }
	}
	maps.Copy(operators, map[string]func(call) graph.Value{
		"add": call.add, "mul": call.multiply, "div": call.divide, "pow": call.power, "clamp": call.clamp,
		"cast": call.cast, "gelu": call.gelu, "softplus": call.softplus, "round": call.round, "dropout": call.dropout,
		"sub": func(c call) graph.Value { return c.getSelf().Sub(c.getScaledOther()) },
		"where": func(c call) graph.Value {
			return graph.Where(c.getValue("condition"), c.getSelf(), c.getValue("other"))
		},
		"leaky_relu": func(c call) graph.Value { return nn.LeakyReLU(c.getSelf(), c.getFloat("negative_slope")) },
		"hardtanh": func(c call) graph.Value {
			return nn.HardTanh(c.getSelf(), c.getFloat("min_val"), c.getFloat("max_val"))
		},
		"elu": func(c call) graph.Value {
			x := c.getSelf()
			return operator.ELU(graph.Where(x, x, x.Scale(c.getFloat("input_scale"))), c.getFloat("alpha")).Scale(c.getFloat("scale"))
		},
		"straight_through": func(c call) graph.Value { // the value of src, with the gradient of self
			return c.getSelf().Sub(c.getSelf().Detach()).Add(c.getValue("src").Detach())
		},
	})
}

// shareGradientInTie returns extremum, with half of its gradient going to each operand where they are equal.
func shareGradientInTie(a, b, extremum graph.Value) graph.Value {
	return graph.Where(a.Equal(b), a.Scale(0.5).Add(b.Scale(0.5)), extremum)
}

func (c call) getScaledOther() graph.Value {
	if c.Arguments["alpha"] == 1.0 {
		return c.getValue("other")
	}
	return c.getValue("other").Mul(c.getValue("alpha"))
}

func (c call) add() graph.Value {
	if c.Type == "bool" {
		return c.getSelf().Max(c.getValue("other"))
	}
	return c.getSelf().Add(c.getScaledOther())
}

func (c call) multiply() graph.Value {
	if y, ok := c.fuseRMSNorm(); ok {
		return y
	}
	if y, ok := c.fuseGELU(); ok {
		return y
	}
	return c.getSelf().Mul(c.getValue("other"))
}

func (c call) divide() graph.Value {
	quotient := c.getSelf().Div(c.getValue("other"))
	switch c.getText("rounding_mode") {
	case "floor":
		return quotient.Floor()
	case "trunc":
		return operator.Truncate(quotient)
	}
	return quotient
}

func (c call) power() graph.Value {
	if exponent, ok := c.Arguments["exponent"].(float64); ok {
		return operator.Pow(c.getSelf(), exponent)
	}
	y := operator.PowByValue(c.getSelf(), c.getValue("exponent"))
	if c.Type == "int" {
		return operator.Unary["Round"](y)
	}
	return y
}

func (c call) clamp() graph.Value {
	x := c.getSelf()
	if c.has("min") {
		x = x.Max(c.getValue("min"))
	}
	if c.has("max") {
		x = x.Min(c.getValue("max"))
	}
	return x
}

func (c call) cast() graph.Value {
	switch from := c.getProducer("self").Type; {
	case c.Type == "bool" && from != "bool":
		return operator.Not(operator.Not(c.getSelf()))
	case c.Type == "int" && from == "float":
		return operator.Truncate(c.getSelf().Detach())
	}
	return c.getSelf()
}

func (c call) gelu() graph.Value {
	if c.getText("approximate") == "tanh" {
		return c.getSelf().GELUTanh()
	}
	return c.getSelf().GELU()
}

func (c call) softplus() graph.Value {
	beta := c.getFloat("beta")
	scaled := c.getSelf().Scale(beta)
	return graph.Where(scaled.Shift(-c.getFloat("threshold")), c.getSelf(), scaled.Softplus().Scale(1/beta))
}

func (c call) round() graph.Value {
	if c.has("decimals") {
		c.failf("its argument decimals is not supported")
	}
	return operator.Unary["Round"](c.getSelf())
}

func (c call) dropout() graph.Value { return c.getValue("input").Dropout(c.getRate("p")) }

func (c call) getRate(name string) float64 {
	rate := c.getFloat(name)
	if rate < 0 || rate >= 1 {
		c.failf("its dropout rate is %v; expected at least 0 and less than 1", rate)
	}
	return rate
}
