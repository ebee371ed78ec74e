"""Compiles and runs StableHLO on JAX's CPU client, for the Go tests that have no GPU (internal/engine/gpu/xla/xlatest).

A request on standard input and its reply on standard output are each a line of JSON, then as many bytes as its "bytes"
says. Programs and arrays stay here, under the ids that replies give them, until they are freed.
"""

import functools
import itertools
import json
import sys
from typing import Any

import jax
import numpy as np
from jax.extend import backend

DEVICE = jax.devices("cpu")[0]
objects: dict[int, Any] = {}


@functools.cache  # tests share many programs
def compiled(text: bytes) -> Any:
    return DEVICE.client.compile_and_load(text.decode(), [DEVICE], backend.get_compile_options(1, 1))


def run_program(program_id: int, argument_ids: list[int], donated_ids: list[int]) -> list[Any]:
    """JAX donates every argument that a result aliases, so the others are copied. Using a donated array again fails."""
    args = [objects[i] if i in donated_ids else jax.device_put(np.array(objects[i]), DEVICE) for i in argument_ids]
    results = jax.block_until_ready(objects[program_id].execute(args))
    objects.update(dict.fromkeys(donated_ids))
    return results


def serve(op: str, known: list[int], dims: list[int], donated: list[int], payload: bytes) -> tuple[list[Any], bytes]:
    """Returns the objects that a request makes, and the reply's bytes."""
    match op:
        case "compile":
            return [compiled(payload)], b""
        case "float32" | "int32":
            return [jax.device_put(np.frombuffer(payload, op).reshape(dims).copy(), DEVICE)], b""
        case "run":
            return run_program(known[0], known[1:], donated), b""
        case "serialize":
            return [], DEVICE.client.serialize_executable(objects[known[0]])
        case "load":
            return [DEVICE.client.deserialize_executable(payload, [DEVICE], backend.get_compile_options(1, 1))], b""
        case "read":
            return [], np.asarray(objects[known[0]]).tobytes()
        case "free":
            del objects[known[0]]
            return [], b""
    raise ValueError(f"no operation {op}")


def main() -> None:
    source, sink, ids = sys.stdin.buffer, sys.stdout.buffer, itertools.count()
    while line := source.readline():
        request = json.loads(line)
        payload = source.read(request["bytes"])
        reply: dict[str, Any]
        try:
            known, dims, donated = (request.get(key, []) for key in ("ids", "dims", "donated"))
            made, answer = serve(request["op"], known, dims, donated, payload)
            fresh = {next(ids): thing for thing in made}
            objects.update(fresh)
            reply = {"ids": list(fresh), "bytes": len(answer)}
        except Exception as error:
            reply, answer = {"error": f"{type(error).__name__}: {error}"}, b""
        sink.write(json.dumps(reply).encode() + b"\n")
        sink.write(answer)
        sink.flush()


if __name__ == "__main__":
    main()
