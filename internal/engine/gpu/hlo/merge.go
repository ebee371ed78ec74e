package hlo

// A Merge describes a copy of rows from one array to another, on the device.
type Merge struct {
	SourceDims []int // [rows, width], or [width] for one row
	HasBase    bool
}

// LowerMerges returns the text of a program with a result of rowCount rows for each merge.
//
// Its first argument is an int32 array [len(merges), rowCount] of the sources' rows. Then each merge has its source and,
// with HasBase, an array of the result's shape, whose memory the result may reuse. A row with a negative index is that of
// the base, or else zeros.
func LowerMerges(merges []Merge, rowCount int) string {
	b := new(builder)
	indexes := b.newTensor(i32, []int{len(merges), rowCount}, nil)
	params, aliases, results := []tensor{indexes}, map[int]int{}, make([]tensor, len(merges))
	for i, m := range merges {
		width := m.SourceDims[len(m.SourceDims)-1]
		source, base := b.newTensor(f32, m.SourceDims, nil), b.float(0)
		if params = append(params, source); m.HasBase {
			base = b.newTensor(f32, []int{rowCount, width}, nil)
			aliases[len(params)], params = i, append(params, base)
		}
		index := b.reshape(b.slice(indexes, 0, i, 1), rowCount)
		rows := b.take(b.reshape(source, product(m.SourceDims)/width, width), index)
		results[i] = b.where(b.compare("GE", index, b.integer(0)), rows, base)
	}
	b.yield("func", results...)
	return b.formatModule(params, results, aliases)
}
