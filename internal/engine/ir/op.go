package ir

import "math"

// Op is the kind of a [Node]. The comments name operands in order.
type Op int32

// Sources.
const (
	Input     Op = iota // the step's Index-th input, which the caller feeds for each batch
	Uniform             // independent samples from [0, 1), which the caller feeds too
	Load                // Program.Buffers[Index]
	Scalar              // Program.Scalars[Index]
	Const               // the scalar Value
	BatchSize           // the number of examples in the batch
	Iota                // 0, 1, 2, ... along the only axis

	// Elementwise operations. An operand is a scalar or has the result's rank, and its axes of length 1 broadcast.
	// NaN propagates through all but the comparisons, Sign and the unchosen side of Mask and Where.

	Detach // x itself; it only stops the gradient
	Abs
	Sign
	Sqrt
	Exp
	Log
	Tanh
	Sigmoid
	Softplus // log(1 + eˣ)
	Erf
	Sin
	Cos
	Floor
	GELU
	GELUTanh // x·sigmoid(GELUTanhLinear·x + GELUTanhCubic·x³)
	SiLU
	ReLU
	Add
	Sub
	Mul
	Div
	Max
	Min
	Greater  // 1 or 0
	Equal    // 1 or 0
	Mask     // g, y: g where y > 0, else 0
	GELUGrad // g, x: g times the slope of GELU at x
	GELUTanhGrad
	SiLUGrad
	DropoutMask // a, b, scale: scale where u·scale < 1, else 0. u from [0, 1) is a hash of the bits of a and b.
	Where       // c, a, b: a where c > 0, else b

	// Data movement.

	Reshape
	Transpose // often moves only axes of length 1, and then no data
	Broadcast // as an elementwise operand does
	Slice     // the part of Axis that starts at From
	Pad       // zeros, with the operand at From along Axis
	Concat    // a, b along Axis
	Gather    // table [v, d], index [n]: [n, d]. An index out of range gives zeros.
	Scatter   // rows [n, d], index [n]: [v, d], the sum of the rows with each index

	// Reductions. Sum and ReduceMax keep each of Axes, with length 1.

	Sum
	ReduceMax
	LogSoftmax       // along the last axis
	CrossEntropy     // logits [n, c], labels [n]: [n]. A logit may be -Inf. A label out of range gives NaN.
	CrossEntropyGrad // logits, labels, g [n]: g·(softmax − one-hot)

	// Matmul, convolution and pooling. Images are [n, ...positions, c] and filters [out, ...size, in/groups].

	MatMul          // a [..., m, k], b [..., k, n] before any transposition, with equal leading axes
	Conv            // x, filters
	ConvInputGrad   // g, filters
	ConvExampleGrad // g, x: [n, weights], the ConvFilterGrad of each image
	ConvFilterGrad  // g, x
	MaxPool         // x; padding is ignored
	MaxPoolGrad     // g, x, y: each g goes to the first maximum of its window
	AvgPool         // x; padding counts as zeros
	Resample        // x: a linear map along Axis; see [Attr.ResamplingTable]
	ResampleGrad    // g
	AvgPoolGrad     // g

	// Recurrences from a zero state, with PyTorch's gate order. x is the input already projected, biases included.
	// The result is a tape whose first h columns are the hidden states; the rest belongs to the backend.

	LSTM     // x [n, t, 4h], w [4h, h]: [n, t, 6h]
	LSTMGrad // g [n, t, h], tape, w: the gradient of x
	GRU      // x [n, t, 3h], w [3h, h], b [h], the bias inside the reset gate's product: [n, t, 5h]
	GRUGrad  // g [n, t, h], tape, w: [n, t, 4h], the gradients of x's three parts, then that of wₙh + b

	// Norms along the last axis, without weight and bias. Value is added to the variance.

	LayerNorm
	LayerNormGrad // g, x
	RMSNorm
	RMSNormGrad // g, x

	// Attention. [AttentionQueries] lists the operands.

	Attention
	AttentionGrad // the gradient of operand Index; that of the bias has the shape of the scores

	// The parts of batch and group norm. x is [n, ..., c]. Its coefficients are [1, 3c], or [n, 3c] with a row for each
	// example: the centers, the scales and the shifts of the channels.

	Moments                // x: [1, 2c] or [n, 2c], the means and then the biased variances
	Rescale                // x, coefficients: (x − center)·scale + shift
	RescaleInputGrad       // g, x, coefficients
	RescaleCoefficientGrad // g, x, coefficients

	// Indexing along Axis. The other axes of the operands and the result are equal. An index out of range is skipped.

	GatherElements  // x, index: the shape of index
	ScatterElements // x, index, of one shape: the sum of the elements with each index
	PrefixSum       // inclusive running sums
	SuffixSum       // the same from the end

	numOps
)

// The coefficients of [GELUTanh].
const (
	GELUTanhLinear = 2 * math.Sqrt2 / math.SqrtPi
	GELUTanhCubic  = 0.044715 * GELUTanhLinear
)

// The multipliers of [DropoutMask]. In int32, x = (a ^ b)·first, then x = (x ^ x>>16)·second, and u = (x>>8)/2²⁴ + ½.
const (
	DropoutHashFirst  = 0x7feb352d
	DropoutHashSecond = 0x46ca68b5
)

var ops = [numOps]struct {
	name  string
	arity int
}{
	Input: {"Input", 0}, Uniform: {"Uniform", 0}, Load: {"Load", 0}, Scalar: {"Scalar", 0}, Const: {"Const", 0},
	BatchSize: {"BatchSize", 0}, Iota: {"Iota", 0},

	Detach: {"Detach", 1}, Abs: {"Abs", 1}, Sign: {"Sign", 1}, Sqrt: {"Sqrt", 1}, Exp: {"Exp", 1}, Log: {"Log", 1},
	Tanh: {"Tanh", 1}, Sigmoid: {"Sigmoid", 1}, Softplus: {"Softplus", 1}, Erf: {"Erf", 1}, ReLU: {"ReLU", 1},
	Sin: {"Sin", 1}, Cos: {"Cos", 1}, Floor: {"Floor", 1}, GELU: {"GELU", 1}, GELUTanh: {"GELUTanh", 1}, SiLU: {"SiLU", 1},
	GELUGrad: {"GELUGrad", 2}, GELUTanhGrad: {"GELUTanhGrad", 2}, SiLUGrad: {"SiLUGrad", 2}, DropoutMask: {"DropoutMask", 3},
	Add: {"Add", 2}, Sub: {"Sub", 2}, Mul: {"Mul", 2}, Div: {"Div", 2}, Max: {"Max", 2}, Min: {"Min", 2},
	Greater: {"Greater", 2}, Equal: {"Equal", 2}, Mask: {"Mask", 2}, Where: {"Where", 3},

	Reshape: {"Reshape", 1}, Transpose: {"Transpose", 1}, Broadcast: {"Broadcast", 1}, Slice: {"Slice", 1},
	Pad: {"Pad", 1}, Concat: {"Concat", 2}, Gather: {"Gather", 2}, Scatter: {"Scatter", 2},

	Sum: {"Sum", 1}, ReduceMax: {"ReduceMax", 1}, LogSoftmax: {"LogSoftmax", 1},
	CrossEntropy: {"CrossEntropy", 2}, CrossEntropyGrad: {"CrossEntropyGrad", 3},

	MatMul: {"MatMul", 2}, Conv: {"Conv", 2}, ConvInputGrad: {"ConvInputGrad", 2}, ConvFilterGrad: {"ConvFilterGrad", 2},
	ConvExampleGrad: {"ConvExampleGrad", 2},
	MaxPool:         {"MaxPool", 1}, MaxPoolGrad: {"MaxPoolGrad", 3}, AvgPool: {"AvgPool", 1}, AvgPoolGrad: {"AvgPoolGrad", 1},
	Resample: {"Resample", 1}, ResampleGrad: {"ResampleGrad", 1},

	LSTM: {"LSTM", 2}, LSTMGrad: {"LSTMGrad", 3}, GRU: {"GRU", 3}, GRUGrad: {"GRUGrad", 3},

	GatherElements: {"GatherElements", 2}, ScatterElements: {"ScatterElements", 2}, PrefixSum: {"PrefixSum", 1}, SuffixSum: {"SuffixSum", 1},

	LayerNorm: {"LayerNorm", 1}, LayerNormGrad: {"LayerNormGrad", 2}, RMSNorm: {"RMSNorm", 1}, RMSNormGrad: {"RMSNormGrad", 2},
	Attention: {"Attention", 6}, AttentionGrad: {"AttentionGrad", 7},

	Moments: {"Moments", 1}, Rescale: {"Rescale", 2}, RescaleInputGrad: {"RescaleInputGrad", 3},
	RescaleCoefficientGrad: {"RescaleCoefficientGrad", 3},
}

func (op Op) String() string { return ops[op].name }

// Arity returns the number of operands.
func (op Op) Arity() int { return ops[op].arity }

// Elementwise reports whether each element of the result depends only on the same element of each operand.
func (op Op) Elementwise() bool { return Detach <= op && op <= Where }

// ListZeroFactors returns the operands whose zeros make the corresponding terms of the result zero.
func (op Op) ListZeroFactors() []int {
	switch op {
	case Mul, MatMul:
		return []int{0, 1}
	case Reshape, Transpose, Sum, Div, Mask, GELUGrad, GELUTanhGrad, SiLUGrad, LayerNormGrad, RMSNormGrad:
		return []int{0}
	case AttentionGrad:
		return []int{AttentionResultGrad}
	}
	return nil
}
