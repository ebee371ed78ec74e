package store

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
)

// maxSegments bounds the files of a checkpoint.
const maxSegments = 64

// Checkpoint commits, then saves header and every value in dir. Until it has succeeded, the previous
// checkpoint stays intact; one that cannot be read is never replaced.
//
// If dir holds the checkpoint that this store last wrote or restored, only changed values are written,
// along with the live values of mostly stale segments. The files take at most twice the size of the values.
func (s *Store) Checkpoint(dir string, header []byte) error {
	s.phase.Lock()
	defer s.phase.Unlock()
	s.commit()
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	last, _, err := readManifest(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	next := manifest{Number: last.Number + 1}
	if slices.Equal(last.Segments, s.saved.Segments) {
		next.Segments = s.selectSegmentsToKeep(dir)
	}
	keys := s.listUnsavedKeys(next.Segments)
	if len(keys) > 0 {
		g, err := s.writeSegment(dir, next.Number, keys)
		if err != nil {
			return err
		}
		next.Segments = append(next.Segments, g)
	}
	if err := next.write(dir, header); err != nil {
		return err
	}
	for _, key := range keys {
		s.values[key].segment = next.Number
	}
	s.saved = next
	next.removeUnusedSegments(dir)
	return nil
}

// selectSegmentsToKeep returns the saved segments that are present and at least half live; if there are too many, the largest.
func (s *Store) selectSegmentsToKeep(dir string) []segment {
	live := map[int]int64{}
	for _, v := range s.values {
		live[v.segment] += recordHeader + int64(v.size)
	}
	kept := slices.DeleteFunc(slices.Clone(s.saved.Segments), func(g segment) bool {
		return 2*live[g.Number] < g.Size || g.check(dir) != nil
	})
	if len(kept) >= maxSegments {
		slices.SortStableFunc(kept, func(a, b segment) int { return cmp.Compare(b.Size, a.Size) })
		kept = kept[:maxSegments/2]
		slices.SortFunc(kept, func(a, b segment) int { return a.Number - b.Number })
	}
	return kept
}

// listUnsavedKeys returns, in order, the keys whose values are in none of the segments.
func (s *Store) listUnsavedKeys(segments []segment) []int {
	inside := map[int]bool{}
	for _, g := range segments {
		inside[g.Number] = true
	}
	var keys []int
	for key, v := range s.values {
		if !inside[v.segment] {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Restore verifies the checkpoint in dir, replaces the store's values with it, and returns its header.
// It never changes dir, and after an error the store is unchanged.
// The error is [fs.ErrNotExist] only if dir holds no checkpoint at all.
func (s *Store) Restore(dir string) (header []byte, err error) {
	s.phase.Lock()
	defer s.phase.Unlock()
	m, header, err := readManifest(dir)
	if err != nil {
		return nil, err
	}
	values := map[int]*value{}
	defer func() { // the new values after an error, and otherwise the old ones
		for _, v := range values {
			s.allocator.release(v)
		}
	}()
	for _, g := range slices.Backward(m.Segments) {
		err := g.read(dir, func(key int, data []byte) error {
			if values[key] != nil {
				return nil // a later segment has replaced it
			}
			v, err := s.allocator.write(data)
			if err == nil {
				v.segment, values[key] = g.Number, v
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	s.commit()
	s.saved, s.values, values = m, values, s.values
	return header, nil
}
