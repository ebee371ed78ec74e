package data

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/dataset"
)

func packParts(t testing.TB, d *Dataset) [][]byte {
	t.Helper()
	parts, err := Pack(d)
	requireNoError(t, err)
	return slices.Collect(parts)
}

func newPartSource(parts [][]byte) func(int) ([]byte, error) {
	return func(i int) ([]byte, error) { return parts[i], nil }
}

// checkPacking compares a dataset with its copy on another machine.
func checkPacking(t testing.TB, d *Dataset) {
	t.Helper()
	if _, err := Pack(d); errors.Is(err, errCustomAugment) {
		return
	}
	unpacked, err := Unpack(newPartSource(packParts(t, d)))
	requireNoError(t, err)
	assertEqual(t, "unpacked", []any{Fingerprint(unpacked), Config{}.Complete(unpacked).Format}, []any{Fingerprint(d), Config{}.Complete(d).Format})
	if d.Augment != nil {
		view := func(d *Dataset) dataset.Dense {
			return readAll(d.Augment(d.Clients.Client(0).Split(Train), rand.New(rand.NewPCG(1, 2))), d.Schema)
		}
		assertEqual(t, "unpacked and augmented", view(unpacked), view(d))
	}
}

// loadPixelClients returns 4,000 random 28x28 images, partitioned among clients.
func loadPixelClients(t *testing.T, clients string) *Dataset {
	const n = 4000
	pixels, r := make([]byte, n*28*28), rand.NewChaCha8([32]byte{})
	_, _ = r.Read(pixels)
	dir := files{
		"train-images-idx3-ubyte": "\x00\x00\x08\x03\x00\x00\x0f\xa0\x00\x00\x00\x1c\x00\x00\x00\x1c" + string(pixels),
		"train-labels-idx1-ubyte": "\x00\x00\x08\x01\x00\x00\x0f\xa0" + string(slices.Repeat([]byte{0, 1}, n/2)),
	}.write(t)
	return load(t, dir, "path: ., crop: [24, 24], flip: true, partition: {scheme: iid, clients: "+clients+"}", Request{})
}

func TestPixelsArePackedAsBytesAndFetchedLazily(t *testing.T) {
	parts := packParts(t, loadPixelClients(t, "10"))
	assertEqual(t, "bytes of examples", len(slices.Concat(parts[1:]...)), 4000*(28*28+4)+10*256*4)
	var asked []int
	unpacked, err := Unpack(func(i int) ([]byte, error) {
		asked = append(asked, i)
		return parts[i], nil
	})
	requireNoError(t, err)
	unpacked.Clients.Client(7)
	unpacked.Clients.Client(7)
	assertEqual(t, "parts fetched", asked, []int{0, 8})
}

func TestAShardReadsAsItsSet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := Schema{Shape: rapid.SliceOfN(rapid.IntRange(1, 6), 1, 4).Draw(t, "shape"), Targets: rapid.IntRange(1, 3).Draw(t, "targets")}
		n, values := rapid.IntRange(0, 300).Draw(t, "examples"), rapid.IntRange(250, 260).Draw(t, "values")
		expected, r := dataset.Dense{X: make([]float32, n*s.Width()), Y: make([]float32, n*s.Targets), Count: n, Width: s.Width(), Targets: s.Targets}, rand.New(rand.NewPCG(1, 2))
		for _, numbers := range [][]float32{expected.X, expected.Y} {
			for i := range numbers {
				numbers[i] = math.Float32frombits(uint32(r.IntN(values)) << 24) // with both zeros
			}
		}
		got := readAll(&shard{Schema: s, n: n, fetch: func() ([]byte, error) { return packShard(expected, s), nil }}, s)
		if !bytes.Equal(asBytes(got.X), asBytes(expected.X)) || !bytes.Equal(asBytes(got.Y), asBytes(expected.Y)) {
			t.Fatalf("got %v, expected %v", got, expected)
		}
	})
}

func TestSyntheticClientsArePackedAsTheirSeed(t *testing.T) {
	if parts := packParts(t, load(t, ".", "name: synthetic, clients: 20000", Request{})); len(parts) != 1 || len(parts[0]) > 4000 {
		t.Errorf("got %d parts, the first of %d bytes", len(parts), len(parts[0]))
	}
}

func TestPackRejectsCustomAugment(t *testing.T) {
	d := loadPixelClients(t, "2")
	builtIn := d.Augment
	d.Augment = func(s Set, r *rand.Rand) Set { return builtIn(Slice(s, 0, 1), r) }
	_, err := Pack(d)
	assertErrorContains(t, err, "Augment function of its own")
}

func FuzzUnpack(f *testing.F) {
	dir := files{"a.csv": "x,label,site\n1,a,p\n2,b,p\n3,a,q\n4,b,q\n"}.write(f)
	f.Add(packParts(f, load(f, dir, "path: a.csv, client: site", Request{}))[0])
	f.Fuzz(func(_ *testing.T, header []byte) {
		if d, err := Unpack(newPartSource([][]byte{header})); err == nil && d.Clients.Len() > 0 {
			d.Clients.ID(d.Clients.Len() - 1)
			d.Clients.Size(d.Clients.Len()-1, Test)
		}
	})
}
