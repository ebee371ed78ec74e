package ir

// CountMultiplyAdds returns the multiply-adds of a forward pass on one example: those of its matrix products,
// convolutions, recurrences and attention.
func (p *Program) CountMultiplyAdds() (count float64) {
	getLength := func(s Shape, fromEnd int32) float64 { return float64(s.At(1).Dims[s.Rank-fromEnd]) }
	for _, n := range p.Nodes {
		getOperandSize := func(i int) float64 { return float64(p.Nodes[n.In[i]].Shape.Size(1)) }
		size := float64(n.Shape.Size(1))
		switch n.Op {
		case MatMul: // each element of the first operand meets each column of the result
			count += getOperandSize(0) * getLength(n.Shape, 1)
		case Conv, LSTM, GRU: // each position or step meets each weight
			count += size / getLength(n.Shape, 1) * getOperandSize(1)
		case Attention: // each element of the queries and of the result meets each key
			count += (getOperandSize(0) + size) * getLength(p.Nodes[n.In[AttentionKeys]].Shape, 2)
		}
	}
	return count
}
