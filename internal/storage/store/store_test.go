package store

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

type fataler interface {
	Helper()
	Fatalf(string, ...any)
}

func requireNoError(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func openStore(t testing.TB, budget int64) *Store {
	s := New(budget, t.TempDir())
	t.Cleanup(func() { requireNoError(t, s.Close()) })
	return s
}

func assertValues(t fataler, s *Store, expected map[int][]byte) {
	t.Helper()
	if len(s.values) != len(expected) {
		t.Fatalf("the store has %d values, expected %d", len(s.values), len(expected))
	}
	for key, value := range expected {
		if actual, ok, err := s.Get(key, nil); !ok || !bytes.Equal(actual, value) {
			t.Fatalf("Get(%d) = %v, %v, %v; expected %v", key, actual, ok, err, value)
		}
	}
}

func TestStoreActsLikeAMap(t *testing.T) {
	tempDir := t.TempDir
	rapid.Check(t, func(t *rapid.T) {
		base := tempDir()
		s := New(rapid.Int64Range(0, 200).Draw(t, "budget"), base)
		defer s.Close()
		now, committed := map[int][]byte{}, map[int][]byte{}
		saved := map[string]map[int][]byte{}
		dirs := rapid.SampledFrom([]string{"a", "a", "b"})
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				for key, value := range rapid.MapOf(rapid.IntRange(-1, 9), rapid.SliceOf(rapid.Byte())).Draw(t, "values") {
					now[key] = bytes.Clone(value)
					requireNoError(t, s.Put(key, value))
				}
			},
			"commit":   func(*rapid.T) { s.Commit(); committed = maps.Clone(now) },
			"rollback": func(*rapid.T) { s.Rollback(); now = maps.Clone(committed) },
			"checkpoint": func(t *rapid.T) {
				dir := dirs.Draw(t, "dir")
				requireNoError(t, s.Checkpoint(filepath.Join(base, dir), []byte(dir)))
				committed, saved[dir] = maps.Clone(now), maps.Clone(now)
			},
			"restore": func(t *rapid.T) {
				dir := dirs.Draw(t, "dir")
				header, err := s.Restore(filepath.Join(base, dir))
				if expected, ok := saved[dir]; ok != (err == nil) || ok && string(header) != dir {
					t.Fatalf("Restore(%s) = %q, %v", dir, header, err)
				} else if ok {
					now, committed = maps.Clone(expected), maps.Clone(expected)
				}
			},
			"": func(t *rapid.T) { assertValues(t, s, now) },
		})
	})
}

func TestConcurrentUse(t *testing.T) {
	s := openStore(t, 4000)
	var wg sync.WaitGroup
	for worker := range 8 {
		wg.Go(func() {
			for i := range 200 {
				err := s.Put(i%10, bytes.Repeat([]byte{byte(worker)}, 500))
				actual, ok, _ := s.Get(i%10, nil)
				if err != nil || !ok || bytes.Count(actual, actual[:1]) != 500 {
					t.Errorf("Put: %v; Get: %v", err, actual)
				}
				if i%20 == 0 {
					s.Commit()
				}
			}
		})
	}
	wg.Wait()
}

func TestSpaceIsReused(t *testing.T) {
	const keys, size, budget = 100, 1024, 10 * 1024
	s := openStore(t, budget)
	for round := range 20 {
		for key := range keys {
			requireNoError(t, s.Put(key, make([]byte, size-round)))
		}
		s.Commit()
	}
	if s.allocator.budget < 0 || s.allocator.end != 2*keys*size-budget {
		t.Errorf("%d bytes of budget left and %d spilled; expected space for two rounds in all", s.allocator.budget, s.allocator.end)
	}
	requireNoError(t, s.Close())
	if files := listFiles(s.allocator.dir); len(files) > 0 {
		t.Errorf("Close left %v", files)
	}
}

func TestFailedSpillKeepsTheOldValue(t *testing.T) {
	file := filepath.Join(t.TempDir(), "not a directory")
	requireNoError(t, os.WriteFile(file, nil, 0o666))
	s := New(3, file)
	requireNoError(t, s.Put(1, []byte("old")))
	if err := s.Put(1, []byte("new")); err == nil || !strings.Contains(err.Error(), file) {
		t.Errorf("Put = %v, expected an error that names %s", err, file)
	}
	assertValues(t, s, map[int][]byte{1: []byte("old")})
}

func BenchmarkPutGetSpilled(b *testing.B) {
	s, data := openStore(b, 0), make([]byte, 2_300_000)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		requireNoError(b, s.Put(0, data))
		s.Commit()
		_, _, err := s.Get(0, data)
		requireNoError(b, err)
	}
}
