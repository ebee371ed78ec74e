package bridge

import (
	"bufio"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/starling/starling/internal/executor"
)

// A connection multiplexes conversations with Python over one pair of pipes. Conversation 0 carries Python's requests,
// one at a time. Each other one is a call into Python, during which Python may make requests of the caller.
type connection struct {
	writeMutex sync.Mutex
	writer     *bufio.Writer

	mutex     sync.Mutex
	mailboxes map[uint32]chan packet
	lastID    uint32

	closed chan struct{} // when Python has closed its end, or has died
}

// A request is a packet of conversation 0, with the context that Python can cancel.
type request struct {
	packet
	ctx context.Context
}

const bufferLength = 1 << 16

func newConnection(w io.Writer) *connection {
	return &connection{writer: bufio.NewWriterSize(w, bufferLength), mailboxes: map[uint32]chan packet{}, closed: make(chan struct{})}
}

// receive delivers packets until r ends, and then cancels the running request.
func (c *connection) receive(ctx context.Context, r io.Reader, requests chan<- request) error {
	cancel := func() {}
	defer close(c.closed)
	defer func() { cancel() }()
	for reader := bufio.NewReaderSize(r, bufferLength); ; {
		switch p, err := readPacket(reader); {
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		case p.conversation != 0:
			c.mutex.Lock()
			mailbox := c.mailboxes[p.conversation]
			c.mutex.Unlock()
			if mailbox != nil { // the caller of an event may have been canceled
				mailbox <- p
				runtime.Gosched() // the caller continues on this thread, without waiting for another to wake
			}
		case p.method == "cancel":
			cancel()
		default:
			cancel()
			requestContext, cancelRequest := context.WithCancel(ctx)
			cancel = cancelRequest
			requests <- request{p, requestContext}
		}
	}
}

// send ignores a failed write, since receive then ends too.
func (c *connection) send(conversation uint32, p packet) {
	c.writeMutex.Lock()
	defer c.writeMutex.Unlock()
	p.conversation = conversation
	_ = writePacket(c.writer, p)
}

// call sends p to Python and returns the response. Until then it passes Python's requests to serve, on this goroutine,
// so that they can use a client's task and suspend it. If serve panics, Python unwinds its callback, and call returns
// that error.
func (c *connection) call(ctx context.Context, p packet, serve func(packet) packet) (packet, error) {
	mailbox := make(chan packet, 1)
	c.mutex.Lock()
	c.lastID = max(c.lastID+1, 1)
	id := c.lastID
	c.mailboxes[id] = mailbox
	c.mutex.Unlock()
	defer func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		delete(c.mailboxes, id)
	}()

	var serveErr error
	for {
		c.send(id, p)
		select {
		case p = <-mailbox:
		case <-c.closed:
			return p, context.Canceled
		case <-ctx.Done():
			return p, ctx.Err()
		}
		switch {
		case p.method == errorMethod && serveErr == nil:
			return p, decodeBody[*failure](p)
		case p.method == "" || p.method == errorMethod:
			return p, serveErr
		case serveErr == nil:
			serveErr = executor.RecoverAsError(func() { p = serve(p) })
		}
		if serveErr != nil {
			p = newErrorPacket(serveErr)
		}
	}
}

// mustCall is [connection.call] for user code, which cannot be abandoned while it runs. It panics on an error.
func (c *connection) mustCall(p packet, serve func(packet) packet) packet {
	return must(c.call(context.Background(), p, serve))
}

// emit passes an event to the thread that made the request, and waits until that has handled it or has canceled ctx.
func (c *connection) emit(ctx context.Context, name string, value any) {
	_, _ = c.call(ctx, newPacket("event", map[string]any{"name": name, "value": value}, nil), nil)
}
