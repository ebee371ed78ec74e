package pretrained

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/nn"
)

const (
	generationBatchSize = 8
	chunkLength         = 32 // tokens of a prompt in one step. The cache grows by it too, so few plans are compiled.
)

// Generate yields the greedy continuation of each prompt, by a language model with the trained weights w, until ctx is
// canceled. A continuation ends before the end-of-sequence token, after maxNewTokens, or at the model's maximum length.
func (m Model) Generate(ctx context.Context, w nn.Weights, prompts []string, maxNewTokens int) (iter.Seq[string], error) {
	s, err := m.open(ctx, nil)
	if err != nil {
		return nil, err
	}
	description, tokenizer, err := s.readTokenizer()
	if err != nil {
		return nil, err
	} else if tokenizer == nil || !s.config.isCausal {
		return nil, errors.New("generating text needs a causal language model with a " + tokenizerFile)
	}
	sequences := make([][]int, len(prompts))
	for i, prompt := range prompts {
		ids, err := tokenizer.Encode(prompt)
		if err != nil {
			return nil, fmt.Errorf("prompt %d: %w", i+1, err)
		}
		ids = slices.Concat(tokenizer.Prefix, ids, tokenizer.Suffix)
		if sequences[i] = ids; len(ids) == 0 || len(ids) >= description.MaxLength {
			return nil, fmt.Errorf("prompt %d has %d tokens; the model continues from 1 to %d", i+1, len(ids), description.MaxLength-1)
		} else if slices.Max(ids) >= s.config.vocab {
			return nil, fmt.Errorf("prompt %d has the token %d, but vocab_size is %d", i+1, slices.Max(ids), s.config.vocab)
		}
	}
	n := newNetwork(s, nn.Task{LabelShape: []int{1}})
	if err := n.loadTensors(); err != nil {
		return nil, err
	}
	endIDs := append(getList[int](s.config.settings, "eos_token_id"), description.EndID)
	w = nn.Of(w.Tensors()...) // on the host
	return func(yield func(string) bool) {
		executor := cpu.NewExecutor(cpu.NewPlanCache())
		for batch := range slices.Chunk(sequences, generationBatchSize) {
			d := decoder{network: n, weights: w, executor: executor, lengths: make([]int, len(batch)), caches: make([][]float32, 2*len(n.blocks))}
			for _, ids := range d.continueGreedily(ctx, batch, maxNewTokens, endIDs) {
				if ctx.Err() != nil || !yield(tokenizer.Decode(ids)) {
					return
				}
			}
		}
	}, nil
}

// A decoder feeds a batch of sequences through a language model, and caches their keys and values.
type decoder struct {
	*network
	weights  nn.Weights
	executor *cpu.Executor
	lengths  []int       // of the part of each sequence that has been fed
	caches   [][]float32 // each layer's keys and then its values, [positions, sequences, features]
}

func (d *decoder) continueGreedily(ctx context.Context, prompts [][]int, maxNewTokens int, endIDs []int) [][]int {
	pending, continuations := slices.Clone(prompts), make([][]int, len(prompts))
	for ctx.Err() == nil && slices.ContainsFunc(pending, func(ids []int) bool { return len(ids) > 0 }) {
		width := 1
		if slices.ContainsFunc(pending, func(ids []int) bool { return len(ids) > 1 }) {
			width = chunkLength
		}
		chunks := make([][]int, len(pending))
		for i, ids := range pending {
			chunks[i], pending[i] = ids[:min(width, len(ids))], ids[min(width, len(ids)):]
		}
		for i, next := range d.feed(chunks, width) {
			if len(chunks[i]) == 0 || len(pending[i]) > 0 || slices.Contains(endIDs, next) {
				continue
			}
			if continuations[i] = append(continuations[i], next); len(continuations[i]) < maxNewTokens && d.lengths[i]+1 < d.config.getMaxLength() {
				pending[i] = []int{next}
			}
		}
	}
	return continuations
}

// feed appends a chunk of at most width tokens to each sequence, and returns the most probable token after each.
func (d *decoder) feed(chunks [][]int, width int) (next []int) {
	c, count := d.config, len(chunks)
	capacity, features := (slices.Max(d.lengths)/chunkLength+1)*chunkLength, c.groupCount*c.headWidth
	ids, positions := slices.Repeat([]float32{dataset.Padding}, count*width), make([]float32, count*width)
	lastIndices, mask := make([]float32, count), make([]float32, count*width*(capacity+width))
	for i, chunk := range chunks {
		for j, id := range chunk {
			ids[i*width+j], positions[i*width+j], lastIndices[i] = float32(id), float32(d.lengths[i]+j), float32(j)
			for key := range capacity + j + 1 {
				if key < d.lengths[i] || key >= capacity {
					mask[(i*width+j)*(capacity+width)+key] = 1
				}
			}
		}
	}

	t, added := new(nn.Trace), make([][]float32, len(d.caches))
	prependCache := func(index int, v graph.Value) graph.Value {
		d.caches[index] = append(d.caches[index], make([]float32, max((capacity+width)*count*features-len(d.caches[index]), 0))...)
		added[index] = make([]float32, count*width*features)
		t.Write(added[index], v)
		return graph.Concat(1, t.Read(d.caches[index][:capacity*count*features], capacity, count, c.groupCount, c.headWidth).Transpose(1, 0, 2, 3), v)
	}
	attend := newPaddedAttention(t.Read(mask, count, 1, width, capacity+width))
	l := layout{t.Read(positions, count, width), func(layerIndex int, q, k, v graph.Value, o graph.AttentionOptions) graph.Value {
		o.Causal = false // the mask includes it
		return attend(layerIndex, q, prependCache(2*layerIndex, k), prependCache(2*layerIndex+1, v), o)
	}}
	s, logits := d.newPass(t.Params(d.weights, false)), make([]float32, count*c.vocab)
	hidden := s.applyBlocks(s.embedTokens(t.Read(ids, count, width), l.positions), l)
	t.Write(logits, s.applyLinear(d.output, selectToken(hidden, t.Read(lastIndices, count))))
	d.executor.Prepare(t.Program()).Run(nil, 1, nil)

	for i, chunk := range chunks {
		for j := range chunk {
			for index, cache := range d.caches {
				copy(cache[(d.lengths[i]*count+i)*features:], added[index][(i*width+j)*features:][:features])
			}
			d.lengths[i]++
		}
		row := logits[i*c.vocab:][:c.vocab]
		next = append(next, max(slices.Index(row, slices.Max(row)), 0))
	}
	return next
}
