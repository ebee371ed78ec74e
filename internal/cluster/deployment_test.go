//go:build unix

package cluster_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/starling/starling/internal/cluster"
)

const withJetStream = "jetstream {store_dir: store}\n"

// newDeployment returns a testCluster whose server is the system's nats-server, with the configuration that configure returns.
func newDeployment(t *testing.T, configure func(*testCluster) string) *testCluster {
	if _, err := exec.LookPath("nats-server"); err != nil {
		t.Skip("nats-server is not installed")
	}
	t.Parallel()
	c := newServerlessCluster(t)
	c.startNATS(configure(c), "-1")
	return c
}

func (c *testCluster) startNATS(configuration, port string) {
	c.server = c.exec("nats-server", nil, "-c", c.writeFile("nats.conf", configuration), "-a", "127.0.0.1", "-p", port)
	c.address = c.server.waitForOutput(`client connections on (\S+)(?s).*Server is ready`)
	c.access = "nats://" + c.address
}

func constantConfig(configuration string) func(*testCluster) string {
	return func(*testCluster) string { return configuration }
}

// assertAccepted checks that a worker and a run succeed with these environment variables.
func (c *testCluster) assertAccepted(env ...string) {
	c.Helper()
	c.startWorker(env...)
	c.start(env, "run", "e.yaml", "--cluster", c.access).waitForExit(0, "round 5/5")
}

func (c *testCluster) assertRejected(pattern string, env ...string) (output string) {
	c.Helper()
	worker := c.start(env, "worker", "--cluster", c.access)
	worker.waitForExit(2, pattern)
	return c.readFile(worker.output)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestADeploymentWithoutJetStream(t *testing.T) {
	newDeployment(t, constantConfig("")).assertRejected("JetStream is disabled")
}

func TestADeploymentWithAPassword(t *testing.T) {
	// Its storage holds only a few rounds' chunks.
	c := newDeployment(t, constantConfig("jetstream {store_dir: store, max_file_store: 4MB}\nauthorization {user: ada, password: s3cret}"))
	c.startWorker("NATS_USER=ada", "NATS_PASSWORD=s3cret")
	c.assertRejected("NATS_PASSWORD is set without NATS_USER", "NATS_PASSWORD=s3cret")
	for password, expected := range map[string]string{
		"guessed": "rejects the credentials", "guessed,too": "percent-encoded", "guessed/too": "percent-encoded",
	} {
		if c.access = "nats://ada:" + password + "@" + c.address; strings.Contains(c.assertRejected(expected), "guessed") {
			t.Errorf("an error shows the password %s", password)
		}
	}
	c.access = "tls://ada:s3cret@" + c.address
	c.assertRejected("does not offer TLS")
	c.access = "nats://ada:s3cret@" + c.address
	c.requireSuccess(c.startRun("--set", "rounds=12"), "--set", "rounds=12")
}

func TestADeploymentWithAToken(t *testing.T) {
	c := newDeployment(t, constantConfig(withJetStream+"authorization {token: s3cret}"))
	c.assertRejected("rejects the credentials", "NATS_TOKEN=guessed")
	c.assertAccepted("NATS_TOKEN=s3cret")
}

func TestADeploymentWithASeedAndTheDocumentedSubjects(t *testing.T) {
	user := must(nkeys.CreateUser())
	const subjects = `["starling.>", "$JS.>", "$O.>", "_INBOX.>"]`
	c := newDeployment(t, constantConfig(withJetStream+
		fmt.Sprintf("authorization {users: [{nkey: %s, permissions: {publish: %s, subscribe: %[2]s}}]}", must(user.PublicKey()), subjects)))
	c.assertRejected("NATS_NKEY: .*no nkey seed", "NATS_NKEY="+c.path("e.yaml"))
	c.assertAccepted("NATS_NKEY=" + c.writeFile("seed", string(must(user.Seed()))))
}

func TestADeploymentWithAnOperator(t *testing.T) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	system, ours := jwt.NewAccountClaims(must(must(nkeys.CreateAccount()).PublicKey())), jwt.NewAccountClaims(must(account.PublicKey()))
	ours.Limits.DiskStorage = jwt.NoLimit
	c := newDeployment(t, constantConfig(withJetStream+fmt.Sprintf("operator: %q\nresolver: MEMORY\nsystem_account: %s\nresolver_preload: {%[2]s: %q, %s: %q}",
		must(jwt.NewOperatorClaims(must(operator.PublicKey())).Encode(operator)),
		system.Subject, must(system.Encode(operator)), ours.Subject, must(ours.Encode(operator)))))
	seed, token := must(user.Seed()), must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account))
	creds := "NATS_CREDS=" + c.writeFile("creds", string(must(jwt.FormatUserConfig(token, seed))))
	c.assertRejected("NATS_CREDS: .*no nkey seed", "NATS_CREDS="+c.writeFile("half", token))
	c.assertRejected("NATS_CREDS and NATS_NKEY are both set", creds, "NATS_NKEY="+c.writeFile("seed", string(seed)))
	c.assertAccepted(creds)
}

func TestADeploymentWithClientCertificates(t *testing.T) {
	c := newDeployment(t, func(c *testCluster) string {
		key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
		self := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
		for name, block := range map[string]*pem.Block{
			"key":  {Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))},
			"cert": {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, self, self, key.Public(), key))},
		} {
			c.writeFile(name, string(pem.EncodeToMemory(block)))
		}
		return withJetStream + "tls {cert_file: cert, key_file: key, ca_file: cert, verify: true, timeout: 30}"
	})
	c.access = "tls://" + c.address
	ca, cert, key := "NATS_CA="+c.path("cert"), "NATS_CERT="+c.path("cert"), "NATS_KEY="+c.path("key")
	c.assertRejected("not trusted.* set NATS_CA")
	c.assertRejected("client certificate, set NATS_CERT and NATS_KEY", ca)
	c.assertRejected("NATS_CERT is set without NATS_KEY", ca, cert)
	c.assertRejected("NATS_KEY is set without NATS_CERT", ca, key)
	c.assertAccepted(ca, cert, key)
}

func TestADeploymentIsFull(t *testing.T) {
	c := newDeployment(t, constantConfig("jetstream {store_dir: store, max_file_store: 40KB}"))
	c.startWorker()
	c.startRun().waitForExit(1, "is out of storage")
}

// A server that shuts down ends JetStream first, and its connections later.
func TestJetStreamIsUnavailableOnALiveConnection(t *testing.T) {
	c := newDeployment(t, constantConfig(withJetStream))
	run, busy := c.startBlockedRun()
	idle := c.startWorker()
	c.writeFile("nats.conf", "")
	c.server.signal(syscall.SIGHUP)
	c.server.waitForOutput("JetStream Shutdown")
	c.unblockJobs()
	for _, p := range []*process{idle, run} {
		p.waitForOutput("JetStream does not respond")
	}
	time.Sleep(cluster.HeartbeatTimeout)
	c.server.kill()
	c.startNATS(withJetStream, strings.TrimPrefix(c.address, "127.0.0.1:"))
	if c.requireSuccess(run); !busy.isAlive() || !idle.isAlive() {
		t.Error("a worker has exited")
	}
}

func TestAnAccountRequiresMaxBytes(t *testing.T) {
	for name, limits := range map[string]string{"unlimited": "", "small": "max_file: 16MB, disk_max_stream_bytes: 9MB,"} {
		t.Run(name, func(t *testing.T) {
			c := newDeployment(t, constantConfig(withJetStream+
				"accounts {A {jetstream {"+limits+" max_bytes_required: true}, users: [{user: ada, password: s3cret}]}}\nno_auth_user: ada"))
			c.startWorker()
			c.requireSuccess(c.startRun("--set", "rounds=24"), "--set", "rounds=24") // more chunks than the first reservation holds
		})
	}
}
