//go:build !xla || !cgo

package xla

import "fmt"

// rebuildAdvice is a variable so that python/hatch_build.py can have the linker replace it.
var rebuildAdvice = "build one with CGO_ENABLED=1 go build -tags xla ./cmd/starling"

var errNoBackend = fmt.Errorf("this build has no GPU back end; %s, or else use device: cpu", rebuildAdvice)

type cudaDriver struct{}

func (cudaDriver) CountDevices() (int, error) { return 0, errNoBackend }

func (cudaDriver) OpenDevice(int) (Client, error) { return nil, errNoBackend }
