package graph

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
)

// An Error describes an invalid operation in a trace. Operations panic with it.
type Error struct {
	Op     string
	Msg    string
	Caller string // file and line, if the caller is outside this module
}

func (e *Error) Error() string {
	if e.Caller == "" {
		return e.Op + ": " + e.Msg
	}
	return e.Caller + ": " + e.Op + ": " + e.Msg
}

// Failf panics with an [*Error]. Layers and losses call it to reject their arguments.
func Failf(op, format string, args ...any) {
	panic(&Error{Op: op, Msg: fmt.Sprintf(format, args...), Caller: findCaller()})
}

// findCaller returns the file and line that called the operation, or "" if the simulator did.
func findCaller() string {
	const module = "github.com/starling/starling/"
	var pcs [32]uintptr
	for frames, more := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])]), true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		pkg, _, _ := strings.Cut(strings.TrimPrefix(f.Function, module), ".")
		switch pkg {
		case "graph", "nn", "optim":
		case "fl", "onnx":
			return ""
		default:
			return fmt.Sprintf("%s:%d", filepath.Base(f.File), f.Line)
		}
	}
	return ""
}
