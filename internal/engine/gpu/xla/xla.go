// Package xla compiles StableHLO text and runs it on a device.
//
// Only a build with the tag xla has a device of its own, which it reaches through a PJRT plugin and cgo. Package xlatest
// has one for tests.
package xla

import "errors"

// A Client is one device. It, its programs and its buffers are safe for concurrent use.
type Client interface {
	// Name identifies the device, the platform and its version.
	Name() string
	// MemoryBytes returns the device's total memory.
	MemoryBytes() int
	// Compile compiles a module, whose function main takes and returns arrays.
	Compile(text string) (Program, error)
	// Load returns the program that [Program.Serialize] has encoded on an equal device, without compiling it.
	Load(serialized []byte) (Program, error)
	// Floats and Ints copy a row-major array to the device. With no dims it is a scalar.
	Floats(values []float32, dims ...int) (Buffer, error)
	Ints(values []int32, dims ...int) (Buffer, error)
}

// A Program is a compiled module.
type Program interface {
	// Run waits for the results. It modifies only the arguments that are [Donated].
	Run(args ...Buffer) ([]Buffer, error)
	Serialize() ([]byte, error)
	Free()
}

// Donated marks an argument whose memory a result may reuse. After the execution, the buffer can only be freed.
type Donated struct{ Buffer }

// Unwrap returns the buffer of an argument, and whether it is [Donated].
func Unwrap(arg Buffer) (buffer Buffer, isDonated bool) {
	if donated, ok := arg.(Donated); ok {
		return donated.Buffer, true
	}
	return arg, false
}

// A Buffer is an array on a device.
type Buffer interface {
	// Read copies an array of float32 to dst, which has its size.
	Read(dst []float32) error
	Free()
}

// ErrMemory is wrapped by the error of a call for which the device has too little memory.
var ErrMemory = errors.New("the GPU is out of memory")
