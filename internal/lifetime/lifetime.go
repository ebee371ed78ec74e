// Package lifetime tracks a client's scratch weights during one task. Their arithmetic is in place and their memory is
// reused, so some misuses would otherwise give wrong numbers and no error.
package lifetime

import (
	"errors"
	"slices"
)

// The misuses that a [Scope] detects.
var (
	ErrExpired = errors.New("weights are used after the client task that owned their memory has ended; " +
		"keep them in the client's state, or keep a Clone")
	ErrConsumed = errors.New("weights that were turned into an update in place are used again or kept in the client's state; " +
		"take a Client.Copy before the update, or use the update's Value")
	ErrSubtracted = errors.New("the global model was already subtracted in place from these weights, so they hold a difference; " +
		"use Minus or Distance, which change nothing, in place of Sub")
)

// A Status says what a tensor's storage holds.
type Status uint8

// The statuses of a tensor.
const (
	Plain      Status = iota
	Difference        // the global model was subtracted in place
	Consumed          // it belongs to an update
)

// A Model is the global model of a task.
type Model interface {
	// HasValues reports whether its tensor with the given name has these values.
	HasValues(name string, values []float32) bool
}

// A Scope belongs to one task. The zero Scope is open.
type Scope struct {
	Shared Model // nil unless subtractions are tracked

	marks []mark
	ended bool
}

type mark struct {
	address *float32
	status  Status
}

// End ends the task. If next is not nil, it takes over the scope's buffer.
func (s *Scope) End(next *Scope) {
	if next != nil {
		next.marks = s.marks[:0]
	}
	s.Shared, s.marks, s.ended = nil, nil, true
}

// CheckOpen panics if the task has ended.
func (s *Scope) CheckOpen() {
	if s.ended {
		panic(ErrExpired)
	}
}

// HasMarks reports whether any tensor may have a status other than Plain. A nil Scope has none.
func (s *Scope) HasMarks() bool { return s != nil && len(s.marks) > 0 }

// ClearMarks makes every tensor Plain, and stops tracking subtractions.
func (s *Scope) ClearMarks() { s.Shared, s.marks = nil, s.marks[:0] }

// GetStatus returns the status of a tensor's storage.
func (s *Scope) GetStatus(storage []float32) Status {
	if i := s.findMark(storage); i >= 0 {
		return s.marks[i].status
	}
	return Plain
}

// SetStatus changes the status of a tensor's storage.
func (s *Scope) SetStatus(storage []float32, status Status) {
	if i := s.findMark(storage); i >= 0 {
		s.marks[i].status = status
	} else if status != Plain && len(storage) > 0 {
		s.marks = append(s.marks, mark{&storage[0], status})
	}
}

func (s *Scope) findMark(storage []float32) int {
	if !s.HasMarks() || len(storage) == 0 {
		return -1
	}
	return slices.IndexFunc(s.marks, func(m mark) bool { return m.address == &storage[0] })
}
