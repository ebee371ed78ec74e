package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// An account with max_bytes_required makes each stream reserve its storage. A reservation starts small and grows on
// demand, so that any number of sessions can share the account.

const initialReservation = 4 * chunkBytes

// The error codes of JetStream that concern storage.
const (
	codeAccountLimits    jetstream.ErrorCode = 10002
	codeResources        jetstream.ErrorCode = 10023
	codeStorage          jetstream.ErrorCode = 10047
	codeStoreFailed      jetstream.ErrorCode = 10077 // as when a stream has reached its max_bytes
	codeMaxBytesRequired jetstream.ErrorCode = 10113
	codeMaxBytesTooLarge jetstream.ErrorCode = 10122
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	apiErr, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, apiErr.ErrorCode)
}

func isFull(err error) bool {
	return hasCode(err, codeAccountLimits, codeResources, codeStorage, codeMaxBytesTooLarge)
}

// createStream calls create without a limit on the stream's size or, if the account requires one, with a reservation.
func createStream(create func(maxBytes int64) error) error {
	if err := create(0); !hasCode(err, codeMaxBytesRequired) {
		return err
	}
	return reserve(initialReservation, create)
}

// reserve calls request with a number of bytes, which it halves while the account has no space for them.
func reserve(bytes int64, request func(bytes int64) error) error {
	for ; ; bytes /= 2 {
		if err := request(bytes); !isFull(err) || bytes <= chunkBytes {
			return err
		}
	}
}

// writeTo is [Conn.retry] for a write to the named stream, whose reservation it extends when that is exhausted.
func (c *Conn) writeTo(ctx context.Context, streamName string, write func(context.Context) error) error {
	return c.retry(ctx, func(ctx context.Context) error {
		for {
			writeErr := write(ctx)
			if !hasCode(writeErr, codeStoreFailed) {
				return writeErr
			}
			if err := c.extendReservation(ctx, streamName, writeErr); err != nil {
				return err
			}
		}
	})
}

// extendReservation doubles a stream's max_bytes, as far as the account allows. If the stream has no reservation of
// ours, it returns writeErr.
func (c *Conn) extendReservation(ctx context.Context, streamName string, writeErr error) error {
	c.reservationMutex.Lock()
	defer c.reservationMutex.Unlock()
	stream, err := c.js.Stream(ctx, streamName)
	if err != nil {
		return err
	}
	config, used := stream.CachedInfo().Config, int64(stream.CachedInfo().State.Bytes)
	reserved := config.MaxBytes
	switch {
	case reserved <= 0 || streamName == queueName && config.Description != queueDescription:
		return writeErr
	case used+2*chunkBytes < reserved: // another writer has extended it
		return c.sleep(ctx, heartbeatInterval/100)
	}
	return reserve(reserved, func(bytes int64) error {
		config.MaxBytes = reserved + bytes
		_, err := c.js.UpdateStream(ctx, config)
		return err
	})
}
