package cluster

import (
	"crypto/rand"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/starling/starling/internal/storage/codec"
)

const HeartbeatTimeout = 2 * time.Second

func init() { heartbeatTimeout, heartbeatInterval = HeartbeatTimeout, HeartbeatTimeout/10 }

// Dial returns a plain connection to a cluster's server.
func Dial(access string) (*nats.Conn, error) {
	urls, credentials, err := resolveAccess(access)
	if err != nil {
		return nil, err
	}
	return nats.Connect(urls, credentials...)
}

// CreateInvalidJobs returns copies of a job that decode correctly, but have invalid bodies or session names.
func CreateInvalidJobs(job []byte) (all [][]byte) {
	l, _ := codec.Unmarshal[jobRequest](job)
	for _, body := range []blob{
		{Inline: []byte("junk")},
		{Inline: codec.Marshal([]blob{})},
		{Inline: codec.Marshal([]blob{{Inline: []byte("junk")}})},
		{Chunks: []chunk{{"../outside", 1}}},
		{Chunks: []chunk{{"negative", -1}}},
		{Chunks: []chunk{{"huge", 1 << 50}}},
	} {
		invalid := l
		invalid.Job, invalid.Body = rand.Text(), body
		all = append(all, codec.Marshal(invalid))
		invalid.Job, invalid.Session = rand.Text(), rand.Text()
		all = append(all, codec.Marshal(invalid))
	}
	l.Session = ">"
	return append(all, codec.Marshal(l))
}
