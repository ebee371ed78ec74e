// Package cluster sends opaque jobs from coordinators to workers through NATS JetStream.
//
// A job waits in a work queue, which redelivers it if its worker times out. Its large parts are in the object store,
// named by their hashes. The server never holds the only copy: a coordinator keeps each job until it has accepted one
// response, and uploads again whatever the server has lost.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Options describe this process to a cluster.
type Options struct {
	BuildInfo BuildInfo
	Warn      func(string) // receives one-line warnings and status messages, from any goroutine
}

// heartbeatTimeout is the time without a heartbeat after which a job is redelivered. All other timeouts derive from it.
var heartbeatTimeout = 10 * time.Second

var heartbeatInterval = heartbeatTimeout / 10

// A BuildInfo identifies an executable and its kernel set. Results are bitwise identical only between equal ones.
type BuildInfo struct {
	Build, Kernels string
	FMA            bool // whether package math fuses operations, which on x86 it decides at run time
}

// An IncompatibleError is a reason why a process cannot join a cluster that no retry resolves.
type IncompatibleError struct{ error }

func (e IncompatibleError) Unwrap() error { return e.error }

// A Conn is a connection to a cluster. After a disconnect it reconnects, and all operations wait until it has.
type Conn struct {
	Options
	nc *nats.Conn
	js jetstream.JetStream

	lifetime  context.Context // canceled, with the cause, when the connection is closed permanently
	terminate context.CancelCauseFunc

	mu          sync.Mutex
	linkContext context.Context // canceled at the next disconnect
	cancelLink  context.CancelFunc

	downloadSlots  chan struct{} // limits concurrent downloads, since the server disconnects a slow consumer
	registry       workerRegistry
	queuedJobCount atomic.Int64 // jobs of all sessions
	warned         sync.Map     // the messages that warnOnce has sent

	reservationMutex sync.Mutex // held while a stream's reservation is extended
}

var errClosed = errors.New("the connection to the cluster is closed")

// Connect joins the cluster that access names: a file that its server wrote, or a NATS URL.
func Connect(ctx context.Context, access string, o Options) (*Conn, error) {
	urls, credentials, err := resolveAccess(access)
	if err != nil {
		return nil, IncompatibleError{err}
	}
	c := &Conn{Options: o, downloadSlots: make(chan struct{}, maxTransfers), registry: workerRegistry{workers: map[string]workerInfo{}}}
	c.lifetime, c.terminate = context.WithCancelCause(context.Background())
	c.linkContext, c.cancelLink = context.WithCancel(c.lifetime)
	c.nc, err = nats.Connect(urls, append(credentials,
		nats.Name("starling"), nats.DontRandomize(), nats.Timeout(heartbeatTimeout), nats.PingInterval(heartbeatTimeout),
		nats.MaxReconnects(-1), nats.ReconnectWait(heartbeatTimeout/20), nats.ReconnectJitter(heartbeatInterval, heartbeatInterval), nats.ReconnectBufSize(-1),
		nats.NoCallbacksAfterClientClose(), nats.DisconnectErrHandler(c.handleDisconnect), nats.ReconnectErrHandler(c.handleReconnectError),
		nats.ReconnectHandler(func(*nats.Conn) { c.warnf("the connection to the cluster is restored") }),
		nats.ClosedHandler(func(nc *nats.Conn) { c.terminate(annotateConnectError(cmp.Or(nc.LastError(), errClosed), access)) }),
		nats.ErrorHandler(c.handleAsyncError),
	)...)
	if err != nil {
		return nil, annotateConnectError(err, access)
	}
	if c.js, err = jetstream.New(c.nc); err == nil {
		err = c.checkJetStream(ctx)
	}
	if err != nil {
		c.Close()
		return nil, annotateConnectError(err, access)
	}
	return c, nil
}

func (c *Conn) checkJetStream(ctx context.Context) error {
	ctx, cancel := newRequestContext(ctx, c.lifetime, 3*heartbeatTimeout)
	defer cancel()
	_, err := c.js.AccountInfo(ctx)
	return cmp.Or(context.Cause(c.lifetime), err)
}

// annotateConnectError names the cause of a failure to connect, without any credential that a URL holds.
func annotateConnectError(err error, access string) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	remote, _ := errors.AsType[*net.OpError](err)
	switch name := Redact(access); {
	case errors.As(err, new(IncompatibleError)):
		return err
	case errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired) || errors.Is(err, nats.ErrAuthRevoked):
		return IncompatibleError{fmt.Errorf("%s: the server rejects the credentials; %s", name,
			selectAdvice(access, "check the URL's user and password, or NATS_CREDS, NATS_NKEY, NATS_USER, NATS_PASSWORD and NATS_TOKEN"))}
	case untrusted:
		return IncompatibleError{fmt.Errorf("%s: the server's certificate is not trusted (%w); %s", name, err,
			selectAdvice(access, "set NATS_CA, or for a server of starling cluster give its access file instead of the URL"))}
	case isURL(access) && (errors.Is(err, nats.ErrTLS) || remote != nil && remote.Op == "remote error"): // the latter is a TLS alert
		return IncompatibleError{fmt.Errorf("%s: TLS has failed (%w); if the server requires a client certificate, set NATS_CERT and NATS_KEY", name, err)}
	case errors.Is(err, nats.ErrSecureConnWanted):
		return IncompatibleError{fmt.Errorf("%s: the server does not offer TLS; %s", name,
			selectAdvice(access, "to connect without TLS, write nats:// and unset NATS_CA and NATS_CERT"))}
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return IncompatibleError{fmt.Errorf("%s: JetStream is disabled for this account; start nats-server with -js", name)}
	default:
		return fmt.Errorf("%s: cannot reach the cluster (%w); is its server running?", name, err)
	}
}

func (c *Conn) handleDisconnect(*nats.Conn, error) {
	c.mu.Lock()
	c.cancelLink()
	c.linkContext, c.cancelLink = context.WithCancel(c.lifetime)
	c.mu.Unlock()
	c.warnf("the connection to the cluster is lost; reconnecting")
}

func (c *Conn) getLinkContext() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.linkContext
}

// handleReconnectError closes the connection if the server has restarted with another certificate.
func (c *Conn) handleReconnectError(_ *nats.Conn, err error) {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		c.terminate(IncompatibleError{errors.New("the cluster's server has restarted with another certificate; copy its new access file")})
	}
}

func (c *Conn) handleAsyncError(_ *nats.Conn, _ *nats.Subscription, err error) {
	if errors.Is(err, nats.ErrPermissionViolation) {
		c.terminate(IncompatibleError{fmt.Errorf("%w; the user needs the subjects starling.>, $JS.>, $O.> and _INBOX.>", err)})
	}
}

// Close leaves the cluster.
func (c *Conn) Close() {
	c.terminate(errClosed)
	_ = c.nc.FlushTimeout(heartbeatInterval)
	c.nc.Close()
}

func (c *Conn) warnf(format string, args ...any) {
	if c.Warn != nil {
		c.Warn(fmt.Sprintf(format, args...))
	}
}

func (c *Conn) warnOnce(text string) {
	if _, warned := c.warned.LoadOrStore(text, nil); !warned {
		c.warnf("%s", text)
	}
}

// newRequestContext returns a context for one request to the server. It ends after timeout, or when ctx or other does.
func newRequestContext(ctx, other context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}

// sleep waits for d. It returns an error, early, if ctx is canceled or the connection is closed.
func (c *Conn) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	case <-c.lifetime.Done():
	}
	return c.checkCanceled(ctx)
}

func (c *Conn) checkCanceled(ctx context.Context) error {
	return cmp.Or(context.Cause(ctx), context.Cause(c.lifetime))
}

// errServer is wrapped by every failure of the server or the network, as opposed to a failure of a job.
var errServer = errors.New("the cluster's server")

// retry calls do until it succeeds. It waits out a disconnect or an unavailable JetStream, but fails if the server
// keeps returning errors or lacks the requested object.
func (c *Conn) retry(ctx context.Context, do func(context.Context) error) error {
	const maxAttempts = 5
	for failures := 0; ; {
		if link := c.getLinkContext(); c.nc.IsConnected() {
			requestContext, cancel := newRequestContext(ctx, link, 3*heartbeatTimeout)
			err := do(requestContext)
			cancel()
			switch {
			case err == nil:
				return nil
			case c.awaitJetStream(ctx, link) || c.checkCanceled(ctx) != nil || link.Err() != nil || !c.nc.IsConnected():
			case failures == maxAttempts-1 && isFull(err):
				return fmt.Errorf("%w is out of storage; free disk space, or raise its limits for JetStream (%w)", errServer, err)
			case failures == maxAttempts-1 || isNotFound(err):
				return fmt.Errorf("%w: %w", errServer, err)
			default:
				failures++
			}
		}
		if err := c.sleep(ctx, heartbeatInterval/10<<failures); err != nil {
			return err
		}
	}
}

// awaitJetStream reports whether JetStream was unavailable on a live connection, as it is while a server shuts
// down. It returns once JetStream responds or the connection ends.
func (c *Conn) awaitJetStream(ctx, link context.Context) (wasUnavailable bool) {
	for ; c.nc.IsConnected(); wasUnavailable = true {
		requestContext, cancel := newRequestContext(ctx, link, heartbeatTimeout)
		_, err := c.js.AccountInfo(requestContext)
		if cancel(); err == nil {
			break
		} else if c.sleep(ctx, heartbeatInterval) != nil || link.Err() != nil {
			return true
		}
		c.warnOnce("the server's JetStream does not respond; waiting for it")
	}
	return wasUnavailable
}

func isNotFound(err error) bool {
	return slices.ContainsFunc([]error{
		jetstream.ErrObjectNotFound, jetstream.ErrBucketNotFound, jetstream.ErrMsgNotFound, jetstream.ErrStreamNotFound,
		jetstream.ErrNoStreamResponse, nats.ErrNoResponders, errHashMismatch,
	}, func(target error) bool { return errors.Is(err, target) })
}
