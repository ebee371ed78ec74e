package store

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func readFiles(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	for _, name := range listFiles(dir) {
		data, err := os.ReadFile(filepath.Join(dir, name))
		requireNoError(t, err)
		files[name] = string(data)
	}
	return files
}

func TestCheckpointWritesOnlyChanges(t *testing.T) {
	dir, first := t.TempDir(), openStore(t, 0)
	for key := range 10 {
		requireNoError(t, first.Put(key, make([]byte, 84)))
	}
	requireNoError(t, first.Checkpoint(dir, nil))
	s := openStore(t, 0)
	_, err := s.Restore(dir)
	requireNoError(t, err)
	requireNoError(t, s.Put(3, make([]byte, 84)))
	requireNoError(t, s.Checkpoint(dir, nil))
	if files := readFiles(t, dir); len(files["clients-000001"]) != 1000 || len(files["clients-000002"]) != 100 {
		t.Errorf("segments are %+v, expected 1000 and 100 bytes", s.saved.Segments)
	}
}

func TestCheckpointStaysSmall(t *testing.T) {
	for name, keys := range map[string]func(round int) []int{
		"new keys":      func(r int) []int { return []int{r} },
		"mostly reused": func(r int) []int { return []int{r, -1, -2, -3, -4} },
	} {
		t.Run(name, func(t *testing.T) {
			dir, s, expected := t.TempDir(), openStore(t, 1<<20), map[int][]byte{}
			for round := range maxSegments + 10 {
				for _, key := range keys(round) {
					expected[key] = bytes.Repeat([]byte{byte(round)}, 84)
					requireNoError(t, s.Put(key, expected[key]))
				}
				requireNoError(t, s.Checkpoint(dir, nil))
			}
			files := readFiles(t, dir)
			delete(files, manifestName)
			if size := len(strings.Join(slices.Collect(maps.Values(files)), "")); len(files) > maxSegments || size > 2*100*len(expected) {
				t.Errorf("%d values of 100 bytes take %d files and %d bytes", len(expected), len(files), size)
			}
			_, err := s.Restore(dir)
			requireNoError(t, err)
			assertValues(t, s, expected)
		})
	}
}

// writeTwoSegments returns a directory with a checkpoint of two segments.
func writeTwoSegments(t *testing.T) string {
	dir, s := t.TempDir(), openStore(t, 100)
	for key := range 2 {
		requireNoError(t, s.Put(key, []byte("value")))
		requireNoError(t, s.Checkpoint(dir, []byte("head\n")))
	}
	return dir
}

func TestRestoreDetectsAnyDamage(t *testing.T) {
	dir, s := writeTwoSegments(t), openStore(t, 100)
	requireNoError(t, s.Put(7, []byte("mine")))
	for name, intact := range readFiles(t, dir) {
		path := filepath.Join(dir, name)
		assertRejected := func() {
			t.Helper()
			before := readFiles(t, dir)
			if _, err := s.Restore(dir); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) {
				t.Fatalf("with %s as %q: error = %v", name, before[name], err)
			}
			if !maps.Equal(before, readFiles(t, dir)) {
				t.Fatal("Restore changed the directory")
			}
			assertValues(t, s, map[int][]byte{7: []byte("mine")})
		}
		for i := range len(intact) {
			flipped := []byte(intact)
			flipped[i] ^= 1
			for _, bad := range [][]byte{flipped, flipped[:i]} {
				requireNoError(t, os.WriteFile(path, bad, 0o666))
				assertRejected()
			}
		}
		requireNoError(t, os.Remove(path))
		assertRejected()
		requireNoError(t, os.WriteFile(path, []byte(intact), 0o666))
	}
	if _, header, err := readManifest(dir); string(header) != "head\n" {
		t.Errorf("the header is %q, %v", header, err)
	}
}

func TestNoCheckpoint(t *testing.T) {
	interrupted := t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(interrupted, "clients-000001"), nil, 0o666))
	for _, dir := range []string{t.TempDir(), filepath.Join(interrupted, "absent"), interrupted} {
		if _, err := openStore(t, 0).Restore(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Restore(%s) = %v, expected fs.ErrNotExist", dir, err)
		}
	}
}

func TestNewerFormatIsNeitherReadNorReplaced(t *testing.T) {
	dir := t.TempDir()
	requireNoError(t, os.WriteFile(filepath.Join(dir, manifestName), []byte("starling checkpoint 2\n"), 0o666))
	_, _, err := readManifest(dir)
	for _, err := range []error{err, openStore(t, 0).Checkpoint(dir, nil)} {
		if err == nil || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("error = %v, expected one about format 2", err)
		}
	}
}

// roundValues is the state after a round of checkpointForever, in which round r rewrites key r%5.
func roundValues(round int) map[int][]byte {
	values := map[int][]byte{}
	for r := max(1, round-4); r <= round; r++ {
		values[r%5] = bytes.Repeat([]byte{byte(r)}, 100_000)
	}
	return values
}

func checkpointForever(t *testing.T, dir string) {
	s := New(0, "")
	header, _ := s.Restore(dir)
	round, _ := strconv.Atoi(string(header))
	for {
		round++
		requireNoError(t, s.Put(round%5, roundValues(round)[round%5]))
		requireNoError(t, s.Checkpoint(dir, []byte(strconv.Itoa(round))))
		fmt.Println(round)
	}
}

func TestKillLeavesAnIntactCheckpoint(t *testing.T) {
	const variable = "STORE_TEST_DIR"
	if dir := os.Getenv(variable); dir != "" {
		checkpointForever(t, dir)
	}
	dir, s := t.TempDir(), openStore(t, 0)
	for i := range 20 {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+dir)
		out, err := cmd.StdoutPipe()
		requireNoError(t, errors.Join(err, cmd.Start()))
		_, err = bufio.NewReader(out).ReadString('\n')
		time.Sleep(time.Duration(i) * 300 * time.Microsecond)
		requireNoError(t, errors.Join(err, cmd.Process.Kill()))
		_ = cmd.Wait() // it reports the kill
		header, err := s.Restore(dir)
		requireNoError(t, err)
		round, _ := strconv.Atoi(string(header))
		assertValues(t, s, roundValues(round))
	}
	requireNoError(t, s.Checkpoint(dir, nil))
	if files := listFiles(dir); len(files) != 1+len(s.saved.Segments) {
		t.Errorf("unreferenced segments remain: %v", files)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add([]byte("starling checkpoint 1\n{}\nhead...."), make([]byte, recordHeader))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, manifestFile, segmentFile []byte) {
		g := segment{Number: 1, Size: int64(len(segmentFile))}
		requireNoError(t, os.WriteFile(filepath.Join(dir, manifestName), manifestFile, 0o666))
		requireNoError(t, os.WriteFile(filepath.Join(dir, g.name()), segmentFile, 0o666))
		if _, header, err := readManifest(dir); err == nil && !bytes.Contains(manifestFile, header) {
			t.Errorf("header %q is not in the file", header)
		}
		read := 0
		_ = g.read(dir, func(_ int, data []byte) error { read += recordHeader + len(data); return nil })
		if read > len(segmentFile) {
			t.Errorf("read %d bytes of records from a file of %d", read, len(segmentFile))
		}
	})
}
