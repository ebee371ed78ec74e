package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// String lists the instructions. Memory is named as by [Ref.String], and a loop's registers are r0, r1 and so on.
func (p *Plan) String() string {
	var b strings.Builder
	for _, in := range p.Instrs {
		fmt.Fprintln(&b, in)
	}
	return b.String()
}

// String gives the space's initial and the buffer's number or the offset: a64, c0, s1, b2.
func (r Ref) String() string {
	switch {
	case r.Len == 0:
		return "_"
	case r.Space >= Buffers:
		return fmt.Sprint("b", r.Space-Buffers)
	}
	return fmt.Sprintf("%c%d", "acs"[r.Space], r.Offset)
}

func (c *Call) String() string {
	s := fmt.Sprintf("%v%v", c.Op, c.In[:c.Op.Arity()])
	if c.Bias.Len > 0 {
		s = fmt.Sprint(s, " + ", c.Bias)
	}
	if c.ReLU {
		s = "ReLU[" + s + "]"
	}
	if c.Accumulator.Len > 0 {
		s = fmt.Sprint(c.Accumulator, " + ", c.Alpha, "·", s)
	}
	if c.Epilogue != nil {
		s = fmt.Sprint(s, ", then ", c.Epilogue)
	}
	outputs := []string{c.Out.String()}
	for _, result := range c.Results {
		if result.Len > 0 {
			outputs = append(outputs, result.String())
		}
	}
	return strings.Join(outputs, ", ") + " = " + s
}

func (l *Loop) String() string {
	var names, lines []string
	for _, a := range l.Arrays {
		names = append(names, a.String())
	}
	for i := range l.Registers {
		names = append(names, fmt.Sprint("r", i))
	}
	for _, c := range l.Code {
		in := []string{names[c.In[0]], names[c.In[1]], names[c.In[2]]}[:c.Op.Arity()]
		switch {
		case c.IsReduction && c.Op == kernel.Mul:
			c.Op, in = kernel.Add, []string{in[0] + "·" + in[1], "..."}
		case c.IsReduction:
			in = []string{in[0], "..."}
		}
		lines = append(lines, fmt.Sprintf("%s = %v%v", names[c.Out], nameOf(c.Op), in))
	}
	return fmt.Sprintf("for %v: %s", l.Axes, strings.Join(lines, "; "))
}

func nameOf(fn kernel.Op) string {
	if name, ok := map[kernel.Op]string{kernel.Copy: "Copy", kernel.MulAdd: "MulAdd", kernel.Lerp: "Lerp"}[fn]; ok {
		return name
	}
	return ir.Op(slices.Index(functions[:], fn)).String()
}
