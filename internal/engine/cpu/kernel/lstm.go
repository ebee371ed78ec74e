package kernel

// An LSTMCell computes one time step of Rows sequences, or with Backward its gradient, in a single pass.
// A row of each view is a number of units of H columns. No view is a splat.
type LSTMCell struct {
	Product, Input View // two terms of the 4 gates' inputs; backward, of h's gradient
	Tape           View // i, f, g, o and c: written forward, and read backward
	Previous       View // the previous time step's c, which only the gradient reads
	Carry          View // c, or backward its gradient, which is updated in place
	Out, Passed    View // both receive h; backward, the gradients of the 4 gates' inputs

	Rows, H  int
	Backward bool
}

// Run computes the step, for at least one row and column.
func (c *LSTMCell) Run() {
	in, out := 4*c.H, c.H
	if c.Backward {
		in, out = out, in
		c.Previous.check(c.Rows, c.H)
	}
	c.Product.check(c.Rows, in)
	c.Input.check(c.Rows, in)
	c.Tape.check(c.Rows, 5*c.H)
	c.Carry.check(c.Rows, c.H)
	c.Out.check(c.Rows, out)
	c.Passed.check(c.Rows, out)
	c.run()
}

func (c *LSTMCell) portable() {
	for row := range c.Rows {
		product, input, tape := c.Product.Data[row*c.Product.Stride:], c.Input.Data[row*c.Input.Stride:], c.Tape.Data[row*c.Tape.Stride:]
		carry, out, h := c.Carry.Data[row*c.Carry.Stride:], c.Out.Data[row*c.Out.Stride:], c.H
		for j := range h {
			if !c.Backward {
				for gate, op := range [...]Op{Sigmoid, Sigmoid, Tanh, Sigmoid} {
					tape[gate*h+j] = op.apply(product[gate*h+j]+input[gate*h+j], 0, 0)
				}
			}
			i, f, g, o := tape[j], tape[h+j], tape[2*h+j], tape[3*h+j]
			if !c.Backward {
				carry[j] = f*carry[j] + i*g
				tape[4*h+j], out[j] = carry[j], o*Tanh.apply(carry[j], 0, 0)
				continue
			}
			dh, tanhC := product[j]+input[j], Tanh.apply(tape[4*h+j], 0, 0)
			dc := carry[j] + dh*o*(1-tanhC*tanhC)
			out[j], out[h+j] = dc*g*i*(1-i), dc*c.Previous.Data[row*c.Previous.Stride+j]*f*(1-f)
			out[2*h+j], out[3*h+j] = dc*i*(1-g*g), dh*tanhC*o*(1-o)
			carry[j] = dc * f
		}
		if c.Backward {
			h *= 4
		}
		copy(c.Passed.Data[row*c.Passed.Stride:], out[:h])
	}
}
