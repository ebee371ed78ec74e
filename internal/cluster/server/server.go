// Package server runs a NATS server with JetStream embedded in the program.
package server

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	nats "github.com/nats-io/nats-server/v2/server"

	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/option"
)

// The files of a server's directory.
const (
	accessFile   = "access"
	identityFile = "identity.json"
	lockFile     = ".lock"
	storeDir     = "store"
)

// Options configure a server.
type Options struct {
	Dir       string
	Listen    string       // host:port; port 0 is any free one
	Advertise string       // host:port for the access file, if not what Listen implies
	Warn      func(string) // receives the server's errors
}

// A Server accepts only TLS connections that have the token of its access file.
type Server struct {
	Access string // the path of that file
	Addr   *net.TCPAddr

	nats *nats.Server
	lock *flock.Flock
}

// Start returns once the server accepts connections and its access file is written. In a directory where one has run
// before, it has the same credentials and jobs.
func Start(o Options) (*Server, error) {
	host, port, err := splitAddress(o.Listen)
	if err != nil {
		return nil, err
	}
	if o.Advertise != "" {
		if host, port, err := splitAddress(o.Advertise); err != nil || host == "" || port == 0 {
			return nil, fmt.Errorf("%q is not an address that others can reach, such as node1:4222", o.Advertise)
		}
	}
	if err := os.MkdirAll(filepath.Join(o.Dir, storeDir), 0o700); err != nil {
		return nil, err
	}
	s := &Server{Access: filepath.Join(o.Dir, accessFile), lock: flock.New(filepath.Join(o.Dir, lockFile))}
	if ok, err := s.lock.TryLock(); err != nil {
		return nil, err
	} else if !ok {
		return nil, fmt.Errorf("%s is in use by another server; stop that, or choose another directory", o.Dir)
	}
	if err := s.start(o, host, port); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func splitAddress(address string) (host string, port int, err error) {
	host, digits, err := net.SplitHostPort(address)
	number, failure := strconv.ParseUint(digits, 10, 16)
	if err != nil || failure != nil {
		return "", 0, fmt.Errorf("%q is not an address such as 127.0.0.1:4222, or :4222 for all interfaces", address)
	}
	return host, int(number), nil
}

func (s *Server) start(o Options, host string, port int) error {
	id, err := loadIdentity(o.Dir)
	if err != nil {
		return err
	}
	if port == 0 {
		port = nats.RANDOM_PORT
	}
	s.nats, err = nats.NewServer(&nats.Options{
		Host: host, Port: port, Authorization: id.Token, NoSigs: true, MaxPayload: 8 << 20,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{id.getCertificate()}, MinVersion: tls.VersionTLS13}, TLSTimeout: 10,
		JetStream: true, StoreDir: filepath.Join(o.Dir, storeDir), PingInterval: 20 * time.Second,
	})
	if err != nil {
		return err
	}
	log := &logger{warn: o.Warn, fatal: make(chan error, 1)}
	s.nats.SetLogger(log, false, false)
	s.nats.Start()
	for !s.nats.ReadyForConnections(30 * time.Millisecond) {
		if len(log.fatal) > 0 {
			return <-log.fatal
		}
	}
	s.Addr = s.nats.Addr().(*net.TCPAddr)
	text, err := option.Marshal(cluster.Access{
		URLs: listURLs(o.Advertise, host, s.Addr), Token: id.Token, Certificate: base64.StdEncoding.EncodeToString(id.Certificate),
	})
	if err != nil {
		return err
	}
	const warning = "# Whoever has this file can use the cluster, and read the data of its runs.\n"
	return atomicfile.WritePrivate(s.Access, append([]byte(warning), text...))
}

// listURLs lists a server's addresses. If it listens on all interfaces, they are the host name and then the IP addresses.
func listURLs(advertise, host string, at *net.TCPAddr) (all []string) {
	if advertise != "" {
		return []string{"tls://" + advertise}
	}
	hosts := []string{host}
	if at.IP.IsUnspecified() {
		name, _ := os.Hostname()
		addresses, _ := net.InterfaceAddrs()
		hosts = []string{name}
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
				hosts = append(hosts, network.IP.String())
			}
		}
	}
	for _, host := range hosts {
		all = append(all, "tls://"+net.JoinHostPort(host, strconv.Itoa(at.Port)))
	}
	return all
}

// Close stops the server.
func (s *Server) Close() {
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	_ = s.lock.Close()
}

// A logger forwards the server's errors, and discards its other messages.
type logger struct {
	warn  func(string)
	fatal chan error
}

func (l *logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
}

func (l *logger) Errorf(format string, args ...any) {
	if l.warn != nil {
		l.warn(fmt.Sprintf(format, args...))
	}
}

func (*logger) Warnf(string, ...any)   {}
func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}
