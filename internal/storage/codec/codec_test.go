package codec_test

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

type serializable struct {
	Flag   bool
	Small  int8
	Count  uint64
	Real   float64
	Text   string
	Raw    []byte
	Floats []float32
	Pair   [2]int
	Empty  []struct{}
	Nested map[string]map[int][]float64
}

type state struct {
	Plain  serializable
	Models map[int]nn.Weights
}

func decode[T any](b []byte) (v T, err error) {
	err = codec.Decode(b, reflect.ValueOf(&v).Elem(), nil)
	return v, err
}

func newState(p serializable) state {
	return state{p, map[int]nn.Weights{-3: nn.New("a.b", []float32{1, 2, 3, 4}, 1, 2, 1, 2).Freeze(), 7: {}}}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := newState(rapid.Make[serializable]().Draw(t, "plain"))
		b := codec.Marshal(expected)
		got, err := decode[state](b)
		if err != nil || !reflect.DeepEqual(got, expected) {
			t.Fatalf("got %+v, %v", got, err)
		}
		if !bytes.Equal(codec.Marshal(got), b) {
			t.Fatal("equal values have different encodings")
		}
		if _, err := decode[state](b[:rapid.IntRange(0, len(b)-1).Draw(t, "cut")]); err == nil {
			t.Fatal("truncated bytes decode without an error")
		}
	})
}

func TestFieldsAreStoredByName(t *testing.T) {
	type (
		before struct{ B, A int }
		after  struct{ A, New, B int }
	)
	if got, err := decode[after](codec.Marshal(before{A: 1, B: 2})); err != nil || got != (after{A: 1, B: 2}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := decode[before](codec.Marshal(after{})); err == nil || !strings.Contains(err.Error(), `"New"`) {
		t.Errorf("got %v, expected an error that names the lost field", err)
	}
}

func TestCheck(t *testing.T) {
	type tree struct{ Children []tree }
	if err := codec.Check(reflect.TypeFor[state]()); err != nil {
		t.Error(err)
	}
	for _, v := range []any{new(int), func() {}, []any{}, map[float64]int{}, struct{ hidden int }{1}, tree{}} {
		if codec.Check(reflect.TypeOf(v)) == nil {
			t.Errorf("%T is accepted as serializable", v)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(codec.Marshal(newState(serializable{Floats: []float32{1}, Nested: map[string]map[int][]float64{"a": {1: {2}}}})))
	f.Fuzz(func(t *testing.T, b []byte) {
		if v, err := decode[state](b); err == nil {
			if _, err := decode[state](codec.Marshal(v)); err != nil {
				t.Errorf("a decoded value does not survive a round trip: %v", err)
			}
		}
	})
}
