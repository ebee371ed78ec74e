package nn

import (
	"slices"

	"github.com/starling/starling/internal/lifetime"
)

// WithScope is for the engine. It returns a view that is valid until the scope's task ends.
func (w Weights) WithScope(scope *lifetime.Scope) Weights {
	w.scope = scope
	return w
}

// Consume is for the engine. It returns the only view that may use w's tensors from now on.
func (w Weights) Consume(scope *lifetime.Scope) Weights {
	for _, t := range w.tensors {
		scope.SetStatus(t.Data, lifetime.Consumed)
	}
	w.scope, w.isUpdate = scope, true
	return w
}

// checkUsable panics if w has outlived its task, or if a tensor now belongs to an update and w is not a view of that.
func (w Weights) checkUsable() {
	if w.scope == nil {
		return
	}
	if w.scope.CheckOpen(); w.isUpdate || !w.scope.HasMarks() {
		return
	}
	for _, t := range w.tensors {
		if w.scope.GetStatus(t.Data) == lifetime.Consumed {
			panic(lifetime.ErrConsumed)
		}
	}
}

// hasMarkedTensor reports whether a tensor of w holds a difference or belongs to an update.
func (w Weights) hasMarkedTensor() bool {
	return w.scope.HasMarks() && slices.ContainsFunc(w.tensors, func(t Tensor) bool { return w.scope.GetStatus(t.Data) != lifetime.Plain })
}

// trackAddition records that k·b is added to w's tensor a. It panics if that subtracts the global model a second time.
func (w Weights) trackAddition(a *Tensor, k float64, b *Tensor) {
	switch {
	case w.scope == nil || w.scope.Shared == nil:
	case k == 1:
		w.trackOverwrite(a)
	case k == -1 && w.scope.Shared.HasValues(b.Name, b.Data):
		switch w.scope.GetStatus(a.Data) {
		case lifetime.Plain:
			w.scope.SetStatus(a.Data, lifetime.Difference)
		case lifetime.Difference:
			panic(lifetime.ErrSubtracted)
		case lifetime.Consumed:
		}
	}
}

// trackOverwrite records that w's tensor t may no longer hold a difference.
func (w Weights) trackOverwrite(t *Tensor) {
	if w.scope.GetStatus(t.Data) == lifetime.Difference {
		w.scope.SetStatus(t.Data, lifetime.Plain)
	}
}
