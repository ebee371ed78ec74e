package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/nats-io/nats.go/jetstream"
)

// A chunkTracker counts the references to a session's chunks on the server. The coordinator replaces it if the server loses any.
type chunkTracker struct {
	bucket
	queue     jetstream.Stream
	setup     blob
	idleLimit int // bytes of unreferenced chunks to keep

	writeMutex sync.Mutex        // ensures that a referenced chunk is completely uploaded
	lastParts  map[sliceKey]blob // the last job's parts, which the next mostly shares

	mu              sync.Mutex
	referenceCounts map[string]int              // reference counts, by chunk name
	idle            *simplelru.LRU[string, int] // the sizes of the unreferenced chunks
	idleBytes       int
}

// A sliceKey identifies a slice by its address and length.
type sliceKey struct {
	first *byte
	size  int
}

func (c *Conn) openTracker(ctx context.Context, session string, setup iter.Seq[[]byte]) (_ *chunkTracker, err error) {
	t := &chunkTracker{referenceCounts: map[string]int{}, idle: newLRU[int]()}
	if t.queue, _, err = c.openQueue(ctx); err != nil {
		return nil, err
	}
	build, _ := json.Marshal(c.BuildInfo) // strings and booleans always marshal
	err = c.retry(ctx, func(ctx context.Context) error {
		return createStream(func(maxBytes int64) error {
			config := jetstream.ObjectStoreConfig{Bucket: bucketPrefix + session, Description: string(build), MaxBytes: maxBytes}
			if _, err := c.js.CreateObjectStore(ctx, config); !errors.Is(err, jetstream.ErrBucketExists) { // it exists with a larger reservation
				return err
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	if t.bucket, err = c.openBucket(ctx, session, nil); err != nil {
		return nil, err
	}
	// Nothing is inline, since every job refers to the setup, and few workers need all of it.
	newBlob := func(part []byte) blob { return c.newBlob(part, 0) }
	t.setup, err = t.uploadParts(ctx, setup, 0, newBlob, func(c chunk, _ []byte) bool { return t.retain(c) })
	return t, err
}

// upload stores a job's parts on the server, and retains their chunks until the caller releases them.
func (t *chunkTracker) upload(ctx context.Context, parts [][]byte) (body blob, retained []chunk, err error) {
	t.writeMutex.Lock()
	defer t.writeMutex.Unlock()
	previousParts := t.lastParts
	t.lastParts = map[sliceKey]blob{}
	newBlob := func(part []byte) blob {
		if len(part) <= inlineBytes {
			return t.conn.newPartBlob(part)
		}
		id := sliceKey{&part[0], len(part)}
		b, known := previousParts[id]
		if !known {
			b = t.conn.newPartBlob(part)
		}
		t.lastParts[id] = b
		return b
	}
	body, err = t.uploadParts(ctx, slices.Values(parts), t.conn.getMaxInlineList(), newBlob, func(c chunk, _ []byte) bool {
		retained = append(retained, c)
		return t.retain(c)
	})
	return body, retained, err
}

// download fetches a reply. Its chunks stay cached on the server, since a client's new state is the input of its next job.
func (t *chunkTracker) download(ctx context.Context, body blob) ([][]byte, error) {
	list, err := t.listParts(ctx, body)
	if err != nil {
		return nil, err
	}
	retained := slices.Clone(body.Chunks)
	for _, part := range list {
		retained = append(retained, part.Chunks...)
	}
	if err := checkSize(retained); err != nil {
		return nil, err
	}
	for _, c := range retained {
		t.retain(c)
	}
	defer t.release(retained)
	parts := make([][]byte, len(list))
	for i, part := range list {
		if parts[i], err = t.fetchBlob(ctx, part); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// retain adds a reference to a chunk, and reports whether the server lacks it.
func (t *chunkTracker) retain(c chunk) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.referenceCounts[c.Name]++
	if t.idle.Remove(c.Name) {
		t.idleBytes -= c.Size
		return false
	}
	return t.referenceCounts[c.Name] == 1
}

func (t *chunkTracker) release(chunks []chunk) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range chunks {
		if t.referenceCounts[c.Name]--; t.referenceCounts[c.Name] == 0 {
			delete(t.referenceCounts, c.Name)
			t.idle.Add(c.Name, c.Size)
			t.idleBytes += c.Size
		}
	}
}

// evict deletes the oldest unreferenced chunk if those exceed idleLimit bytes, and reports whether it did.
func (t *chunkTracker) evict(ctx context.Context, idleLimit int) bool {
	t.writeMutex.Lock()
	defer t.writeMutex.Unlock()
	t.mu.Lock()
	if t.idleBytes <= idleLimit {
		t.mu.Unlock()
		return false
	}
	newBlob, size, _ := t.idle.RemoveOldest()
	t.idleBytes -= size
	t.mu.Unlock()
	err := t.deleteChunk(ctx, newBlob) // after a failure, the chunk is deleted with the bucket
	return err == nil || errors.Is(err, jetstream.ErrObjectNotFound)
}
