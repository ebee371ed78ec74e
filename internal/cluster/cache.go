package cluster

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cacheBytes is the size of a worker's chunk cache, and of the unreferenced chunks that a session keeps on the server.
const cacheBytes = 256 << 20

// A cache keeps the most recently used chunks in memory. A nil cache keeps none.
type cache struct {
	mu     sync.Mutex
	chunks *simplelru.LRU[string, []byte]
	bytes  int
}

func newLRU[V any]() *simplelru.LRU[string, V] {
	lru, _ := simplelru.NewLRU[string, V](math.MaxInt, nil) // only a size below 1 fails
	return lru
}

func (c *cache) get(name string) ([]byte, bool) {
	if c == nil {
		return nil, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.chunks.Get(name)
}

func (c *cache) add(name string, content []byte) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.chunks.Get(name); !known {
		c.chunks.Add(name, content)
		c.bytes += len(content)
	}
	for c.bytes > cacheBytes {
		_, oldest, _ := c.chunks.RemoveOldest()
		c.bytes -= len(oldest)
	}
}
