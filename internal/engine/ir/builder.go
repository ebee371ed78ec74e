package ir

// A Builder accumulates the result of a pass.
type Builder struct{ Out Program }

// AddNode appends n to the program.
func (b *Builder) AddNode(n Node) ID {
	b.Out.Nodes = append(b.Out.Nodes, n)
	return ID(len(b.Out.Nodes) - 1)
}

// Reshape appends a node with the elements of id in another shape.
func (b *Builder) Reshape(id ID, shape Shape) ID {
	return b.AddNode(Node{Op: Reshape, In: Operands{id}, Shape: shape})
}
