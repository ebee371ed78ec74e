package ir

// An ExpressionGraph is a program, or a backend's form of one, whose nodes have type V.
type ExpressionGraph[V any] interface {
	// OpOf returns the operation that computes v.
	OpOf(v V) Op
	// OperandOf returns operand i of v, whether it may be fused into v, and whether it is a scalar.
	OperandOf(v V, i int) (operand V, isFusible, isScalar bool)
}

// An Edge leads from Node to its operand with the index Operand.
type Edge[V any] struct {
	Node    V
	Operand int
}

// FindLinearPath recognizes an update, such as SGD's w − η·(product + λw), that a matmul-like primitive can accumulate
// into the other terms, so that the gradient is never stored. It returns the product, and the additions, subtractions
// and multiplications by a scalar that lead from it to root, innermost first.
func FindLinearPath[V any](g ExpressionGraph[V], root V) (product V, path []Edge[V], found bool) {
	switch op := g.OpOf(root); op {
	case MatMul, ConvFilterGrad, ConvInputGrad, Scatter:
		return root, nil, true
	case Add, Sub, Mul:
		for i := 1; i >= 0; i-- {
			operand, isFusible, _ := g.OperandOf(root, i)
			if _, _, isOtherScalar := g.OperandOf(root, 1-i); !isFusible || op == Mul && !isOtherScalar {
				continue
			}
			if product, path, found = FindLinearPath(g, operand); found {
				return product, append(path, Edge[V]{root, i}), true
			}
		}
	}
	return product, nil, false
}
