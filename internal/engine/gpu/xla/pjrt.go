//go:build xla && cgo

package xla

import (
	"fmt"
	"strings"
	"unsafe"

	"github.com/gomlx/go-xla/pkg/pjrt"
)

type client struct {
	pjrt *pjrt.Client
	card card
}

func (c client) Name() string {
	return strings.Join(strings.Fields(c.card.name+", "+c.pjrt.PlatformVersion()), " ")
}

func (c client) MemoryBytes() int { return c.card.memoryBytes }

func (c client) Compile(text string) (Program, error) {
	p, err := c.pjrt.Compile().WithStableHLO([]byte(text)).Done()
	return program{p}, classify(err)
}

func (c client) Floats(values []float32, dims ...int) (Buffer, error) { return c.put(values, dims) }

func (c client) Ints(values []int32, dims ...int) (Buffer, error) { return c.put(values, dims) }

func (c client) put(values any, dims []int) (Buffer, error) {
	b, err := c.pjrt.BufferFromHost().FromFlatDataWithDimensions(values, dims).Done()
	return buffer{b}, classify(err)
}

type program struct{ pjrt *pjrt.LoadedExecutable }

func (p program) Run(args ...Buffer) ([]Buffer, error) {
	inputs, isDonated := make([]*pjrt.Buffer, len(args)), make([]bool, len(args))
	for i, arg := range args {
		arg, isDonated[i] = Unwrap(arg)
		inputs[i] = arg.(buffer).pjrt
	}
	outputs, err := p.pjrt.Execute(inputs...).SetDonate(isDonated).Done()
	results := make([]Buffer, len(outputs))
	for i, output := range outputs {
		results[i] = buffer{output}
	}
	return results, classify(err)
}

func (p program) Free() { _ = p.pjrt.Destroy() } // a failure shows in the next call

type buffer struct{ pjrt *pjrt.Buffer }

func (b buffer) Read(dst []float32) error {
	return classify(b.pjrt.ToHost(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(dst))), 4*len(dst))))
}

func (b buffer) Free() { _ = b.pjrt.Destroy() }

// classify wraps an out-of-memory error in [ErrMemory]. go-xla gives PJRT's code only as text, and the autotuner gives its name.
func classify(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	if strings.Contains(text, fmt.Sprintf("(code=%d)", pjrt.PJRT_Error_Code_RESOURCE_EXHAUSTED)) || strings.Contains(text, "RESOURCE_EXHAUSTED") {
		return fmt.Errorf("%w (%w)", ErrMemory, err)
	}
	return err
}
