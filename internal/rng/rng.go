// Package rng derives independent random streams from one seed.
//
// A stream is named by its purpose, round and client, so none is ever saved, and drawing from one changes no other.
package rng

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
)

// A Key is the root of a family of streams.
type Key [32]byte

// FromSeed returns the key of a run's seed.
func FromSeed(seed uint64) Key { return Key{}.Derive("seed", int(seed>>32), int(uint32(seed))) }

// Derive returns the key for a purpose and its indices, such as a round and a client.
func (k Key) Derive(purpose string, indices ...int) Key {
	name := append(make([]byte, 0, 128), k[:]...)
	name = append(append(name, purpose...), 0)
	for _, i := range indices {
		name = binary.LittleEndian.AppendUint64(name, uint64(i))
	}
	return sha256.Sum256(name)
}

// DeriveClient returns the key of the client with the given id in the data.
func (k Key) DeriveClient(id string) Key { return k.Derive("client " + id) }

// Stream returns the ChaCha8 stream of the derived key.
func (k Key) Stream(purpose string, indices ...int) *rand.Rand {
	return k.Derive(purpose, indices...).Rand()
}

// Rand returns the key's own stream.
func (k Key) Rand() *rand.Rand { return rand.New(rand.NewChaCha8(k)) }
