// Package store keeps each client's state as opaque bytes, within a memory budget, and checkpoints it.
package store

import (
	"slices"
	"sync"
)

// A Store maps keys to byte strings. Its methods are safe for concurrent use.
//
// Every Put allocates a new slot, and slots are released only while no Get or Put runs.
// So both do their copying and disk I/O without blocking each other.
type Store struct {
	phase     sync.RWMutex // shared by Get and Put; held exclusively by every other method
	allocator allocator
	saved     manifest // the checkpoint last written or restored

	mu     sync.Mutex // guards values and undo while phase is shared
	values map[int]*value
	undo   []change
}

// A value's bytes never change.
type value struct {
	slot
	size    int
	segment int // the number of the checkpoint file that holds it, or 0
}

// A change records what a Put replaced: nil if the key was new.
type change struct {
	key int
	old *value
}

// New returns an empty store. Values beyond budgetBytes go to one temporary file, created on demand in spillDir,
// or in the system's temporary directory if that is "". The index takes about 100 more bytes per key.
func New(budgetBytes int64, spillDir string) *Store {
	return &Store{allocator: allocator{budget: budgetBytes, dir: spillDir}, values: map[int]*value{}}
}

// Get returns a copy of the value last put under key, in buf if it fits, and whether there is one.
func (s *Store) Get(key int, buf []byte) ([]byte, bool, error) {
	s.phase.RLock()
	defer s.phase.RUnlock()
	s.mu.Lock()
	v := s.values[key]
	s.mu.Unlock()
	if v == nil {
		return buf[:0], false, nil
	}
	buf, err := s.allocator.read(v, buf)
	return buf, err == nil, err
}

// Put stores a copy of data under key. The value that it replaces keeps its space until Commit.
func (s *Store) Put(key int, data []byte) error {
	s.phase.RLock()
	defer s.phase.RUnlock()
	v, err := s.allocator.write(data)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.undo = append(s.undo, change{key, s.values[key]})
	s.values[key] = v
	return nil
}

// Commit makes every Put so far final.
func (s *Store) Commit() {
	s.phase.Lock()
	defer s.phase.Unlock()
	s.commit()
}

func (s *Store) commit() {
	for _, c := range s.undo {
		if c.old != nil {
			s.allocator.release(c.old)
		}
	}
	s.undo = nil
}

// Rollback undoes every Put since the last Commit.
func (s *Store) Rollback() {
	s.phase.Lock()
	defer s.phase.Unlock()
	for _, c := range slices.Backward(s.undo) {
		s.allocator.release(s.values[c.key])
		if c.old == nil {
			delete(s.values, c.key)
		} else {
			s.values[c.key] = c.old
		}
	}
	s.undo = nil
}

// Close removes the spill file. The store must not be used afterwards.
func (s *Store) Close() error {
	s.phase.Lock()
	defer s.phase.Unlock()
	return s.allocator.close()
}
