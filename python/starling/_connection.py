"""Requests to Go, and Go's calls back into Python.

Callbacks run on threads that act as coroutines. Exactly one is active: it runs user code, or reads the next packet
and then handles it or activates the thread that must. So user code needs no locks, and each callback can have the
global random generators to itself.
"""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue
from typing import IO, Any, Protocol

import numpy as np

from ._errors import CallbackAborted, create_exception
from ._process import Blob, Packet, Process
from ._random import fork_generators, lend_generators

logger = logging.getLogger("starling")

Mailbox = SimpleQueue[Packet | None]  # None means that the child has exited
Send = Callable[[Any, Sequence[Blob]], Packet]
Handler = Callable[[Packet, Send], tuple[Any, Sequence[Blob]]]


class Relay(Protocol):
    """Passes some of Go's calls to other processes, so that they do not occupy a callback thread."""

    def forward_packet(self, packet: Packet) -> bool:
        """Take a packet, and return True, if it is for another process."""

    def close(self) -> None:
        """End the processes."""


class Connection:
    """A child process, with the handler of each method that it may call. It closes the shared file."""

    def __init__(self, shared_file: IO[bytes] | None = None) -> None:
        self.process = Process(shared_file)
        self.handlers: dict[str, Handler] = {}
        self.relay: Relay | None = None
        self.event_names: set[str] = set()  # of those that Go has sent
        self._shared_file = shared_file
        self._responses = Mailbox()  # and events, for the thread that makes requests
        self._mailboxes: list[Mailbox] = [self._responses]
        self._idle: list[Mailbox] = []
        self._suspended: dict[int, Mailbox] = {}  # by conversation
        self._exceptions: dict[int, BaseException] = {}  # by conversation
        self._is_closed = False
        self._start_thread(is_active=True)

    def request(
        self,
        method: str,
        body: Any = None,
        blobs: Sequence[Blob] = (),
        listeners: Mapping[str, Callable[[Any], None]] | None = None,
    ) -> Packet:
        """Make a request, and pass its events to listeners on this thread.

        An interrupt or a listener's exception cancels the request, and is raised once Go has stopped. A second one
        kills the child.
        """
        if self._is_closed:
            raise RuntimeError("the simulation is closed")
        interruption: BaseException | None = None
        with fork_generators():
            self.process.send(0, method, body, blobs)
            while True:
                try:
                    packet = self._responses.get()
                    if packet is None or packet.conversation == 0:
                        break
                    if interruption is None:
                        self._handle_event(packet, listeners or {})
                except BaseException as error:
                    if interruption is not None:
                        self.process.kill()
                        self.close()
                        raise
                    interruption = error
                    self.process.send(0, "cancel", None)
        exceptions, self._exceptions = self._exceptions, {}
        if packet is None:
            raise interruption or RuntimeError(
                f"the starling process exited with status {self.close()}; a run continues with resume=True"
            )
        failure = packet.body if packet.method == "error" else {}
        if not failure and interruption is None:
            return packet
        exception = interruption or exceptions.get(failure.get("exception", 0)) or create_exception(failure)
        if interruption is None and "exception" in failure:
            exception.add_note(f"Starling was at: {failure['message']}")
        if "directory" in failure:
            exception.add_note(f"The checkpoint of round {failure['round']} is in {failure['directory']}.")
        raise exception

    def close(self) -> int | None:
        """End the child, and with it the threads. Return its exit status."""
        self._is_closed = True
        self.handlers.clear()  # one holds the shared memory
        if self.relay:
            self.relay.close()
        if self._shared_file:
            self._shared_file.close()
        return self.process.close()

    def fail_call(self, conversation: int, error: BaseException) -> None:
        """End one of Go's calls with an error, which the request then raises."""
        if not isinstance(error, CallbackAborted):
            self._exceptions[conversation] = error
        kind = "canceled" if isinstance(error, KeyboardInterrupt) else "runtime"
        self.process.send(conversation, "error", {"kind": kind, "message": type(error).__name__, "exception": conversation})

    def _handle_event(self, packet: Packet, listeners: Mapping[str, Callable[[Any], None]]) -> None:
        name, value = packet.body["name"], packet.body["value"]
        self.event_names.add(name)
        if name == "note":
            logger.warning("%s", value)
        elif name in listeners:
            listeners[name](value)
        self.process.send(packet.conversation, "", None)

    def _start_thread(self, *, is_active: bool = False) -> Mailbox:
        mailbox = Mailbox()
        self._mailboxes.append(mailbox)
        threading.Thread(target=self._serve_calls, args=(mailbox, is_active), name="starling", daemon=True).start()
        return mailbox

    def _serve_calls(self, mailbox: Mailbox, is_active: bool) -> None:
        bit_generator = np.random.MT19937(0)  # see lend_generators
        packet = self._receive(mailbox, None) if is_active else mailbox.get()
        while packet is not None:
            np.random.set_bit_generator(bit_generator)
            self._handle_call(packet, mailbox)
            packet = self._receive(mailbox, None)

    def _handle_call(self, call: Packet, mailbox: Mailbox) -> None:
        def send(body: Any, blobs: Sequence[Blob]) -> Packet:
            self.process.send(call.conversation, "execute", body, blobs)
            with lend_generators():
                response = self._receive(mailbox, call.conversation)
            if response is None or response.method == "error":
                raise CallbackAborted
            return response

        try:
            self.process.send(call.conversation, "", *self.handlers[call.method](call, send))
        except BaseException as error:
            self.fail_call(call.conversation, error)

    def _receive(self, mailbox: Mailbox, conversation: int | None) -> Packet | None:
        """Return the response in conversation, or for None the next call. The caller is the active thread."""
        while True:
            try:
                packet = self.process.receive()
            except (EOFError, OSError, ValueError):
                for other in self._mailboxes:
                    other.put(None)
                return None
            if packet.conversation == 0 or packet.method == "event":
                self._responses.put(packet)
                continue
            if self.relay and self.relay.forward_packet(packet):
                continue
            is_call = packet.method not in ("", "error")
            if conversation == (None if is_call else packet.conversation):
                return packet
            if is_call:
                target = self._idle.pop() if self._idle else self._start_thread()
            else:
                target = self._suspended.pop(packet.conversation)
            if conversation is None:
                self._idle.append(mailbox)
            else:
                self._suspended[conversation] = mailbox
            target.put(packet)
            return mailbox.get()
