package main

var elementwiseKernels = []kernel{
	{"map", "Mapping", true, (*gen).mapping},
	{"fold", "folding", true, (*gen).folding},
	{"softmax", "softmax", true, (*gen).softmax},
	{"columnSoftmax", "columnSoftmax", true, (*gen).columnSoftmax},
	{"columnSoftmaxGrad", "columnSoftmaxGrad", true, (*gen).columnSoftmaxGrad},
	{"norm", "normalizing", true, (*gen).normalizing},
	{"normGrad", "normalizingGrad", true, (*gen).normalizingGrad},
	{"sum", "summing", false, (*gen).summing},
	{"widen", "widening", false, (*gen).widening},
	{"order", "ordering", false, (*gen).ordering},
}
