// Package residency defers arithmetic on tensors whose values are on a device.
//
// A tensor always has storage in host memory, whose address identifies it. While a [Table] tracks the tensor, that storage
// is stale, and the table has an expression for its values instead.
package residency

import "sync"

// A Table tracks the tensors of one client task that the host has not read. A nil Table tracks none.
//
// Each arithmetic method reports whether it has deferred the operation. If not, the operands' storage is current, and the
// caller computes on the host.
//
// For the tensors that it does not track, a table delegates to the [Server]. The server's own table tracks none.
type Table struct {
	server    *Server
	immutable map[*float32]int

	mu      sync.Mutex // reading weights is safe from several goroutines, and may fetch them
	entries map[*float32]entry
}

type entry struct {
	Expression
	storage []float32
}

// New returns an empty table. The map has the length of each storage that is immutable while the table is in use, such as
// the global model's. Expressions may refer to those. server may be nil.
func New(immutable map[*float32]int, server *Server) *Table {
	return &Table{server: server, immutable: immutable, entries: map[*float32]entry{}}
}

// Join returns the table that covers the tensors of both a and b. Weights of different client tasks are never combined.
func Join(a, b *Table) *Table {
	if b == nil || a.IsClient() {
		return a
	}
	return b
}

// IsClient reports whether l is the table of a client task.
func (l *Table) IsClient() bool { return l != nil && l.entries != nil }

// FindAdopter returns the server that tracks new copies of l's weights, if any.
func (l *Table) FindAdopter() *Server {
	if l != nil && !l.IsClient() && l.server.AdoptsCopies {
		return l.server
	}
	return nil
}

// HoldsMost reports whether l is a client's table that tracks most of the tensors' values, and no tensor is empty.
func (l *Table) HoldsMost(tensors [][]float32) bool {
	return l.IsClient() && isMajority(tensors, func(t []float32) bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		_, isTracked := l.entries[address(t)]
		return isTracked
	})
}

// isMajority reports whether the selected tensors have more values than the others, and no tensor is empty.
func isMajority(tensors [][]float32, isSelected func(t []float32) bool) bool {
	balance := 0
	for _, t := range tensors {
		switch {
		case len(t) == 0:
			return false
		case isSelected(t):
			balance += len(t)
		default:
			balance -= len(t)
		}
	}
	return balance > 0
}

// address identifies a tensor. An empty one has none, since it may share the address of the next.
func address(t []float32) *float32 {
	if len(t) == 0 {
		return nil
	}
	return &t[0]
}

// Track records that the values of t are those of a source.
func (l *Table) Track(t []float32, from Source) {
	switch {
	case l == nil || len(t) == 0:
	case !l.IsClient():
		l.server.Track(t, from.Buffer)
	default:
		l.mu.Lock()
		defer l.mu.Unlock()
		l.entries[address(t)] = entry{Expression{From: from}, t}
	}
}

// Lookup returns t's expression, if the table tracks t. Otherwise it returns the server's buffer or t's storage as a source.
func (l *Table) Lookup(t []float32) (v Expression, tracked bool) {
	if !l.IsClient() {
		return l.server.Lookup(t)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e, tracked := l.entries[address(t)]; tracked {
		return e.Expression, true
	}
	return Expression{From: l.server.findSource(t)}, false
}

// Fetch makes t's storage current, and stops tracking t, since the host can now write to it.
func (l *Table) Fetch(t []float32) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fetch(t)
		l.server.fetch(t)
	}
}

// PrepareRead is [Table.Fetch] for a caller that neither modifies nor keeps t. The server continues to track t.
func (l *Table) PrepareRead(t []float32) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fetch(t)
		l.server.PrepareRead(t)
	}
}

func (l *Table) fetch(t []float32) {
	if v, tracked := l.entries[address(t)]; tracked {
		v.evaluate(t)
		delete(l.entries, address(t))
	}
}

// Forget stops tracking t, whose values are dead.
func (l *Table) Forget(t []float32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.entries, address(t))
}

// Reset forgets every tensor.
func (l *Table) Reset() {
	if l != nil {
		clear(l.entries)
	}
}

// VisitBuffers calls visit for each buffer that an expression refers to.
func (l *Table) VisitBuffers(visit func(BatchedBuffer)) {
	for _, e := range l.entries {
		e.visitBuffers(visit)
	}
}

// Evict fetches the tensors whose expressions refer to any of the buffers.
func (l *Table) Evict(buffers map[BatchedBuffer]bool) {
	for _, e := range l.entries {
		e.visitBuffers(func(s BatchedBuffer) {
			if buffers[s] {
				l.Fetch(e.storage)
			}
		})
	}
}

// Set is t = x.
func (l *Table) Set(t, x []float32) bool {
	return l != nil && l.update(t, x, false, func(_, x Expression) (Expression, bool) { return x, true })
}

// Fill sets all of t to x.
func (l *Table) Fill(t []float32, x float32) bool {
	return l != nil && l.update(t, nil, false, func(_, _ Expression) (Expression, bool) { return Expression{}, x == 0 })
}

// AddScaled is t += k·x.
func (l *Table) AddScaled(t []float32, k float32, x []float32) bool {
	return l != nil && l.update(t, x, true, func(t, x Expression) (Expression, bool) { return t.then(k, &x), true })
}

// Lerp is t += k·(x − t).
func (l *Table) Lerp(t []float32, k float32, x []float32) bool {
	return l != nil && l.update(t, x, true, func(t, x Expression) (Expression, bool) { return t.then(k, new(x.then(-1, &t))), true })
}

// Scale is t *= k.
func (l *Table) Scale(t []float32, k float32) bool {
	return l != nil && l.update(t, nil, true, func(t, _ Expression) (Expression, bool) { return t.then(k, nil), true })
}

// An operation returns the expression of its result, or false if it cannot be deferred.
type operation func(t, x Expression) (Expression, bool)

// update gives t the expression that next builds from those of t and x, if both have one. x is nil for a unary operation.
func (l *Table) update(t, x []float32, reads bool, next operation) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	old, tracked := l.entries[address(t)]
	operand, known := l.entries[address(x)]
	if tracked && !known && l.immutable[address(x)] == len(x) {
		operand.From, known = l.server.findSource(x), true
	}
	if tracked && known {
		if v, ok := next(old.Expression, operand.Expression); ok && v.countOps() <= maxOps {
			l.entries[address(t)] = entry{v, t}
			return true
		}
	}
	if l.fetch(x); reads {
		l.fetch(t)
	}
	delete(l.entries, address(t))
	return l.server.update(t, x, reads, next)
}
