"""The error that selects the torch backend."""


class UntraceableError(Exception):
    """The native engine cannot reproduce `operation`, so PyTorch must do the training."""

    def __init__(self, operation: str, reason: str) -> None:
        super().__init__(operation, reason)
        self.operation = operation
        self.reason = reason

    def __str__(self) -> str:
        return f"cannot trace {self.operation}: {self.reason}"
