package reader

import (
	"slices"
	"testing"
)

// labelExample is the tf.train.Example {"label": [7, 300]} in the protobuf wire format.
const labelExample = "\x0a\x12\x0a\x10\x0a\x05label\x12\x07\x1a\x05\x0a\x03\x07\xac\x02"

func TestDecodeExample(t *testing.T) {
	if got, err := decodeExample([]byte(labelExample)); err != nil || !slices.Equal(got["label"], []float32{7, 300}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := decodeExample([]byte(labelExample[:15])); err == nil {
		t.Error("a truncated example was accepted")
	}
}

func FuzzDecodeExample(f *testing.F) {
	f.Add([]byte(labelExample))
	f.Fuzz(func(t *testing.T, example []byte) {
		features, _ := decodeExample(example)
		for name, values := range features {
			if len(values) > len(example) {
				t.Errorf("%q has %d values, from %d bytes", name, len(values), len(example))
			}
		}
	})
}
