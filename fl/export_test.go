package fl

import "github.com/starling/starling/internal/rng"

// EncodedKey returns a key as a job would hold it.
func EncodedKey(key []byte) []byte { return encode(rng.Key(key)) }
