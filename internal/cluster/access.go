package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/starling/starling/option"
)

// ServerName is the name in the certificate of an embedded server. A client trusts that one certificate, so it can
// reach the server under any address, or through a tunnel.
const ServerName = "starling-cluster"

// Access is the content of an access file: the addresses of an embedded server and the credentials for it.
type Access struct {
	URLs        []string `yaml:"urls" required:""` // tried in order
	Token       string   `required:""`
	Certificate string   `required:""` // DER, in base64
}

func isURL(access string) bool { return strings.Contains(access, "://") }

// Redact removes the credentials from a list of URLs. It does not split at commas, which a password may contain.
func Redact(access string) string {
	pieces := strings.Split(access, "://")
	for i := 1; i < len(pieces); i++ {
		pieces[i] = pieces[i][strings.LastIndex(pieces[i], "@")+1:]
	}
	return strings.Join(pieces, "://")
}

// selectAdvice returns the remedy for a bad credential: forURL, unless access is a file.
func selectAdvice(access, forURL string) string {
	if isURL(access) {
		return forURL
	}
	return "copy the access file of this cluster again"
}

// resolveAccess returns the addresses of a cluster, and the credentials for it.
func resolveAccess(access string) (urls string, credentials []nats.Option, err error) {
	if isURL(access) {
		for address := range strings.SplitSeq(access, ",") {
			u, err := url.Parse(strings.TrimSpace(address)) // its error quotes the password
			if err != nil || u.Hostname() == "" || u.User == nil && strings.Contains(address, "@") {
				return "", nil, fmt.Errorf("%s is not a URL like nats://host:4222; special characters in a password must be percent-encoded", Redact(access))
			}
		}
		credentials, err = readEnvironmentCredentials()
		return access, credentials, err
	}
	a, certificate, err := readAccess(access)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return "", nil, fmt.Errorf("%w; give the file named access that starling cluster writes, or a URL like nats://host:4222", err)
	} else if err != nil { // it may quote the token
		return "", nil, fmt.Errorf("%s is damaged, or is not an access file; copy the one that starling cluster wrote", access)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	secure := &tls.Config{RootCAs: trusted, ServerName: ServerName, MinVersion: tls.VersionTLS13}
	return strings.Join(a.URLs, ","), []nats.Option{nats.Token(a.Token), nats.Secure(secure)}, nil
}

func readAccess(path string) (a Access, _ *x509.Certificate, _ error) {
	doc, err := option.ReadFile(path)
	if err == nil {
		err = doc.Decode(&a)
	}
	if err != nil {
		return a, nil, err
	}
	der, err := base64.StdEncoding.DecodeString(a.Certificate)
	if err != nil {
		return a, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return a, certificate, err
}

// readEnvironmentCredentials reads the same environment variables as the nats command.
func readEnvironmentCredentials() (credentials []nats.Option, _ error) {
	if os.Getenv("NATS_CREDS") != "" && os.Getenv("NATS_NKEY") != "" {
		return nil, errors.New("NATS_CREDS and NATS_NKEY are both set; keep one")
	}
	for _, v := range []struct {
		name, needs string
		use         func(value string) nats.Option // nil if another variable's option includes this one
	}{
		{"NATS_USER", "", func(user string) nats.Option { return nats.UserInfo(user, os.Getenv("NATS_PASSWORD")) }},
		{"NATS_PASSWORD", "NATS_USER", nil},
		{"NATS_TOKEN", "", nats.Token},
		{"NATS_CREDS", "", func(file string) nats.Option { return nats.UserCredentials(file) }},
		{"NATS_NKEY", "", newNKeyOption},
		{"NATS_CA", "", func(file string) nats.Option { return nats.RootCAs(file) }},
		{"NATS_CERT", "NATS_KEY", func(file string) nats.Option { return nats.ClientCert(file, os.Getenv("NATS_KEY")) }},
		{"NATS_KEY", "NATS_CERT", nil},
	} {
		switch value := os.Getenv(v.name); {
		case value == "":
		case v.needs != "" && os.Getenv(v.needs) == "":
			return nil, fmt.Errorf("%s is set without %s", v.name, v.needs)
		case v.use != nil:
			credential := v.use(value)
			if err := checkCredential(credential); err != nil {
				return nil, fmt.Errorf("%s: %w", v.name, err)
			}
			credentials = append(credentials, credential)
		}
	}
	return credentials, nil
}

func newNKeyOption(file string) nats.Option {
	key, err := nats.NkeyOptionFromSeed(file)
	if err != nil {
		return func(*nats.Options) error { return err }
	}
	return key
}

// checkCredential reads a credential's files, whose errors would otherwise look like the server's.
func checkCredential(credential nats.Option) error {
	var o nats.Options
	err := credential(&o)
	if err == nil && o.SignatureCB != nil {
		_, err = o.SignatureCB(nil)
	}
	return err
}
