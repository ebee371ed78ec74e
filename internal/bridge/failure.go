package bridge

import (
	"context"
	"errors"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/traced"
	"github.com/starling/starling/option"
)

// A failure is an error as it is sent in a packet.
type failure struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`

	Exception int    `json:"exception,omitzero"`  // identifies an exception that Python keeps, to raise it again
	Operation string `json:"operation,omitempty"` // that the native engine lacks
	Directory string `json:"directory,omitempty"` // of a run that can be resumed
	Round     int    `json:"round"`               // of that run's checkpoint
}

const kindCanceled = "canceled"

func (f *failure) Error() string { return f.Message }

// Is makes a KeyboardInterrupt in a callback stop a run as a cancellation does.
func (f *failure) Is(target error) bool { return f.Kind == kindCanceled && target == context.Canceled }

// newFailure returns err with the kind that selects the class of Python's exception.
func newFailure(err error) *failure {
	f := &failure{Kind: "runtime", Message: err.Error()}
	if located, ok := errors.AsType[*option.Error](err); ok && located.Where != "" && located.Error() == f.Message {
		f.Message = (&option.Error{Key: located.Key, Msg: located.Msg}).Error() // Python's arguments have no lines
	}
	if stop, ok := errors.AsType[*starling.StopError](err); ok {
		f.Directory, f.Round = stop.Dir, stop.Round
	}
	cause, isFailure := errors.AsType[*failure](err)
	unsupported, isUnsupported := errors.AsType[*traced.UnsupportedError](err)
	switch {
	case isFailure:
		f.Kind, f.Exception = cause.Kind, cause.Exception
	case isUnsupported:
		f.Kind, f.Operation, f.Message = "untraceable", unsupported.Operation, unsupported.Reason
	case errors.Is(err, context.Canceled):
		f.Kind = kindCanceled
	case errors.Is(err, fl.ErrDiverged):
		f.Kind = "diverged"
	case errors.As(err, new(*starling.InputError)):
		f.Kind = "input"
	}
	return f
}

// wrapInput marks an error as the caller's. It returns nil for nil.
func wrapInput(err error) error {
	if err == nil {
		return nil
	}
	return &starling.InputError{Err: err}
}

// must returns value, or panics with err. A request and an algorithm's method both fail by panicking.
func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}
