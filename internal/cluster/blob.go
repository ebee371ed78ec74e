package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

const (
	inlineBytes  = 32 << 10 // storing an object costs about as much as sending this many bytes inline
	chunkBytes   = 1 << 20  // maximum object size, so that one timeout suits all and unchanged chunks are not resent
	maxTransfers = 4        // concurrent uploads or downloads
)

// A blob is a byte string: inline if it is short, and otherwise a list of chunks in the object store.
type blob struct {
	Inline []byte
	Chunks []chunk
}

type chunk struct {
	Name string // the SHA-256 of its content
	Size int
}

func (c *Conn) newBlob(b []byte, inline int) (d blob) {
	if len(b) <= inline {
		return blob{Inline: b}
	}
	for piece := range slices.Chunk(b, min(chunkBytes, c.getMaxPayload())) {
		d.Chunks = append(d.Chunks, chunk{computeHash(piece), len(piece)})
	}
	return d
}

func (c *Conn) newPartBlob(b []byte) blob { return c.newBlob(b, inlineBytes) }

func computeHash(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}

// getMaxPayload returns the maximum size of a message's body, leaving space for its headers.
func (c *Conn) getMaxPayload() int { return max(int(c.nc.MaxPayload())-4<<10, 1<<10) }

// getMaxInlineList returns the maximum size of the inline list of parts in a jobRequest or jobResponse.
func (c *Conn) getMaxInlineList() int { return min(256<<10, c.getMaxPayload()/4) }
