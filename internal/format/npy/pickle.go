package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// A List is a Python list. A tuple is a []any.
type List struct{ Items []any }

// A Dict is a Python dictionary with string keys.
type Dict map[string]any

// An unpickler interprets a pickle as data. It recognizes NumPy's array types by name and executes no code. It never recurses,
// and each opcode adds at most one value, so time and memory are linear in the file size.
type unpickler struct {
	remaining []byte
	stack     []any
	marks     []int
	memo      map[uint64]any
}

// A pickleError is the panic value that Unpickle recovers and returns as an error.
type pickleError struct{ error }

var errCorrupt = errors.New("the pickle is corrupt")

// Unpickle returns the value in a pickle of built-in types and NumPy arrays, of protocol 2 to 5.
func Unpickle(pickle []byte) (value any, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = r.(pickleError).error
		}
	}()
	u := unpickler{remaining: pickle, memo: map[uint64]any{}}
	for op := u.readBytes(1)[0]; op != '.'; op = u.readBytes(1)[0] {
		if value, ok := u.readLiteral(op); ok {
			u.push(value)
		} else {
			u.execute(op)
		}
	}
	return u.pop(1)[0], nil
}

// readLiteral reads the value of an opcode that only pushes a value.
func (u *unpickler) readLiteral(op byte) (any, bool) {
	switch op {
	case 'N': // NONE
		return nil, true
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		return op == 0x88, true
	case 'K': // BININT1
		return int64(u.readUint(1)), true
	case 'M': // BININT2
		return int64(u.readUint(2)), true
	case 'J': // BININT
		return int64(int32(u.readUint(4))), true
	case 0x8a: // LONG1
		size := u.readUint(1)
		unused := 64 - 8*min(size, 8)
		return int64(u.readUint(size)<<unused) >> unused, true
	case 'G': // BINFLOAT
		return math.Float64frombits(binary.BigEndian.Uint64(u.readBytes(8))), true
	case 0x8c, 'U': // SHORT_BINUNICODE, SHORT_BINSTRING
		return string(u.readBytes(u.readUint(1))), true
	case 'X': // BINUNICODE
		return string(u.readBytes(u.readUint(4))), true
	case 'C': // SHORT_BINBYTES
		return u.readBytes(u.readUint(1)), true
	case 'B', 'T': // BINBYTES, BINSTRING
		return u.readBytes(u.readUint(4)), true
	case 0x8e: // BINBYTES8
		return u.readBytes(u.readUint(8)), true
	case ']': // EMPTY_LIST
		return &List{}, true
	case '}': // EMPTY_DICT
		return Dict{}, true
	case ')': // EMPTY_TUPLE
		return []any{}, true
	case 'h': // BINGET
		return u.memo[u.readUint(1)], true
	case 'j': // LONG_BINGET
		return u.memo[u.readUint(4)], true
	case 'c': // GLOBAL
		return resolveGlobal(u.readLine(), u.readLine()), true
	}
	return nil, false
}

func (u *unpickler) execute(op byte) {
	switch op {
	case 0x80: // PROTO
		u.readBytes(1)
	case 0x95: // FRAME
		u.readBytes(8)
	case '(': // MARK
		u.marks = append(u.marks, len(u.stack))
	case 'q': // BINPUT
		u.memo[u.readUint(1)] = u.peek()
	case 'r': // LONG_BINPUT
		u.memo[u.readUint(4)] = u.peek()
	case 0x94: // MEMOIZE
		u.memo[uint64(len(u.memo))] = u.peek()
	case 't': // TUPLE
		u.push(u.popMarked())
	case 0x85, 0x86, 0x87: // TUPLE1, TUPLE2, TUPLE3
		u.push(u.pop(int(op) - 0x84))
	case 'a': // APPEND
		u.extend(u.pop(1))
	case 'e': // APPENDS
		u.extend(u.popMarked())
	case 's': // SETITEM
		u.update(u.pop(2))
	case 'u': // SETITEMS
		u.update(u.popMarked())
	case 0x93: // STACK_GLOBAL
		name := u.pop(2)
		u.push(resolveGlobal(requireType[string](name[0]), requireType[string](name[1])))
	case 'R': // REDUCE
		call := u.pop(2)
		u.push(reduce(requireType[global](call[0]), requireType[[]any](call[1])))
	case 'b': // BUILD
		state := requireType[[]any](u.pop(1)[0])
		setState(u.peek(), state)
	default:
		panic(pickleError{fmt.Errorf("the pickle has the unsupported opcode %#x; only built-in types and NumPy arrays are read", op)})
	}
}

func (u *unpickler) extend(items []any) {
	list := requireType[*List](u.peek())
	list.Items = append(list.Items, items...)
}

func (u *unpickler) update(pairs []any) {
	require(len(pairs)%2 == 0)
	for pair := range slices.Chunk(pairs, 2) {
		if key, ok := pair[0].([]byte); ok {
			pair[0] = string(key[:min(len(key), 256)])
		}
		requireType[Dict](u.peek())[requireType[string](pair[0])] = pair[1]
	}
}

func (u *unpickler) readBytes(n uint64) []byte {
	if n > uint64(len(u.remaining)) {
		panic(pickleError{errors.New("the pickle is truncated")})
	}
	taken := u.remaining[:n:n]
	u.remaining = u.remaining[n:]
	return taken
}

func (u *unpickler) readUint(size uint64) uint64 { return decodeLittleEndian(u.readBytes(size)) }

func (u *unpickler) readLine() string {
	line, rest, found := bytes.Cut(u.remaining, []byte("\n"))
	require(found)
	u.remaining = rest
	return string(line)
}

func (u *unpickler) push(v any) { u.stack = append(u.stack, v) }

func (u *unpickler) peek() any {
	require(len(u.stack) > 0)
	return u.stack[len(u.stack)-1]
}

func (u *unpickler) pop(n int) []any {
	at := len(u.stack) - n
	require(n >= 0 && at >= 0)
	popped := slices.Clone(u.stack[at:])
	u.stack = u.stack[:at]
	return popped
}

func (u *unpickler) popMarked() []any {
	require(len(u.marks) > 0)
	mark := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.pop(len(u.stack) - mark)
}

func require(ok bool) {
	if !ok {
		panic(pickleError{errCorrupt})
	}
}

func requireType[T any](v any) T {
	t, ok := v.(T)
	require(ok)
	return t
}

// A global is the name of one of the Python objects that a pickle is allowed to reference.
type global string

type dtype struct{ order, code string }

func resolveGlobal(module, name string) global {
	switch full := strings.Replace(module, "numpy._core.", "numpy.core.", 1) + "." + name; full {
	case "numpy.ndarray", "numpy.dtype", "numpy.core.multiarray._reconstruct", "numpy.core.multiarray.scalar":
		return global(name)
	default:
		panic(pickleError{fmt.Errorf("the pickle asks for %.80q, but only NumPy arrays are read and no code is run", full)})
	}
}

// reduce emulates a call of a global, for the REDUCE opcode.
func reduce(f global, args []any) any {
	switch {
	case f == "dtype" && len(args) > 0:
		code := requireType[string](args[0])
		require(len(code) < 16)
		return &dtype{"|", code}
	case f == "_reconstruct":
		return &Array{Type: "|O8", Shape: []int{0}}
	case f == "scalar" && len(args) == 2:
		a := &Array{}
		a.setData(requireType[*dtype](args[0]), args[1])
		return a
	}
	panic(pickleError{errCorrupt})
}

// setState sets the state of a dtype or an array, for the BUILD opcode.
func setState(object any, state []any) {
	if t, ok := object.(*dtype); ok {
		require(len(state) > 1)
		t.order = requireType[string](state[1])
		require(len(t.order) == 1)
		return
	}
	require(len(state) == 5)
	a, shape := requireType[*Array](object), requireType[[]any](state[1])
	require(len(shape) <= maxRank)
	*a = Array{Fortran: state[3] == true}
	for _, d := range shape {
		a.Shape = append(a.Shape, int(requireType[int64](d)))
	}
	a.setData(requireType[*dtype](state[2]), state[4])
}

func (a *Array) setData(t *dtype, payload any) {
	a.Type = t.order + t.code
	switch payload := payload.(type) {
	case *List:
		a.Objects = payload.Items
	case string: // Python 2 pickles short byte strings as str
		require(len(payload) < 256)
		a.Data = []byte(payload)
	default:
		a.Data = requireType[[]byte](payload)
	}
	if err := a.Validate(); err != nil {
		panic(pickleError{err})
	}
}
