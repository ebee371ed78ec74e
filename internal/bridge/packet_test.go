package bridge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/starling/starling/internal/memlimit"
)

// examplePacket is encoded by hand, as the documentation of [packet] describes.
const examplePacket = "\x07\x00\x00\x00" + "\x03\x00\x00\x00" + "\x05\x00\x00\x00" + "\x02\x00\x00\x00" +
	"\x04\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "fit" + "[1,2]" + "\x00\x00\xc0\x3f"

func encodePacket(t *testing.T, p packet) []byte {
	t.Helper()
	var encoded bytes.Buffer
	if err := writePacket(bufio.NewWriter(&encoded), p); err != nil {
		t.Fatal(err)
	}
	return encoded.Bytes()
}

func TestPacketEncoding(t *testing.T) {
	expected := newPacket("fit", []int{1, 2}, blobList{viewAsBytes([]float32{1.5}), {}})
	expected.conversation = 7
	if actual, err := readPacket(strings.NewReader(examplePacket)); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("read %v with error %v, expected %v", actual, err, expected)
	}
	if actual := encodePacket(t, expected); string(actual) != examplePacket {
		t.Errorf("wrote %q, expected %q", actual, examplePacket)
	}
}

func TestTruncatedPacketEndsTheConnection(t *testing.T) {
	for length := range len(examplePacket) {
		if err := newConnection(io.Discard).receive(t.Context(), strings.NewReader(examplePacket[:length]), nil); err != nil {
			t.Errorf("after %d bytes: %v", length, err)
		}
	}
}

func TestOversizedPacketIsRejected(t *testing.T) {
	const zero, one, largest = "\x00\x00\x00\x00", "\x01\x00\x00\x00", "\xff\xff\xff\xff"
	for encoded, expected := range map[string]string{
		zero + zero + largest + zero:                 "4294967295 bytes of JSON",
		zero + zero + zero + largest:                 "4294967295 blobs",
		zero + zero + zero + one + largest + largest: "a tensor from Python",
	} {
		if _, err := readPacket(strings.NewReader(encoded)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}

func TestCancelPacketCancelsOnlyTheRunningRequest(t *testing.T) {
	reader, writer := io.Pipe()
	requests, done := make(chan request), make(chan error)
	go func() { done <- newConnection(io.Discard).receive(t.Context(), reader, requests) }()
	send := func(method string) {
		if _, err := writer.Write(encodePacket(t, packet{method: method})); err != nil {
			t.Fatal(err)
		}
	}
	send("run")
	first := <-requests
	send("cancel")
	<-first.ctx.Done()
	send("get_model")
	if second := <-requests; second.method != "get_model" || second.ctx.Err() != nil {
		t.Errorf("the next request is %q with error %v, expected get_model with none", second.method, second.ctx.Err())
	}
	if err := errors.Join(writer.Close(), <-done); err != nil {
		t.Error(err)
	}
}

func FuzzReadPacket(f *testing.F) {
	f.Cleanup(memlimit.Override(1 << 20))
	f.Add([]byte(examplePacket))
	f.Add(make([]byte, headerLength))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		reader := bytes.NewReader(encoded)
		p, err := readPacket(reader)
		if expected := encoded[:len(encoded)-reader.Len()]; err == nil && !bytes.Equal(encodePacket(t, p), expected) {
			t.Errorf("%q is written as %q", expected, encodePacket(t, p))
		}
	})
}
