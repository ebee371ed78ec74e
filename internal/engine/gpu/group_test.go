package gpu

import (
	"slices"
	"testing"
)

func TestBucketSizes(t *testing.T) {
	for _, c := range []struct {
		usual, limit int
		expected     []int
	}{
		{100, 200, []int{1, 2, 4, 7, 13, 25, 50, 100, 200}},
		{100, 30, []int{1, 2, 4, 7, 13, 25}},
		{3, 20, []int{1, 2, 3, 6, 12}},
		{1, 2, []int{1, 2}},
		{100, 0, []int{1}}, // even a client that does not fit is attempted
	} {
		if actual := bucketSizes(c.usual, c.limit); !slices.Equal(actual, c.expected) {
			t.Errorf("bucketSizes(%d, %d) is %v, expected %v", c.usual, c.limit, actual, c.expected)
		}
	}
}

func TestNarrowing(t *testing.T) {
	for name, c := range map[string]struct {
		steps       []int
		clientBytes int
		counts      []int
		ends        []int32
	}{
		"equal clients":          {[]int{10, 10, 10, 10, 10, 10, 10, 9}, 1 << 30, nil, []int32{10}},
		"uneven clients":         {[]int{40, 20, 10, 9, 5, 4, 3, 2}, 1 << 30, []int{4, 2, 1}, []int32{5, 10, 20, 40}},
		"unsorted clients":       {[]int{9, 40, 10, 2, 5, 4, 3, 2}, 1 << 30, []int{4, 2, 1}, []int32{5, 10, 40, 40}},
		"launches cost far more": {[]int{40, 20, 10, 9, 5, 4, 3, 2}, 1 << 10, nil, []int32{40}},
	} {
		g := group{layout: &batchLayout{size: len(c.steps)}, clientBytes: c.clientBytes}
		for batchIndex, steps := range c.steps {
			g.loops = append(g.loops, &Loop{batchIndex: batchIndex, sizes: make([]int32, steps)})
		}
		if counts := g.narrowing(); !slices.Equal(counts, c.counts) || !slices.Equal(g.phaseEnds(counts), c.ends) {
			t.Errorf("%s: narrows to %v at %v, expected %v at %v", name, counts, g.phaseEnds(counts), c.counts, c.ends)
		}
	}
}
