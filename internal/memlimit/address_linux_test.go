package memlimit

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestTheAddressSpaceLimitExcludesWhatIsMapped(t *testing.T) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		t.Fatal(err)
	}
	mappedKiB, err := strconv.ParseUint(string(regexp.MustCompile(`VmSize:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	var original unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_AS, &original); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: mappedKiB<<10 + 500e6, Max: original.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(unix.RLIMIT_AS, &original) })

	if err := Check("a small buffer", 100e6); err != nil {
		t.Error(err)
	}
	if err := Check("a large buffer", 600e6); err == nil || !strings.Contains(err.Error(), "address-space limit") {
		t.Errorf("got %v, expected an error about the address-space limit", err)
	}
}
