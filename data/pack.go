package data

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"reflect"
	"slices"
	"sort"
	"sync"
	"unsafe"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/option"
)

// minShardElements is the number of input elements after which the next client starts a new shard.
const minShardElements = 1 << 18

// packedHeader is the first part of a packed dataset. Each later part is a shard of some clients' examples.
// The central set is the last.
type packedHeader struct {
	Schema        Schema
	Preprocessing []byte // the recipe and the defaults as JSON, since gob reads empty slices and pointers to zero as nil

	IDs, Groups []string
	Sizes       [][len(splits)]int
	Ends        []int // the client after each shard's last
	Central     int   // its examples, or -1 if there is no such set

	Crop      *cropSpec
	Synthetic *packedSynthetic // in place of any clients
}

type packedSynthetic struct {
	Synthetic
	Key              rng.Key
	Validation, Test float64
}

// Pack returns the dataset as parts of bytes, from which [Unpack] makes one that reads the same. Pixels take a byte each,
// and synthetic examples are left to be generated. It fails if Augment is a function of your own.
func Pack(d *Dataset) (iter.Seq[[]byte], error) {
	c := packedHeader{Schema: d.Schema, Central: -1}
	crop, err := findCropper(d)
	if err != nil {
		return nil, err
	}
	if c.Preprocessing, err = json.Marshal([]any{d.Recipe, dataset.DefaultsOf(d)}); err != nil {
		return nil, err
	}
	if crop != nil {
		c.Crop = &crop.cropSpec
	}
	if d.Central != nil {
		c.Central = d.Central.Len()
	}
	if p, ok := d.Clients.(*syntheticClients); ok {
		c.Synthetic = &packedSynthetic{p.Synthetic, p.key, p.fractions.validation, p.fractions.test}
	} else if err := c.addClients(d.Clients, crop); err != nil {
		return nil, err
	}
	var header bytes.Buffer
	if err := gob.NewEncoder(&header).Encode(c); err != nil {
		return nil, err
	}
	return func(yield func([]byte) bool) {
		more, first := yield(header.Bytes()), 0
		for _, end := range c.Ends {
			var sets []Set
			for ; more && first < end; first++ {
				clientSets, _ := crop.listUncroppedSets(d.Clients.Client(first))
				sets = append(sets, clientSets...)
			}
			more = more && yield(packShard(Concat(sets...), c.clientSchema()))
		}
		if more && d.Central != nil {
			yield(packShard(d.Central, c.centralSchema()))
		}
	}, nil
}

var errCustomAugment = newKeyError("name", "has an Augment function of its own, which cannot be sent to other machines; use crop and flip, or augment in a Trainer")

// findCropper returns the cropper behind Augment, or nil if there is none.
func findCropper(d *Dataset) (*cropper, error) {
	switch {
	case d.Augment == nil:
		return nil, nil
	case reflect.ValueOf(d.Augment).Pointer() != reflect.ValueOf(new(cropper).augment).Pointer():
		return nil, errCustomAugment
	}
	return d.Augment(d.Clients.Client(0).Split(Train), nil).(cropped).cropper, nil
}

// listUncroppedSets returns a client's sets as they are before cropping.
func (c *cropper) listUncroppedSets(client Client) (sets []Set, err error) {
	for _, split := range splits {
		set := client.Split(split)
		if c != nil && !slices.Equal(c.From, c.To) {
			view, ok := set.(cropped)
			if !ok || view.cropper != c {
				return nil, errCustomAugment
			}
			set = view.Set
		}
		sets = append(sets, set)
	}
	return sets, nil
}

func (c *packedHeader) addClients(clients Population, crop *cropper) error {
	size := 0
	for i := range clients.Len() {
		client := clients.Client(i)
		sets, err := crop.listUncroppedSets(client)
		if err != nil {
			return err
		}
		var sizes [len(splits)]int
		for split, set := range sets {
			sizes[split] = set.Len()
			size += set.Len() * c.clientSchema().Width()
		}
		c.IDs, c.Groups, c.Sizes = append(c.IDs, client.ID), append(c.Groups, client.Group), append(c.Sizes, sizes)
		if size >= minShardElements || i == clients.Len()-1 {
			c.Ends, size = append(c.Ends, i+1), 0
		}
	}
	return nil
}

func (c *packedHeader) clientSchema() Schema {
	s := c.centralSchema()
	if c.Crop != nil {
		return c.Crop.getUncroppedSchema(s)
	}
	return s
}

func (c *packedHeader) centralSchema() Schema {
	return Schema{Shape: c.Schema.Shape, Targets: max(c.Schema.Targets, 1), Inputs: c.Schema.Inputs, LabelShape: c.Schema.LabelShape}
}

// packShard returns a set's labels and then its inputs. If each plane of those has few distinct values, as pixels and
// characters do, it writes a codebook and one byte for each element.
func packShard(set Set, s Schema) []byte {
	if shard, ok := packBytes(set, s); ok {
		return shard
	}
	labels := set.Len() * s.Targets
	numbers := make([]float32, labels+set.Len()*s.Width())
	set.Read(listIndices(set.Len()), numbers[labels:], numbers[:labels])
	return asBytes(numbers)
}

const lookupTableSize = 4 * 256

func packBytes(set Set, s Schema) ([]byte, bool) {
	planes, inputs := countPlanes(s.Shape), set.Len()*s.Width()
	if planes*lookupTableSize >= 3*inputs {
		return nil, false
	}
	first := 4*set.Len()*s.Targets + planes*lookupTableSize
	shard, codebooks := make([]byte, first+inputs), make([]codebook, planes)
	header, rest := shard[:0], shard[first:]
	for x, y := range readBatches(set, s) {
		for k, plane := 0, s.Width()/planes; len(x) > 0; k, x, rest = k+1, x[plane:], rest[plane:] {
			if !codebooks[k%planes].encode(rest, x[:plane]) {
				return nil, false
			}
		}
		header = append(header, asBytes(y)...)
	}
	for k := range codebooks {
		header = append(header, asBytes(codebooks[k].values[:])...)
	}
	return shard, true
}

// A codebook assigns codes to up to 256 distinct values, in order of appearance.
type codebook struct {
	values [256]float32
	count  int
	slots  [1 << 12]uint16 // a hash table of 1-based indices of values
}

// encode writes the code of each value, and reports false if there are too many.
func (p *codebook) encode(dst []byte, values []float32) bool {
	for i, v := range values {
		bits := math.Float32bits(v)
		slot := bits * 0x9e3779b1 >> 20
		for p.slots[slot] != 0 && math.Float32bits(p.values[byte(p.slots[slot]-1)]) != bits {
			slot = (slot + 1) % uint32(len(p.slots))
		}
		if p.slots[slot] == 0 {
			if p.count == len(p.values) {
				return false
			}
			p.values[p.count] = v
			p.count++
			p.slots[slot] = uint16(p.count)
		}
		dst[i] = byte(p.slots[slot] - 1)
	}
	return true
}

// countPlanes returns the number of separately scaled ranges of an input: an image's channels, or else 1.
func countPlanes(shape []int) int {
	if len(shape) == 3 {
		return shape[0]
	}
	return 1
}

// Unpack returns the dataset whose parts [Pack] returned. It requests a part when its examples are first needed,
// and caches it. If that fails, the method that needed them panics with the error.
func Unpack(part func(i int) ([]byte, error)) (*Dataset, error) {
	header, err := part(0)
	if err != nil {
		return nil, err
	}
	c, d := new(packedHeader), new(Dataset)
	if err = gob.NewDecoder(bytes.NewReader(header)).Decode(c); err == nil {
		err = cmp.Or(json.Unmarshal(c.Preprocessing, &[]any{&d.Recipe, dataset.DefaultsOf(d)}), c.validate())
	}
	if err != nil {
		return nil, fmt.Errorf("a packed dataset is malformed: %w", err)
	}
	d.Schema = c.Schema
	if c.Central >= 0 {
		d.Central = &shard{Schema: c.centralSchema(), n: c.Central, fetch: func() ([]byte, error) { return part(1 + len(c.Ends)) }}
	}
	if s := c.Synthetic; s != nil {
		d.Clients = s.open(s.Key, splitFractions{s.Validation, s.Test}).Clients
		return d, nil
	}
	p := &packedClients{packedHeader: c}
	if c.Crop != nil {
		p.crop = newCropper(*c.Crop)
		d.Augment = p.crop.augment
	}
	for k, end := range c.Ends {
		s := &shard{Schema: c.clientSchema(), fetch: func() ([]byte, error) { return part(1 + k) }}
		for _, sizes := range c.Sizes[len(p.starts):end] {
			p.starts = append(p.starts, s.n)
			s.n += sizes[Train] + sizes[Validation] + sizes[Test]
		}
		p.shards = append(p.shards, s)
	}
	d.Clients = p
	return d, nil
}

func (c *packedHeader) validate() error {
	n := len(c.IDs)
	if c.Synthetic != nil {
		return option.Complete(&c.Synthetic.Synthetic)
	}
	if len(c.Groups) != n || len(c.Sizes) != n || len(c.Ends) == 0 || c.Ends[0] < 0 || !slices.IsSorted(c.Ends) || c.Ends[len(c.Ends)-1] != n ||
		c.Crop != nil && (len(c.Crop.From) != 3 || len(c.Crop.To) != 3) {
		return errors.New("its header is inconsistent")
	}
	return nil
}

type packedClients struct {
	*packedHeader
	crop   *cropper
	shards []*shard
	starts []int // of each client's examples, within its shard
}

func (p *packedClients) Len() int                { return len(p.IDs) }
func (p *packedClients) ID(i int) string         { return p.IDs[i] }
func (p *packedClients) Size(i int, s Split) int { return p.Sizes[i][s] }

func (p *packedClients) Client(i int) Client {
	all, at := p.shards[sort.SearchInts(p.Ends, i+1)].open(), p.starts[i]
	next := func(s Split) Set {
		at += p.Sizes[i][s]
		return p.crop.cropCenter(Slice(all, at-p.Sizes[i][s], at))
	}
	return Client{ID: p.IDs[i], Group: p.Groups[i], Train: next(Train), Validation: next(Validation), Test: next(Test)}
}

// A shard is the examples of one part.
type shard struct {
	Schema
	n     int
	fetch func() ([]byte, error)

	mu  sync.Mutex
	set Set // nil until it has been fetched
}

func (s *shard) Len() int                        { return s.n }
func (s *shard) Read(rows []int, x, y []float32) { s.open().Read(rows, x, y) }

func (s *shard) open() Set {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.set != nil {
		return s.set
	}
	b, err := s.fetch()
	if err != nil {
		panic(err)
	}
	width, labels, planes := s.Width(), 4*s.n*s.Targets, countPlanes(s.Shape)
	switch len(b) - labels {
	case 4 * s.n * width:
		s.set = dataset.Dense{X: asFloats(b[labels:]), Y: asFloats(b[:labels]), Count: s.n, Width: width, Targets: s.Targets}
	case planes*lookupTableSize + s.n*width:
		p := part{Block: &reader.Block{Len: s.n, Bytes: b[labels+planes*lookupTableSize:]}, width: width, y: asFloats(b[:labels])}
		for k := range planes {
			p.lookupTables = append(p.lookupTables, [256]float32(asFloats(b[labels+k*lookupTableSize:])))
		}
		s.set = stored{&store{parts: []part{p}, width: width, targets: s.Targets}, listIndices(s.n)}
	default:
		panic(fmt.Errorf("a packed dataset is malformed: %d examples take %d bytes", s.n, len(b)))
	}
	return s.set
}

func asFloats(b []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/4)
}
