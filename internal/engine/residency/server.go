package residency

import (
	"runtime"
	"sync"
	"unsafe"
	"weak"
)

// A Server tracks the server's tensors, which may stay on the device between rounds. It is safe for concurrent use, and a
// nil Server tracks none.
//
// It tracks a tensor from its allocation until [Table.Fetch] exposes the storage to the caller, who may keep the slice.
// Until then it sees every access, so the values can move between the host and the device any number of times.
type Server struct {
	// AdoptsCopies makes the Server track what Zeros and Clone derive from its weights. Set it only while no task runs.
	AdoptsCopies bool

	table     Table
	published map[*float32]Source // constant during a client batch

	mu            sync.Mutex
	entries       map[*float32]serverEntry
	retainedBytes int // the table's size after the last collection
}

// A serverEntry has an expression over device buffers, or current storage, or both.
type serverEntry struct {
	entry
	isCurrent bool
}

func (e serverEntry) isOnDevice() bool { return e.From.Buffer != nil }

// NewServer returns a Server without tensors.
func NewServer() *Server {
	s := &Server{entries: map[*float32]serverEntry{}}
	s.table.server = s
	return s
}

// Table returns the table of the server's weights, which delegates to s.
func (s *Server) Table() *Table {
	if s == nil {
		return nil
	}
	return &s.table
}

// Adopt starts to track t, whose storage is current. No other slice or weights may refer to that storage.
func (s *Server) Adopt(t []float32) {
	if s != nil && len(t) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.entries[address(t)] = serverEntry{entry{storage: t}, true}
	}
}

// Track records that the values of t are in a device buffer.
func (s *Server) Track(t []float32, buffer BatchedBuffer) { s.track(t, buffer, false) }

// TrackCopy records that a device buffer holds a copy of t's storage.
func (s *Server) TrackCopy(t []float32, buffer BatchedBuffer) { s.track(t, buffer, true) }

func (s *Server) track(t []float32, buffer BatchedBuffer, isCurrent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries[address(t)] = serverEntry{entry{Expression{From: Source{Buffer: buffer}}, t}, isCurrent}
}

// AddBuffer defers the addition of a device buffer to t, which is on the device.
func (s *Server) AddBuffer(t []float32, buffer BatchedBuffer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries[address(t)] = serverEntry{entry: entry{s.entries[address(t)].then(1, &Expression{From: Source{Buffer: buffer}}), t}}
}

// Lookup returns t's expression, or its storage as a source if t is not on the device.
func (s *Server) Lookup(t []float32) (v Expression, isTracked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, isTracked := s.entries[address(t)]
	if !e.isOnDevice() {
		e.From.Host = t
	}
	return e.Expression, isTracked
}

// HoldsMost reports whether most of the tensors' values are on the device, and no tensor is empty.
func (s *Server) HoldsMost(tensors [][]float32) bool {
	return s != nil && isMajority(tensors, func(t []float32) bool {
		v, _ := s.Lookup(t)
		return v.From.Buffer != nil
	})
}

// PrepareRead makes t's storage current.
func (s *Server) PrepareRead(t []float32) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.prepareRead(t)
	}
}

func (s *Server) prepareRead(t []float32) {
	if e, isTracked := s.entries[address(t)]; isTracked && !e.isCurrent {
		e.evaluate(e.storage)
		if e.isCurrent = true; len(e.Then) > 0 { // the device might round differently
			e.Expression = Expression{}
		}
		s.entries[address(t)] = e
	}
}

// PrepareWrite makes t's storage current, and discards the device's copy.
func (s *Server) PrepareWrite(t []float32) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.prepareRead(t)
		s.discardDeviceCopy(t)
	}
}

func (s *Server) discardDeviceCopy(t []float32) {
	if e, isTracked := s.entries[address(t)]; isTracked {
		s.entries[address(t)] = serverEntry{entry{storage: e.storage}, true}
	}
}

func (s *Server) fetch(t []float32) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.prepareRead(t)
		delete(s.entries, address(t))
	}
}

// update is [Table.update]. It defers only an operation whose inputs are all on the device.
func (s *Server) update(t, x []float32, reads bool, next operation) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, isTracked := s.entries[address(t)]
	operand := s.entries[address(x)]
	if isTracked && (!reads || old.isOnDevice()) && (x == nil || operand.isOnDevice()) {
		if v, ok := next(old.Expression, operand.Expression); ok && v.From.Buffer != nil && v.countOps() <= maxOps {
			s.entries[address(t)] = serverEntry{entry: entry{v, t}}
			return true
		}
	}
	if s.prepareRead(x); reads {
		s.prepareRead(t)
	}
	s.discardDeviceCopy(t)
	return false
}

// Publish lets the clients' tables refer to the device buffers of the tensors, which have no deferred operations, until
// the next call. So all clients of a batch see the same sources, even if one of them fetches a tensor.
func (s *Server) Publish(tensors [][]float32) {
	s.published = map[*float32]Source{}
	for _, t := range tensors {
		if v, _ := s.Lookup(t); v.From.Buffer != nil {
			s.published[address(t)] = v.From
		}
	}
}

// findSource returns the source from which a client reads a tensor that its own table does not track.
func (s *Server) findSource(t []float32) Source {
	if s != nil {
		if source, ok := s.published[address(t)]; ok {
			return source
		}
	}
	s.PrepareRead(t)
	return Source{Host: t}
}

// VisitBuffers calls visit for each buffer that an expression refers to.
func (s *Server) VisitBuffers(visit func(BatchedBuffer)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		e.visitBuffers(visit)
	}
}

// Evict moves all tensors to the host.
func (s *Server) Evict() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		s.prepareRead(e.storage)
		s.discardDeviceCopy(e.storage)
	}
}

// minEntryBytes is the least size that a tensor counts as, which bounds the number of unreachable entries too.
const minEntryBytes = 512 << 10

func (s *Server) countBytes() (byteCount int) {
	for _, e := range s.entries {
		byteCount += max(4*len(e.storage), minEntryBytes)
	}
	return byteCount
}

// NeedsCollection reports whether the table has doubled since the last collection, and grown by slackBytes besides.
func (s *Server) NeedsCollection(slackBytes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.countBytes() > 2*s.retainedBytes+slackBytes
}

// Collect forgets the tensors whose storage is unreachable. An algorithm may keep an aggregate anywhere, so only the
// garbage collector can tell which those are.
func (s *Server) Collect() {
	type weakEntry struct {
		serverEntry
		first  weak.Pointer[float32]
		length int
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := make([]weakEntry, 0, len(s.entries))
	for first, e := range s.entries {
		length := len(e.storage)
		e.storage = nil
		entries = append(entries, weakEntry{e, weak.Make(first), length})
	}
	clear(s.entries)
	runtime.GC()
	for _, e := range entries {
		if first := e.first.Value(); first != nil {
			e.storage = unsafe.Slice(first, e.length)
			s.entries[first] = e.serverEntry
		}
	}
	s.retainedBytes = s.countBytes()
}
