"""Turns the arguments of a run into an experiment in a child process."""

import inspect
import math
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

import torch
from torch import nn

from ._algorithm import Algorithm
from ._backend import BackendOptions, parse_device
from ._callbacks import AlgorithmHandler, MetricHandler, overrides_method
from ._connection import Connection, logger
from ._dataset import FederatedDataset, SharedExamples, create_section
from ._examples import Field, Layout
from ._experiment import Experiment
from ._loss import LossOption
from ._model import SAMPLE_COUNT, ModelContext, check_builtin_model, create_builtin_model
from ._pretrained import prepare_pretrained
from ._process import Packet, create_shared_file
from ._random import fork_generators
from ._sections import Sections
from ._tensors import decode_state_dict
from ._token_labels import is_copy_task
from ._torch import WorkerPool, count_default_workers, create_workload
from ._torch.workload import hash_function
from ._trace import Trace, UntraceableError, trace_model
from ._trace.calls import copy_module

Listeners = Mapping[str, Callable[[Any], None]]

_MAX_WORKER_COUNT = 4096


class Session:
    """A child process that has an experiment's data and model, and calls its algorithm and metrics.

    Attributes:
        backend: "native", or "torch" where PyTorch does the training.
    """

    def __init__(self, experiment: Experiment) -> None:
        if experiment.workers is not None and not 1 <= operator.index(experiment.workers) <= _MAX_WORKER_COUNT:
            raise ValueError(f"workers: found {experiment.workers}; expected an integer from 1 to {_MAX_WORKER_COUNT}")
        self.backend = "native"
        self._experiment = experiment
        self._sections = Sections(experiment.sections)
        self._class_count = 0
        self._examples: SharedExamples | None = None
        self._model = ModelContext(experiment.model, self._sections.batch_size)
        self._backend_options = BackendOptions(self._sections)
        self._loss = LossOption(self._sections.get_section("train"))
        self._shared_file = create_shared_file()
        self.connection = Connection(self._shared_file)
        try:
            self.connection.request("share_file", self.connection.process.shared_descriptor)
            self._add_algorithm()
            self._build_module()
            if isinstance(data := experiment.data, FederatedDataset):
                self._share_examples(SharedExamples(data, self._shared_file))
            self._sections["data"] = create_section(data) if isinstance(data, FederatedDataset) else data
            self._add_metrics()
            self._add_named_models()
            self._add_model()
        except BaseException:
            self.connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the child process, and release the shared memory even if a traceback still refers to this session."""
        self.connection.close()
        self._examples = self._loss.labels = None

    def request_with_experiment(self, method: str, listeners: Listeners | None = None, **arguments: Any) -> Packet:
        """Make a request that builds the experiment. An algorithm's loss that cannot be traced selects the torch backend."""
        try:
            return self._send_experiment(method, listeners, arguments)
        except UntraceableError as error:
            if "start" in self.connection.event_names:
                error.add_note('The run has begun on the native engine; start a new one with backend="torch".')
                raise
            cause = str(error)
        self._use_torch(cause)
        return self._send_experiment(method, listeners, arguments)

    def _send_experiment(self, method: str, listeners: Listeners | None, arguments: dict[str, Any]) -> Packet:
        body = {
            "sections": self._sections.encode(),
            "workers": operator.index(self._experiment.workers or 0),
            "class_count": self._class_count,
        }
        return self.connection.request(method, body | arguments, listeners=listeners)

    def _share_examples(self, examples: SharedExamples) -> None:
        has_custom_loss = bool(self._loss.function or self._backend_options.trainers)
        self.connection.request("share_data", examples.describe() | {"has_custom_loss": has_custom_loss})
        self.connection.handlers["read_examples"] = examples.handle_read
        self._examples, self._loss.labels = examples, examples.labels
        self._model.layout, self._model.sample = examples.layout, examples.get_sample(SAMPLE_COUNT)

    def _add_algorithm(self) -> None:
        algorithm = self._experiment.algorithm
        if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
            algorithm = self._experiment.algorithm = algorithm()
        self._sections["algorithm"] = algorithm
        if isinstance(algorithm, Algorithm):
            handler = self.connection.handlers["algorithm"] = AlgorithmHandler(algorithm, self._model)
            self._sections["algorithm"] = handler.create_section()

    def _add_metrics(self) -> None:
        section = self._sections.get_section("eval")
        if isinstance(section.get("metrics"), list | tuple):
            handler = self.connection.handlers["compute_metric"] = MetricHandler()
            section["metrics"] = [handler.add_metric(m) if callable(m) else m for m in section["metrics"]]

    def _build_module(self) -> None:
        """Build the module, if the model is one, and prepare a pretrained model with its data."""
        experiment, options = self._experiment, self._backend_options
        source = experiment.model.get("module") if isinstance(experiment.model, Mapping) else experiment.model
        algorithm = experiment.algorithm
        wraps_model = isinstance(algorithm, Algorithm) and overrides_method(algorithm, "build_model")
        if not callable(source):
            if self._loss.function or wraps_model:
                subject = "a function as train.loss" if self._loss.function else "build_model"
                raise ValueError(f"model: {subject} needs an nn.Module")
            self._sections["model"] = experiment.model
        elif experiment.module is None:
            with fork_generators(self._sections.seed):
                module = _check_module(source if isinstance(source, nn.Module) else source(), "the function")
                if isinstance(algorithm, Algorithm) and wraps_model:
                    module = _check_module(algorithm.build_model(copy_module(module)), "build_model")
            experiment.module = module
        else:
            return

        caller = options.find_python_key() or ("train.loss" if self._loss.function else "build_model" if wraps_model else None)
        model_options = experiment.model if isinstance(experiment.model, Mapping) else {}
        if options.forced == "torch" or "head" in model_options:
            caller = "backend" if options.forced == "torch" else "model.head"
        elif isinstance(algorithm, Algorithm) and isinstance(experiment.data, FederatedDataset):
            caller = "algorithm"  # which may trace a loss on it
        given = experiment.module if callable(source) else None
        experiment.snapshot, experiment.data = prepare_pretrained(given, model_options, experiment.data, caller)

    def _add_model(self) -> None:
        """Give Go the model section, and choose the backend."""
        experiment, options = self._experiment, self._backend_options
        if snapshot := experiment.snapshot:
            self.connection.request("select_snapshot", str(snapshot.directory))
            section = {key: value for key, value in self._get_model_options().items() if key not in ("module", "tokenizer")}
            if snapshot.frozen_names:
                section["frozen"] = [*section.get("frozen", ()), *snapshot.frozen_names]
            self._sections["model"], self._class_count = {"name": "pretrained", **section}, snapshot.class_count
        elif key := options.find_python_key():
            self._use_torch(f"{key} is Python code")
        elif options.forced == "torch" or experiment.workload:
            self._use_torch(None)
        elif experiment.module is not None:
            try:
                self._use_trace(experiment.module)
                return
            except UntraceableError as error:
                cause = str(error)
            self._use_torch(cause)  # outside the handler, so that no later exception has this one as its context

    def _use_trace(self, module: nn.Module) -> None:
        """Trace the module, and have Go verify the trace."""
        experiment, (_, sample) = self._experiment, self._prepare_examples(module)
        if experiment.trace is None:
            with torch.enable_grad():
                experiment.trace = trace_model(
                    module,
                    *sample,
                    batch_size=self._sections.batch_size,
                    loss=self._loss.function,
                    head=self._get_model_options().get("head"),
                    is_classifier=self._loss.is_classifier,
                )
        self.connection.request("verify_model", blobs=[experiment.trace.program, experiment.trace.reference])
        self._set_model_section({"name": "traced"}, experiment.trace)

    def _use_torch(self, cause: str | None) -> None:
        """Start the workers of the torch backend. cause says why the native engine cannot be used, if that is so."""
        experiment, options = self._experiment, self._backend_options
        if self._sections.get("models"):
            raise ValueError(f"models: needs the native backend, but {cause or 'backend is torch'}")
        if options.forced == "native":
            raise ValueError(f"backend: found native, but {cause}; remove backend, so that PyTorch trains the model")
        device, precision = parse_device(self._sections.get("device"))
        module = experiment.module = self._convert_builtin_model() if experiment.module is None else experiment.module
        layout, sample = self._prepare_examples(module)
        if experiment.workload is None or experiment.trace is None:
            is_only_forced = options.forced == "torch" and not options.trainers
            experiment.workload, experiment.trace = create_workload(
                module,
                layout,
                sample,
                batch_size=self._sections.batch_size,
                head=self._get_model_options().get("head"),
                loss=self._loss.function,
                is_classifier=self._loss.is_classifier,
                trainers=options.trainers,
                evaluator=options.evaluator,
                averages_all_buffers=not is_only_forced and not self._sections.get("privacy"),
            )
            experiment.workload.device, experiment.workload.precision = device, precision
            if options.forced is None:
                logger.warning("PyTorch trains this run, on the torch backend: %s", cause)
        body = {
            "workers": operator.index(experiment.workers or 0),
            "max_default_workers": count_default_workers(device),
            "file_length": os.fstat(self._shared_file.fileno()).st_size,
        }
        worker_count = self.connection.request("select_torch", body, [experiment.trace.program]).body
        WorkerPool(self.connection, experiment.workload, self._shared_file, worker_count)
        self.backend, self._model.uses_torch = "torch", True
        evaluator = options.evaluator and hash_function(options.evaluator)
        self._set_model_section({"name": "torch", "evaluator": evaluator}, experiment.trace)

    def _convert_builtin_model(self) -> nn.Module:
        """Return the equivalent of the model section, with the initial weights that Go gives it."""
        check_builtin_model(self._experiment.model, "the torch backend")
        sections = Sections({key: self._sections.get(key) for key in ("seed", "data", "model")})
        sections["train"] = {"loss": self._sections.get_section("train").get("loss")}
        self.connection.request("open", {"sections": sections.encode(), "workers": 1})
        response = self.connection.request("get_model")
        state = decode_state_dict(response.body, response.blobs)
        with fork_generators():
            module = create_builtin_model({name: tensor.shape for name, tensor in state.items()})
        module.load_state_dict(state)
        return module

    def _prepare_examples(self, module: nn.Module) -> tuple[Layout, Any]:
        """Make module the model, and return the layout of its examples and a few of them."""
        self._model.module = module
        return self._read_sample(module)

    def _read_sample(self, module: nn.Module) -> tuple[Layout, Any]:
        """Return the layout of the examples and a few of them, after shifting a causal language model's labels."""
        model = self._model
        if model.layout is None or model.sample is None:
            model.layout, model.sample = self._sample_section(module)
        if model.label_shift is None and is_copy_task(module, *model.sample):
            key = self._backend_options.find_python_key()
            if key or not self._examples:
                raise ValueError(
                    f"data: each label equals the token at its position, and {key or 'a data section'} gets no shift; give each "
                    "position the next token, as in y[:, :-1] = y[:, 1:] and y[:, -1] = -100, and use a loss that does not shift"
                )
            if shift := self._examples.shift_token_labels():
                model.label_shift, model.sample = shift, self._examples.get_sample(SAMPLE_COUNT)
                self._loss.function = self._loss.function and shift.adapt_loss(self._loss.function)
        return model.layout, model.sample

    def _get_model_options(self) -> dict[str, Any]:
        """Return the options that were given with a module, or those of a built-in model that apply to any."""
        model = self._experiment.model if isinstance(self._experiment.model, Mapping) else {}
        return {key: value for key, value in model.items() if "module" in model or key in ("frozen", "trained", "classes")}

    def _set_model_section(self, section: dict[str, Any], trace: Trace) -> None:
        """Describe the module to Go."""
        outputs = trace.output_shape
        layout = cast(Layout, self._model.layout)
        options = {key: value for key, value in self._get_model_options().items() if key not in ("module", "head")}
        self._sections["model"] = section | options
        if len(layout.inputs) > 1:
            self._sections["model"]["inputs"] = [field.name for field in layout.inputs]
        if outputs:
            self._class_count = outputs[0] if outputs[1:] == layout.label.shape else outputs[-1]
        self._loss.complete_section(math.prod(outputs))
        if len(outputs) == len(layout.label.shape) == 1 and not (self._loss.function or self._backend_options.trainers):
            self._loss.check_flat_labels(outputs[0])

    def _add_named_models(self) -> None:
        """Trace the modules of the models section."""
        if not self._sections.get_section("models"):
            return
        if self._loss.function:
            raise ValueError("train.loss: found a function, but models needs a built-in loss")
        self._sections["models"] = None  # Go cannot decode it while it holds modules
        self._sections["models"], self._class_count = self._experiment.named_modules.register(
            self.connection, self._read_sample, self._sections, self._loss.is_classifier
        )

    def _sample_section(self, module: nn.Module) -> tuple[Layout, Any]:
        """Load the data section as the module's first layer needs it, and return its layout and a few examples."""
        first_layer = next((m for m in module.modules() if list(m.parameters(recurse=False))), None)
        response = self.request_with_experiment(
            "sample_data",
            count=SAMPLE_COUNT,
            reads_tokens=isinstance(first_layer, nn.Embedding),
            channel_axis="first" if isinstance(first_layer, nn.Conv2d) else "",
        )
        layout = Layout.from_schema(response.body)
        if layout.container is dict:  # x feeds the first parameter of forward, whatever its name
            first = Field(next(iter(inspect.signature(module.forward).parameters)), *layout.inputs[0][1:])
            layout = Layout((first, *layout.inputs[1:]), layout.label, dict)
        return layout, layout.decode_blobs(response.body, response.blobs)


def _check_module(module: Any, origin: str) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise ValueError(f"model: {origin} returned {type(module).__name__}; expected an nn.Module")
    return module
