package server

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/storage/atomicfile"
)

// An identity is a server's credentials. They persist in its directory.
type identity struct {
	Token       string `json:"token"`
	Certificate []byte `json:"certificate"`
	Seed        []byte `json:"seed"` // of the certificate's key
}

func loadIdentity(dir string) (id identity, err error) {
	path := filepath.Join(dir, identityFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newIdentity(path)
	} else if err != nil {
		return id, err
	}
	if json.Unmarshal(text, &id) != nil || id.Token == "" || len(id.Seed) != ed25519.SeedSize || id.Certificate == nil {
		return id, fmt.Errorf("%s is damaged; delete it to generate new credentials, and distribute the new access file", path)
	}
	return id, nil
}

func newIdentity(path string) (id identity, err error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return id, err
	}
	// The access file pins the certificate, so it never expires and a wrong clock does not matter.
	self := &x509.Certificate{
		Subject: pkix.Name{CommonName: cluster.ServerName}, DNSNames: []string{cluster.ServerName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	id = identity{Token: rand.Text(), Seed: private.Seed()}
	if id.Certificate, err = x509.CreateCertificate(rand.Reader, self, self, public, private); err != nil {
		return id, err
	}
	text, err := json.Marshal(id)
	if err != nil {
		return id, err
	}
	return id, atomicfile.WritePrivate(path, text)
}

func (id identity) getCertificate() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{id.Certificate}, PrivateKey: ed25519.NewKeyFromSeed(id.Seed)}
}
