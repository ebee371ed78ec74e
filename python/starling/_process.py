"""The starling binary as a child process, and the packets of its pipes. See internal/bridge/packet.go."""

import contextlib
import json
import os
import struct
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import IO, Any, NamedTuple, cast

from _starling_binary import create_environment, find_binary

Blob = bytes | bytearray | memoryview

_HEADER = struct.Struct("<IIII")
_EXIT_TIMEOUT_SECONDS = 10

encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode_json = json.JSONDecoder().raw_decode


class Packet(NamedTuple):
    """A message from Go."""

    conversation: int
    method: str  # "" in a response, or "error" if its body is a failure
    body: Any
    blobs: list[bytearray]


def create_shared_file() -> IO[bytes]:
    """Return a file without a name, which the system deletes when the last process closes it."""
    if hasattr(os, "memfd_create"):  # only some Linux builds of Python have it
        return open(os.memfd_create("starling"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def get_inheritance_options(shared_file: IO[bytes] | None) -> tuple[int, dict[str, Any]]:
    """Return a child's descriptor of shared_file, and the options of Popen that pass it.

    They also give the child a process group of its own, so that it leaves Ctrl-C to this process.
    """
    descriptor = shared_file.fileno() if shared_file else 0
    if sys.platform == "win32":
        import msvcrt

        handles = [msvcrt.get_osfhandle(descriptor)] if shared_file else []
        for descriptor in handles:
            os.set_handle_inheritable(descriptor, True)
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
        return descriptor, {"startupinfo": startup, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return descriptor, {"pass_fds": [descriptor] if shared_file else [], "process_group": 0}


class Process:
    """The child process. It exits when its standard input closes, so it never outlives this one."""

    def __init__(self, shared_file: IO[bytes] | None) -> None:
        self.shared_descriptor, options = get_inheritance_options(shared_file)
        options["env"] = create_environment()
        self._child = subprocess.Popen(
            [find_binary(), "bridge"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 16, **options
        )
        self._writer = cast(IO[bytes], self._child.stdin)
        self._reader = cast(Any, self._child.stdout)
        self._write_lock = threading.Lock()
        self._parent_id = os.getpid()
        _open_processes.add(self)

    def send(self, conversation: int, method: str, body: Any, blobs: Sequence[Blob] = ()) -> None:
        """Write a packet. If the child has exited, receive reports that."""
        text = encode_json(body)  # ASCII
        lengths = struct.pack(f"<{len(blobs)}Q", *map(len, blobs)) if blobs else b""
        header = _HEADER.pack(conversation, len(method), len(text), len(blobs))
        with self._write_lock:
            try:
                self._writer.writelines((header + lengths + (method + text).encode(), *blobs))
                self._writer.flush()
            except (OSError, ValueError):  # a broken or a closed pipe
                pass

    def receive(self) -> Packet:
        """Read a packet. Raise EOFError if the child has exited."""
        conversation, method_length, text_length, blob_count = _HEADER.unpack(self._read(_HEADER.size))
        lengths = struct.unpack(f"<{blob_count}Q", self._read(8 * blob_count)) if blob_count else ()
        text = self._read(method_length + text_length).decode()
        body = _decode_json(text, method_length)[0] if text_length else None
        blobs = [self._read(length) for length in lengths]
        return Packet(conversation, text[:method_length], body, blobs)

    def _read(self, length: int) -> bytearray:
        buffer = bytearray(length)
        if self._reader.readinto(buffer) != length:
            self._reader.close()
            raise EOFError
        return buffer

    def close(self) -> int | None:
        """End the child, and return its exit status."""
        if os.getpid() != self._parent_id:
            return None
        _open_processes.discard(self)
        with contextlib.suppress(OSError):
            self._writer.close()
        try:
            return self._child.wait(_EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        """End the child without a checkpoint, and return its exit status."""
        self._child.kill()
        return self._child.wait()

    def detach(self) -> None:
        """Release a forked process's copy of the pipe, which would keep the child alive after its parent."""
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_descriptor, self._writer.fileno(), inheritable=False)
        os.close(null_descriptor)


_open_processes: weakref.WeakSet[Process] = weakref.WeakSet()


def _detach_processes() -> None:
    for process in _open_processes:
        process.detach()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_detach_processes)
