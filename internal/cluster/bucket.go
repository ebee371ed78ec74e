package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/storage/codec"
)

// A bucket holds the chunks of one session.
type bucket struct {
	conn     *Conn
	name     string
	store    jetstream.ObjectStore
	messages jetstream.Stream // the store's underlying stream, whose subjects NATS ADR-20 specifies
	cache    *cache           // nil for none
}

func (c *Conn) openBucket(ctx context.Context, session string, cache *cache) (b bucket, err error) {
	b = bucket{conn: c, name: bucketPrefix + session, cache: cache}
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		if b.store, err = c.js.ObjectStore(ctx, b.name); err == nil {
			b.messages, err = c.js.Stream(ctx, b.getStreamName())
		}
		return err
	})
	return b, err
}

func (b bucket) getStreamName() string { return "OBJ_" + b.name }

// uploadParts uploads the chunks that shouldUpload accepts, and returns the list of parts, which is inline up to inlineLimit bytes.
func (b bucket) uploadParts(ctx context.Context, parts iter.Seq[[]byte], inlineLimit int, newBlob func([]byte) blob, shouldUpload func(chunk, []byte) bool) (blob, error) {
	group, groupContext := errgroup.WithContext(ctx)
	group.SetLimit(maxTransfers)
	uploadChunks := func(d blob, content []byte) blob {
		for _, c := range d.Chunks {
			chunkContent := content[:c.Size:c.Size]
			if content = content[c.Size:]; shouldUpload(c, chunkContent) {
				group.Go(func() error { return b.putChunk(groupContext, c, chunkContent) })
			}
		}
		return d
	}
	var list []blob
	for part := range parts {
		if list = append(list, uploadChunks(newBlob(part), part)); groupContext.Err() != nil {
			break
		}
	}
	index := codec.Marshal(list)
	body := uploadChunks(b.conn.newBlob(index, inlineLimit), index)
	return body, cmp.Or(group.Wait(), context.Cause(ctx))
}

func (b bucket) putChunk(ctx context.Context, c chunk, content []byte) error {
	meta := jetstream.ObjectMeta{Name: c.Name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(c.Size)}}
	return b.conn.writeTo(ctx, b.getStreamName(), func(ctx context.Context) error {
		_, err := b.store.GetInfo(ctx, c.Name)
		if errors.Is(err, jetstream.ErrObjectNotFound) { // a second Put would purge it while it is being read
			_, err = b.store.Put(ctx, meta, bytes.NewReader(content))
		}
		return err
	})
}

var (
	errMalformed    = errors.New("malformed message")
	errHashMismatch = errors.New("an object does not match its hash")
)

// listParts returns the parts that [bucket.uploadParts] has listed.
func (b bucket) listParts(ctx context.Context, body blob) ([]blob, error) {
	index, err := b.fetchBlob(ctx, body)
	if err != nil {
		return nil, err
	}
	parts, err := codec.Unmarshal[[]blob](index)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return parts, nil
}

// fetchBlob returns a blob's bytes, which must not be modified.
func (b bucket) fetchBlob(ctx context.Context, d blob) ([]byte, error) {
	if len(d.Chunks) == 0 {
		return d.Inline, nil
	}
	if err := checkSize(d.Chunks); err != nil {
		return nil, err
	}
	pieces := make([][]byte, len(d.Chunks))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxTransfers)
	for i, c := range d.Chunks {
		group.Go(func() (err error) {
			pieces[i], err = b.getChunk(ctx, c)
			return err
		})
	}
	if err := group.Wait(); err != nil || len(pieces) == 1 {
		return pieces[0], err
	}
	return bytes.Join(pieces, nil), nil
}

func checkSize(chunks []chunk) error {
	total := 0
	for _, c := range chunks {
		if total += c.Size; c.Size < 1 || c.Size > chunkBytes {
			return fmt.Errorf("%w has a chunk of %d bytes", errMalformed, c.Size)
		}
	}
	return memlimit.Check("a message from the cluster", 2*float64(total)) // the chunks and their concatenation
}

func (b bucket) getChunk(ctx context.Context, c chunk) (content []byte, err error) {
	if content, ok := b.cache.get(c.Name); ok {
		return content, nil
	}
	b.conn.downloadSlots <- struct{}{}
	defer func() { <-b.conn.downloadSlots }()
	err = b.conn.retry(ctx, func(ctx context.Context) error {
		info, err := b.store.GetInfo(ctx, c.Name)
		if err != nil {
			return err
		}
		// An object is one message. The store's own Get would create a consumer, which costs as much as transferring a megabyte.
		m, err := b.messages.GetLastMsgForSubject(ctx, "$O."+b.name+".C."+info.NUID)
		if err != nil {
			return err
		}
		if content = m.Data; computeHash(content) != c.Name {
			return errHashMismatch
		}
		return nil
	})
	if err == nil {
		b.cache.add(c.Name, content)
	}
	return content, err
}

// deleteChunk also purges the store's tombstone, of which a long run would accumulate millions.
func (b bucket) deleteChunk(ctx context.Context, newBlob string) error {
	return b.conn.writeTo(ctx, b.getStreamName(), func(ctx context.Context) error {
		if err := b.store.Delete(ctx, newBlob); err != nil {
			return err
		}
		return b.messages.Purge(ctx, jetstream.WithPurgeSubject("$O."+b.name+".M."+base64.URLEncoding.EncodeToString([]byte(newBlob))))
	})
}
