package tokenizer

import (
	"cmp"
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A mergeConfig is a pair of tokens. Older files join the two with a space.
type mergeConfig [2]string

func (m *mergeConfig) UnmarshalJSON(encoded []byte) error {
	if encoded[0] != '"' {
		return json.Unmarshal(encoded, (*[2]string)(m))
	}
	var joined string
	err := json.Unmarshal(encoded, &joined)
	m[0], m[1], _ = strings.Cut(joined, " ")
	return err
}

// bpe starts from a word's characters, and repeatedly applies the merge of the lowest rank, the leftmost first.
type bpe struct {
	vocabulary   map[string]int
	merges       map[[2]int]merge
	unknownID    int // -1 drops unknown characters
	fuseUnknown  bool
	ignoreMerges bool // for a word that is in the vocabulary
}

type merge struct{ rank, id int }

func newBPE(c modelConfig, vocabulary map[string]int, unknownID int) (*bpe, error) {
	switch {
	case c.ByteFallback:
		return nil, errors.New("model.byte_fallback, as in SentencePiece, is not supported; only byte-level BPE is")
	case c.Dropout != 0:
		return nil, errors.New("model.dropout is not supported")
	case c.SubwordPrefix != "" || c.WordSuffix != "":
		return nil, errors.New("model.continuing_subword_prefix and model.end_of_word_suffix are not supported with BPE")
	}
	m := &bpe{vocabulary, make(map[[2]int]merge, len(c.Merges)), unknownID, c.FuseUnknown, c.IgnoreMerges}
	for rank, pair := range c.Merges {
		left, hasLeft := vocabulary[pair[0]]
		right, hasRight := vocabulary[pair[1]]
		id, hasMerged := vocabulary[pair[0]+pair[1]]
		if !hasLeft || !hasRight || !hasMerged {
			return nil, fmt.Errorf("model.merges has %q, which uses a token that is not in the vocabulary", pair)
		}
		m.merges[[2]int{left, right}] = merge{rank, id}
	}
	return m, nil
}

// A symbol is a node of a word's linked list of tokens.
type symbol struct{ id, previous, next int }

const deletedID = -1

func (m *bpe) appendIDs(ids []int, word string) []int {
	if id, ok := m.vocabulary[word]; ok && m.ignoreMerges {
		return append(ids, id)
	}
	symbols := m.splitCharacters(word)
	var queue candidateQueue
	findMerge := func(left int) (merge, bool) {
		if left < 0 || symbols[left].next == len(symbols) {
			return merge{}, false
		}
		found, ok := m.merges[[2]int{symbols[left].id, symbols[symbols[left].next].id}]
		return found, ok
	}
	enqueue := func(left int) {
		if found, ok := findMerge(left); ok {
			heap.Push(&queue, candidate{found, left})
		}
	}
	for i := range symbols {
		enqueue(i)
	}
	for len(queue) > 0 {
		best := heap.Pop(&queue).(candidate)
		if current, ok := findMerge(best.left); !ok || current != best.merge { // an earlier merge has taken one of the pair
			continue
		}
		left, right := &symbols[best.left], &symbols[symbols[best.left].next]
		left.id, left.next, right.id = best.id, right.next, deletedID
		if left.next < len(symbols) {
			symbols[left.next].previous = best.left
		}
		enqueue(left.previous)
		enqueue(best.left)
	}
	for i := 0; i < len(symbols); i = symbols[i].next {
		ids = append(ids, symbols[i].id)
	}
	return ids
}

func (m *bpe) splitCharacters(word string) []symbol {
	symbols, followsUnknown := make([]symbol, 0, len(word)), false
	for _, r := range word {
		id, isKnown := m.vocabulary[string(r)]
		if !isKnown {
			id = m.unknownID
		}
		if isKnown || id >= 0 && (!m.fuseUnknown || !followsUnknown) {
			symbols = append(symbols, symbol{id, len(symbols) - 1, len(symbols) + 1})
		}
		followsUnknown = !isKnown
	}
	return symbols
}

// A candidate is a merge that applied to the symbol at index left and its successor when it was queued.
type candidate struct {
	merge
	left int
}

// candidateQueue implements [heap.Interface].
type candidateQueue []candidate

func (q candidateQueue) Len() int      { return len(q) }
func (q candidateQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *candidateQueue) Push(c any)   { *q = append(*q, c.(candidate)) }

func (q candidateQueue) Less(i, j int) bool {
	return cmp.Or(q[i].rank-q[j].rank, q[i].left-q[j].left) < 0
}

func (q *candidateQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
