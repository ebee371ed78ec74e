// Package xlatest runs StableHLO without a GPU or cgo, on JAX's CPU client in a child process.
package xlatest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"github.com/starling/starling/internal/engine/gpu/xla"
)

// Python is the environment variable that names a Python with JAX.
const Python = "STARLING_JAX"

// openGPU uses [xla.Devices] as it is before any test replaces it.
var openGPU = func(devices *xla.Pool) func() (xla.Client, error) {
	return sync.OnceValues(func() (xla.Client, error) {
		client, _, err := devices.Acquire()
		return client, err
	})
}(xla.Devices)

// Client returns the client that all of a program's tests share: the GPU if STARLING_DEVICE is cuda, and else JAX's CPU
// client. It skips the test if [Python] is not set either.
func Client(t testing.TB) xla.Client {
	t.Helper()
	open := openGPU
	if os.Getenv("STARLING_DEVICE") != "cuda" {
		if os.Getenv(Python) == "" {
			t.Skipf("set %s to a Python that has JAX, or STARLING_DEVICE=cuda", Python)
		}
		open = start
	}
	c, err := open()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Install substitutes [Client] for the GPU, or skips the test as [Client] does. It must not be called while
// simulations are being opened.
func Install(t testing.TB) {
	t.Helper()
	Replace(t, Client(t))
}

// Replace substitutes the clients for the GPUs until the test ends. With none, acquiring a GPU fails with [ErrNoGPU].
func Replace(t testing.TB, clients ...xla.Client) {
	devices := xla.Devices
	t.Cleanup(func() { xla.Devices = devices })
	xla.Devices = &xla.Pool{Driver: driver(clients)}
}

// ErrNoGPU is the error of a driver without devices.
var ErrNoGPU = errors.New("there is no GPU")

type driver []xla.Client

func (d driver) CountDevices() (int, error) {
	if len(d) == 0 {
		return 0, ErrNoGPU
	}
	return len(d), nil
}

func (d driver) OpenDevice(index int) (xla.Client, error) { return d[index], nil }

// start runs tools/xla_server.py, which describes the protocol. It ends with this process, when its input closes.
var start = sync.OnceValues(func() (xla.Client, error) {
	_, here, _, _ := runtime.Caller(0)
	cmd := exec.Command(os.Getenv(Python), filepath.Join(here, "../../../../../../tools/xla_server.py"))
	cmd.Stderr = os.Stderr
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut, cmd.Start()); err != nil {
		return nil, err
	}
	return &child{in: in, out: bufio.NewReader(out)}, nil
})

type child struct {
	mu  sync.Mutex
	in  io.Writer
	out *bufio.Reader
}

type request struct {
	Op    string `json:"op"`
	IDs   []int  `json:"ids,omitempty"`
	Dims  []int  `json:"dims,omitempty"`
	Bytes int    `json:"bytes"`

	Donated []int `json:"donated,omitempty"` // of the IDs
}

// call sends a request and its payload, and returns the ids and the payload of the reply.
func (c *child) call(r request, payload []byte) (ids []int, answer []byte, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.Bytes = len(payload)
	if err := json.NewEncoder(c.in).Encode(r); err != nil {
		return nil, nil, err
	}
	if _, err := c.in.Write(payload); err != nil {
		return nil, nil, err
	}
	var reply struct {
		IDs   []int
		Bytes int
		Error string
	}
	line, err := c.out.ReadBytes('\n')
	if err != nil {
		return nil, nil, fmt.Errorf("JAX has stopped: %w", err)
	}
	if err := json.Unmarshal(line, &reply); err != nil {
		return nil, nil, err
	}
	if reply.Error != "" {
		return nil, nil, errors.New(reply.Error)
	}
	answer = make([]byte, reply.Bytes)
	_, err = io.ReadFull(c.out, answer)
	return reply.IDs, answer, err
}

func (*child) MemoryBytes() int { return 20 << 30 }

func (c *child) Load(serialized []byte) (xla.Program, error) {
	return c.create(request{Op: "load"}, serialized)
}

func (*child) Name() string { return "JAX on the CPU" }

func (c *child) Compile(text string) (xla.Program, error) {
	return c.create(request{Op: "compile"}, []byte(text))
}

func (c *child) Floats(values []float32, dims ...int) (xla.Buffer, error) {
	return c.create(request{Op: "float32", Dims: dims}, bytesOf(values))
}

func (c *child) Ints(values []int32, dims ...int) (xla.Buffer, error) {
	return c.create(request{Op: "int32", Dims: dims}, bytesOf(values))
}

func (c *child) create(r request, payload []byte) (object, error) {
	ids, _, err := c.call(r, payload)
	if err != nil {
		return object{}, err
	}
	return object{c, ids[0]}, nil
}

// An object is a program or a buffer in the child.
type object struct {
	child *child
	id    int
}

func (o object) Run(args ...xla.Buffer) ([]xla.Buffer, error) {
	r := request{Op: "run", IDs: []int{o.id}}
	for _, arg := range args {
		buffer, isDonated := xla.Unwrap(arg)
		if r.IDs = append(r.IDs, buffer.(object).id); isDonated {
			r.Donated = append(r.Donated, buffer.(object).id)
		}
	}
	ids, _, err := o.child.call(r, nil)
	results := make([]xla.Buffer, len(ids))
	for i, id := range ids {
		results[i] = object{o.child, id}
	}
	return results, err
}

func (o object) Read(dst []float32) error {
	_, answer, err := o.child.call(request{Op: "read", IDs: []int{o.id}}, nil)
	if err == nil && len(answer) != 4*len(dst) {
		return fmt.Errorf("the array has %d bytes, not %d", len(answer), 4*len(dst))
	}
	copy(bytesOf(dst), answer)
	return err
}

func (o object) Serialize() ([]byte, error) {
	_, serialized, err := o.child.call(request{Op: "serialize", IDs: []int{o.id}}, nil)
	return serialized, err
}

// Free panics if the object has been freed before, to detect a double free.
func (o object) Free() {
	if _, _, err := o.child.call(request{Op: "free", IDs: []int{o.id}}, nil); err != nil {
		panic(err)
	}
}

func bytesOf[T float32 | int32](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}
