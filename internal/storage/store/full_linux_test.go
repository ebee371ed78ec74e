package store

import (
	"errors"
	"maps"
	"syscall"
	"testing"
)

// A limit on file size simulates a full disk: writes fail partway.
func TestFullDiskKeepsThePreviousCheckpoint(t *testing.T) {
	const limit = 1 << 20
	big := make([]byte, 2*limit)
	for name, tc := range map[string]struct{ value, header []byte }{"values": {big, nil}, "head": {nil, big}} {
		t.Run(name, func(t *testing.T) {
			dir, s := writeTwoSegments(t), openStore(t, 4*limit)
			before := readFiles(t, dir)
			requireNoError(t, s.Put(0, tc.value))

			var usual syscall.Rlimit
			requireNoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
			requireNoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: usual.Max}))
			err := s.Checkpoint(dir, tc.header)
			requireNoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))

			after := readFiles(t, dir)
			delete(after, "clients-000003") // complete, but named by no manifest
			if !errors.Is(err, syscall.EFBIG) || !maps.Equal(before, after) {
				t.Fatalf("error = %v; files = %v", err, listFiles(dir))
			}
			requireNoError(t, s.Checkpoint(dir, tc.header))
			_, err = s.Restore(dir)
			requireNoError(t, err)
			assertValues(t, s, map[int][]byte{0: tc.value})
		})
	}
}
