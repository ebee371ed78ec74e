package store

import (
	"fmt"
	"math/bits"
	"os"
	"slices"
	"sync"
)

// A slot is the storage of one value: in memory, or else at an offset of the spill file.
type slot struct {
	memory []byte
	offset int64
}

// An allocator allocates slots, from memory up to the budget and then from disk. Nothing is evicted:
// clients are sampled cyclically or at random, so a recently used one is no likelier than another to be next.
type allocator struct {
	dir string

	mu                   sync.Mutex
	budget               int64 // remaining bytes
	file                 *os.File
	end                  int64
	freeMemory, freeDisk freeList
}

// A freeList holds released slots by their capacity.
type freeList map[int][]slot

func (f *freeList) push(capacity int, s slot) {
	if *f == nil {
		*f = freeList{}
	}
	(*f)[capacity] = append((*f)[capacity], s)
}

func (f *freeList) pop(capacity int) (slot, bool) {
	slots := (*f)[capacity]
	if len(slots) == 0 {
		return slot{}, false
	}
	(*f)[capacity] = slots[:len(slots)-1]
	return slots[len(slots)-1], true
}

// roundCapacity rounds size up by at most an eighth, so that values of similar size can reuse each other's slots.
func roundCapacity(size int) int {
	step := 1 << max(0, bits.Len(uint(size))-4)
	return (size + step - 1) / step * step
}

func (s *allocator) allocate(capacity int) (slot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if free, ok := s.freeMemory.pop(capacity); ok {
		return free, nil
	}
	if int64(capacity) <= s.budget {
		s.budget -= int64(capacity)
		return slot{memory: make([]byte, capacity)}, nil
	}
	if free, ok := s.freeDisk.pop(capacity); ok {
		return free, nil
	}
	if s.file == nil {
		if err := s.open(); err != nil {
			return slot{}, err
		}
	}
	s.end += int64(capacity)
	return slot{offset: s.end - int64(capacity)}, nil
}

func (s *allocator) release(v *value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v.memory != nil {
		s.freeMemory.push(roundCapacity(v.size), v.slot)
	} else {
		s.freeDisk.push(roundCapacity(v.size), v.slot)
	}
}

func (s *allocator) write(data []byte) (*value, error) {
	const failed = "spill client state to disk: %w"
	location, err := s.allocate(roundCapacity(len(data)))
	if err != nil {
		return nil, fmt.Errorf(failed, err)
	}
	v := &value{slot: location, size: len(data)}
	if v.memory != nil {
		copy(v.memory, data)
	} else if _, err := s.file.WriteAt(data, v.offset); err != nil {
		s.release(v)
		return nil, fmt.Errorf(failed, err)
	}
	return v, nil
}

// read copies v into buf, which it grows if necessary.
func (s *allocator) read(v *value, buf []byte) ([]byte, error) {
	buf = slices.Grow(buf[:0], v.size)[:v.size]
	if v.memory != nil {
		copy(buf, v.memory)
	} else if _, err := s.file.ReadAt(buf, v.offset); err != nil {
		return nil, fmt.Errorf("read spilled client state: %w", err)
	}
	return buf, nil
}

func (s *allocator) open() (err error) {
	if s.dir != "" {
		if err := os.MkdirAll(s.dir, 0o777); err != nil {
			return err
		}
	}
	if s.file, err = os.CreateTemp(s.dir, "starling-spill-"); err != nil {
		return err
	}
	// An unlinked file is freed even if the process is killed. On Windows this fails, so close tries again.
	_ = os.Remove(s.file.Name())
	return nil
}

func (s *allocator) close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	_ = os.Remove(s.file.Name())
	s.file = nil
	return err
}
