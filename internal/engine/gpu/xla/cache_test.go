package xla

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A textClient's programs are their texts.
type textClient struct {
	Client
	compileCount int
}

type textProgram struct {
	Program
	text string
}

func (*textClient) Name() string { return "text" }

func (c *textClient) Compile(text string) (Program, error) {
	c.compileCount++
	return textProgram{text: text}, nil
}

func (*textClient) Load(serialized []byte) (Program, error) {
	return textProgram{text: string(serialized)}, nil
}

func (p textProgram) Serialize() ([]byte, error) { return []byte(p.text), nil }

func TestCachingClient(t *testing.T) {
	inner := new(textClient)
	cache := CachingClient{inner, filepath.Join(t.TempDir(), "programs"), "1", 1000}
	compile := func(situation, text string, expectedCount int) {
		t.Helper()
		inner.compileCount = 0
		p, err := cache.Compile(text)
		if err != nil || p.(textProgram).text != text || inner.compileCount != expectedCount {
			t.Fatalf("%s: got %v, %v after %d compilations, expected %d", situation, p, err, inner.compileCount, expectedCount)
		}
	}
	compile("an empty cache", "a", 1)
	compile("the same text", "a", 0)

	paths, _ := filepath.Glob(filepath.Join(cache.Directory, "*"))
	if err := os.WriteFile(paths[0], []byte(strings.Repeat("damaged", 9)), 0o600); err != nil {
		t.Fatal(err)
	}
	compile("a damaged entry", "a", 1)
	compile("a repaired entry", "a", 0)
	compile("another text", "b", 1)

	cache.Version = "2"
	compile("another version", "a", 1)
	large := strings.Repeat("c", 1000)
	compile("an entry over the limit", large, 1)
	compile("an evicted entry", large, 1)

	cache.Directory = filepath.Join(os.DevNull, "programs")
	compile("an unwritable directory", "a", 1)
}

type textDriver struct{}

func (textDriver) CountDevices() (int, error) { return 2, nil }

func (textDriver) OpenDevice(int) (Client, error) { return new(textClient), nil }

func TestPoolChoosesTheLeastUsedDevice(t *testing.T) {
	pool := Pool{Driver: textDriver{}}
	first, _, _ := pool.Acquire()
	second, release, _ := pool.Acquire()
	release()
	third, _, _ := pool.Acquire()
	fourth, _, _ := pool.Acquire()
	if first == second || third != second || fourth != first {
		t.Errorf("acquired %p, %p, %p and %p; expected the devices 0, 1, 1 and 0", first, second, third, fourth)
	}
}
