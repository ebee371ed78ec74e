"""The dispatch mode that records ATen operators, above autograd, so that composite ones stay whole."""

import contextlib
import operator
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from .calls import map_leaves
from .decompositions import DECOMPOSITIONS
from .errors import UntraceableError
from .nodes import Binding, Node, Sources, Tape, iterate_nodes
from .operators import NATIVE_OPERATORS, RANDOM_SOURCES, bind_arguments, get_operator_name, normalize_operator

_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_VALUE_READS = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@dataclass(frozen=True)
class Guard:
    """A condition on a number argument, under which a recording is valid."""

    index: int
    compare: Callable[[float, float], bool]
    operand: float
    expected: bool = True


def _is_composite(func: OpOverload) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)


class Recorder(TorchDispatchMode):
    """Records one call. It stores the first failure in `error`, since the user's code might catch an exception."""

    def __init__(self, foreign_tensors: "weakref.WeakValueDictionary[int, Tensor]") -> None:
        super().__init__()
        self.tape = Tape()
        self.error: UntraceableError | None = None
        self.guards: list[Guard] = []
        self.numbers: dict[int, float] = {}
        self.inspected_buffers: set[str] = set()  # whose values Python has read
        self.allows_value_reads = False
        self._decomposed_name = ""
        self._bindings: dict[int, Binding] = {}
        self._storages: set[int] = set()
        self._foreign_tensors = foreign_tensors  # variable tensors that are not inputs of this call

    def reject(self, operation: str, reason: str) -> None:
        """Record that the call cannot be traced."""
        self.error = self.error or UntraceableError(operation, reason)

    def declare(self, tensor: Tensor, operator: str, arguments: dict[str, Any], sources: Sources = None) -> Binding:
        """Bind an input of the call to a leaf node."""
        return self._bind(tensor, self.tape.add_leaf(operator, arguments, tensor, sources))

    def read(self, tensor: Tensor) -> Node:
        """Return the node that tensor holds now."""
        return self.tape.read(self._get_binding(tensor))

    def close(self, updated_buffers: set[str]) -> None:
        """Release the tensors, and mark those that a later call must not read."""
        for key, binding in self._bindings.items():
            if not binding.node.is_constant(updated_buffers):
                self._foreign_tensors[key] = binding.tensor
        self._bindings.clear()

    def check_value_read(self, operation: str, tensor: Tensor) -> None:
        """Handle Python's reading of a tensor's values, which only constants and number arguments allow."""
        node = self.read(tensor)
        if node.sources is None:
            if not self.allows_value_reads:
                self.reject(operation, "Python reads a value that depends on the data, the weights or random numbers")
            return
        left, right = node.arguments.get("self"), node.arguments.get("other")
        if operation == "is_nonzero" and node.operator == "argument":
            self._add_guard(node.arguments["index"], operator.ne, 0)
        elif node.operator in _COMPARISONS and left and left.operator == "argument" and isinstance(right, int | float):
            self._add_guard(left.arguments["index"], _COMPARISONS[node.operator], right)
        else:
            for source in node.sources:
                if isinstance(source, str):
                    self.inspected_buffers.add(source)
                else:
                    self._add_guard(source, operator.eq, self.numbers[source])

    def _add_guard(self, index: int, compare: Callable[[float, float], bool], operand: float) -> None:
        self.guards.append(Guard(index, compare, operand, compare(self.numbers[index], operand)))

    def _bind(self, tensor: Tensor, node: Node, base: Binding | None = None) -> Binding:
        binding = self._bindings[id(tensor)] = Binding(tensor, node, base, base.node if base else None)
        if node.sources is None and tensor.layout == torch.strided and tensor.numel():
            self._storages.add(tensor.untyped_storage().data_ptr())
        return binding

    def _get_binding(self, tensor: Tensor) -> Binding:
        if binding := self._bindings.get(id(tensor)):
            return binding
        if id(tensor) in self._foreign_tensors:
            self.reject("Python state", "it reads a tensor of an earlier call, or of the original module by a closure")
        elif tensor.layout != torch.strided:
            self.reject(str(tensor.layout), "only dense tensors are supported")
        elif tensor.untyped_storage().data_ptr() in self._storages:
            self.reject("a shared storage", "a tensor aliases another without a view operation")
        binding = self.declare(tensor, "captured", {}, frozenset())
        binding.read_only_name = "a tensor that is neither a buffer nor computed in the call"
        return binding

    def _read_operand(self, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        node = self.read(argument)
        if node.requires_grad and not torch.is_grad_enabled():
            return self.tape.add("detach", {"self": node}, argument)
        return node

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = get_operator_name(func)
        if name in _VALUE_READS:
            for tensor in (argument for argument in args if isinstance(argument, Tensor)):
                self.check_value_read(name.replace("_local_scalar_dense", "item"), tensor)
            return func(*args, **kwargs)
        if name == "lift_fresh":  # torch.tensor has created its argument
            result = args[0].clone()
            self._bind(result, self.read(args[0]))
            return result
        if func._schema.is_mutable:
            return self._record_in_place(func, args, kwargs)
        arguments = bind_arguments(func, args, kwargs)
        if (result := self._decompose(func, arguments, args, kwargs)) is not NotImplemented:
            return result
        operands = map_leaves(self._read_operand, arguments)
        result = func(*args, **kwargs)
        if func.is_view and isinstance(result, Tensor):
            return self._record_view(func, operands, args[0], result)
        self._record_results(func, operands, result)
        if name == "batch_norm" and arguments["training"] and arguments["running_mean"] is not None:
            for key in ("running_mean", "running_var"):
                update = {"self": operands[key], "result": self.read(result), "momentum": operands["momentum"]}
                self._write(arguments[key], self.tape.add(f"update_{key}", update, arguments[key]))
        return result

    def _decompose(self, func: OpOverload, arguments: dict[str, Any], args: Any, kwargs: Any) -> Any:
        """Run func as simpler operators, or return NotImplemented if it is recorded as it is."""
        name = get_operator_name(func)
        if name in ("lstm", "gru") and "input" in arguments:
            nodes = iterate_nodes(map_leaves(self._read_operand, arguments["hx"]))
            is_zero = all(n.sources == frozenset() and n.value is not None and not n.value.any() for n in nodes)
            arguments = {**arguments, "has_zero_state": is_zero}
        if decompose := DECOMPOSITIONS.get(name):
            with self._enter_decomposition(name):
                result = decompose(**arguments)
            if name in ("diagonal", "unfold"):  # the result is a copy, where PyTorch returns a view
                self._bind(result, self.read(result)).read_only_name = f"the result of {name}"
            if result is not NotImplemented:
                return result
        is_smoothed = name == "cross_entropy_loss" and (args[1].is_floating_point() or arguments["label_smoothing"])
        if name in NATIVE_OPERATORS and not is_smoothed:
            return NotImplemented
        if _is_composite(func):
            return self._run_composite(func, args, kwargs)
        operands = iterate_nodes(map_leaves(self._read_operand, arguments))
        if func in decomposition_table and not func.is_view and any(node.sources != frozenset() for node in operands):
            with self._enter_decomposition(name):
                return decomposition_table[func](*args, **kwargs)
        return NotImplemented

    @contextlib.contextmanager
    def _enter_decomposition(self, name: str) -> Iterator[None]:
        """Record the operators that replace one, and attribute what fails among them to its name."""
        outer_name, self._decomposed_name = self._decomposed_name, self._decomposed_name or name
        try:
            with self:
                yield
        except Exception as error:
            self.reject(self._decomposed_name, f"{type(error).__name__}: {error}")
            raise
        finally:
            self._decomposed_name = outer_name

    def _run_composite(self, func: OpOverload, args: Any, kwargs: Any) -> Any:
        with self:
            return func._op_dk(_COMPOSITE, *args, **kwargs)

    def _record_view(self, func: OpOverload, operands: dict[str, Any], base: Tensor, result: Tensor) -> Tensor:
        binding = self._get_binding(base)
        if result is base:
            result = torch.ops.aten.alias(base)
        if (node := next(iterate_nodes(operands))) is not binding.node:  # no_grad has detached it
            binding = Binding(base, node, binding, binding.node)
        self._bind(result, self.tape.add(*normalize_operator(func, operands, result), result), binding)
        return result

    def _record_results(self, func: OpOverload, operands: dict[str, Any], result: Any) -> None:
        results = [item for item in (result if isinstance(result, list | tuple) else [result]) if item is not None]
        if not results or not isinstance(results[0], Tensor):
            return
        name, arguments = normalize_operator(func, operands, results[0])
        is_random = name in RANDOM_SOURCES.values() or torch.Tag.nondeterministic_seeded in func.tags
        if self._decomposed_name and get_operator_name(func) not in NATIVE_OPERATORS:
            name = f"{self._decomposed_name} ({name})"
        if name == "cast" and arguments["self"].dtype == results[0].dtype:
            first = arguments["self"]
        else:
            first = self.tape.add(name, arguments, results[0])
            if is_random and arguments.get("dropout_p", arguments.get("dropout")) != 0:
                first.sources = first.value = None
        self._bind(results[0], first)
        for index, tensor in enumerate(results[1:], start=1):
            if isinstance(tensor, Tensor):
                self._bind(tensor, self.tape.add(f"{name}.{index}", {**arguments, "result": first}, tensor))

    def _record_in_place(self, func: OpOverload, args: Any, kwargs: Any) -> Any:
        name = get_operator_name(func)
        functional = DECOMPOSITIONS.get(name) or getattr(torch.ops.aten, name.removesuffix("_"), None)
        if functional is None and _is_composite(func):
            return self._run_composite(func, args, kwargs)
        if not name.endswith("_") or functional is None or not isinstance(args[0], Tensor):
            self.reject(func.__name__, "the native engine lacks this in-place operator")
            return func(*args, **kwargs)
        target = args[0]
        with self:
            result = functional(*args, **kwargs)
            if torch.Tag.inplace_view not in func.tags and result.dtype != target.dtype:
                result = result.to(target.dtype)
        if torch.Tag.inplace_view in func.tags:  # only the metadata changes
            self._get_binding(target).tensor = torch.ops.aten.alias(target)
            view = self._get_binding(result)
            self._bind(target, view.node, view.base)
            return func(*args, **kwargs)
        node = self.read(result)
        self.read(target)
        target.copy_(result)
        self._write(target, node)
        return target

    def _write(self, tensor: Tensor, node: Node) -> None:
        binding = self._get_binding(tensor)
        if not torch.is_grad_enabled():
            node = self.tape.keep_gradient(binding, node)
        if name := self.tape.write(binding, node).read_only_name:
            self.reject("an in-place operation", f"it modifies {name}")
