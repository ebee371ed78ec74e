package main

var matrixKernels = []kernel{
	{"transpose", "transposing", false, (*gen).transposing},
	{"gather", "gathering", false, (*gen).gathering},
	{"tile", "Tile", true, (*gen).tile},
	{"gemm", "GEMM", true, (*gen).gemm},
	{"dots", "Dots", true, (*gen).dots},
	{"lstm", "LSTMCell", true, (*gen).lstmCell},
	{"squeeze", "squeezing", false, (*gen).squeezing},
	{"sparse", "Sparse", true, (*gen).sparse},
}
