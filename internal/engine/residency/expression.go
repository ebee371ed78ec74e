package residency

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// A BatchedBuffer holds one tensor of each client of a group, on a device.
type BatchedBuffer interface {
	// Row downloads a client's values, which the caller must not modify.
	Row(i int) []float32
}

// A Source is an immutable vector: host memory, a row of a batched buffer, or else zeros.
type Source struct {
	Host   []float32
	Buffer BatchedBuffer
	Row    int
}

// Zero reports whether s is all zeros.
func (s Source) Zero() bool { return s.Host == nil && s.Buffer == nil }

// HostValues returns the values on the host, or nil for zeros.
func (s Source) HostValues() []float32 {
	if s.Buffer != nil {
		return s.Buffer.Row(s.Row)
	}
	return s.Host
}

// An Expression is a source and the operations that are deferred on it.
type Expression struct {
	From Source
	Then []Op
}

// An Op adds K times Add. If Add is nil, it multiplies by K instead.
type Op struct {
	K   float32
	Add *Expression
}

// maxOps bounds the size of the programs that evaluate expressions.
const maxOps = 8

func (v Expression) then(k float32, add *Expression) Expression {
	return Expression{v.From, append(slices.Clip(v.Then), Op{k, add})}
}

func (v Expression) countOps() int {
	count := len(v.Then)
	for _, op := range v.Then {
		if op.Add != nil {
			count += op.Add.countOps()
		}
	}
	return count
}

func (v Expression) visitBuffers(visit func(BatchedBuffer)) {
	visit(v.From.Buffer)
	for _, op := range v.Then {
		if op.Add != nil {
			op.Add.visitBuffers(visit)
		}
	}
}

// evaluate computes the expression on the host.
func (v Expression) evaluate(dst []float32) {
	clear(dst[copy(dst, v.From.HostValues()):])
	for _, op := range v.Then {
		switch {
		case op.Add == nil:
			kernel.Scale(dst, op.K, dst)
		case len(op.Add.Then) == 0 && !op.Add.From.Zero():
			kernel.AddScaled(dst, op.K, op.Add.From.HostValues())
		default:
			term := make([]float32, len(dst))
			op.Add.evaluate(term)
			kernel.AddScaled(dst, op.K, term)
		}
	}
}
