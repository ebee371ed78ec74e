// Package resident keeps the weights of clients' state on a GPU between rounds, as a write-back cache of package store.
package resident

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/internal/storage/store"
	"github.com/starling/starling/nn"
)

// A Store is a [store.Store] whose values may be on a device. Those are encoded only for a Get or a checkpoint.
type Store struct {
	*store.Store

	mu        sync.Mutex
	committed map[int]*snapshot // they override the encoded values
	pending   map[int]*snapshot // since the last commit; nil where an encoded value overrides a committed snapshot
}

// NewStore returns an empty cache of encoded.
func NewStore(encoded *store.Store) *Store {
	return &Store{Store: encoded, committed: map[int]*snapshot{}, pending: map[int]*snapshot{}}
}

func (s *Store) find(key int) *snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if latest, ok := s.pending[key]; ok {
		return latest
	}
	return s.committed[key]
}

func (s *Store) replace(key int, latest *snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[key].release()
	if delete(s.pending, key); latest != nil || s.committed[key] != nil {
		s.pending[key] = latest
	}
}

// Save stores a serializable value. Its device-resident tensors stay there if the device can retain them.
func (s *Store) Save(key int, value reflect.Value, device engine.Retainer) error {
	latest := takeSnapshot(value, device)
	if latest == nil {
		return s.Put(key, codec.Append(nil, value))
	}
	s.replace(key, latest)
	return nil
}

// Load copies a value to into, and reports whether there is one. allocate returns weights that a residency table tracks.
func (s *Store) Load(key int, into reflect.Value, allocate func(like nn.Weights) nn.Weights) (bool, error) {
	latest := s.find(key)
	if latest == nil {
		encoded, found, err := s.Store.Get(key, nil)
		if err != nil || !found {
			return false, err
		}
		value := reflect.New(into.Type()).Elem()
		if err := codec.Decode(encoded, value, nil); err != nil {
			return false, err
		}
		latest = &snapshot{value: value}
	}
	into.Set(latest.restore(allocate))
	return true, nil
}

// Get is [store.Store.Get].
func (s *Store) Get(key int, buf []byte) ([]byte, bool, error) {
	if latest := s.find(key); latest != nil {
		return latest.encode(buf[:0]), true, nil
	}
	return s.Store.Get(key, buf)
}

// Put is [store.Store.Put].
func (s *Store) Put(key int, data []byte) error {
	if err := s.Store.Put(key, data); err != nil {
		return err
	}
	s.replace(key, nil)
	return nil
}

// Commit is [store.Store.Commit].
func (s *Store) Commit() {
	s.Store.Commit()
	for key, latest := range s.pending {
		s.committed[key].release()
		if s.committed[key] = latest; latest == nil {
			delete(s.committed, key)
		}
	}
	clear(s.pending)
}

// Rollback is [store.Store.Rollback].
func (s *Store) Rollback() {
	s.Store.Rollback()
	releaseAll(s.pending)
}

// Checkpoint is [store.Store.Checkpoint]. The values also stay on the device.
func (s *Store) Checkpoint(dir string, header []byte) error {
	s.Commit()
	var buf []byte
	for _, key := range slices.Sorted(maps.Keys(s.committed)) {
		latest := s.committed[key]
		if latest.isWrittenBack {
			continue
		}
		if err := executor.RecoverAsError(func() { buf = latest.encode(buf[:0]) }); err != nil {
			return err
		}
		if err := s.Store.Put(key, buf); err != nil {
			return err
		}
		s.Store.Commit()
		latest.isWrittenBack = true
	}
	return s.Store.Checkpoint(dir, header)
}

// Restore is [store.Store.Restore].
func (s *Store) Restore(dir string) (header []byte, err error) {
	if header, err = s.Store.Restore(dir); err == nil {
		releaseAll(s.pending)
		releaseAll(s.committed)
	}
	return header, err
}

func releaseAll(snapshots map[int]*snapshot) {
	for _, s := range snapshots {
		s.release()
	}
	clear(snapshots)
}
