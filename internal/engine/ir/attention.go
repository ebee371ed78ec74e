package ir

// The operands of [Attention] and [AttentionGrad]. All have the result's rank, except that an absent one is a scalar.
const (
	AttentionQueries    = iota // [..., heads, queries, d]
	AttentionKeys              // [..., groups, keys, d]; consecutive heads share a group
	AttentionValues            // [..., groups, keys, e]
	AttentionBias              // optional; broadcasts to [..., heads, queries, keys], except along the last axis
	AttentionQuerySeeds        // with dropout, the operands of a DropoutMask: [..., heads, queries, 1]
	AttentionKeySeeds          // and [1, ..., 1, keys]
	AttentionResultGrad        // of AttentionGrad only: [..., heads, queries, e]
)

// AttentionAttr holds the attributes of [Attention] and [AttentionGrad].
type AttentionAttr struct {
	Scale        float32 // of the scores
	DropoutScale float32 // 1/(1 − rate), or 0 without dropout
	IsCausal     int32   // 1 if query i attends only to keys 0 to i
	RowSet       int32   // 0 in a traced program; the CPU's planner sets it where the positions are those of several examples
}
