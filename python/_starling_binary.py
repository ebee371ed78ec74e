"""Finds and runs the starling binary. This is outside the package so that the command does not import PyTorch."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path


def find_binary() -> Path:
    """Return the path of the binary: the environment variable STARLING_BINARY, or else the one in the package."""
    packaged = Path(__file__).parent / "starling" / "bin" / ("starling.exe" if sys.platform == "win32" else "starling")
    return Path(os.environ.get("STARLING_BINARY") or packaged)


def create_environment() -> dict[str, str]:
    """Return the binary's environment variables, in which STARLING_PJRT defaults to this interpreter's CUDA plugins."""
    environment = dict(os.environ)
    spec = importlib.util.find_spec("jax_plugins")
    directories = spec.submodule_search_locations if spec else None
    plugins = [path for directory in directories or () for path in Path(directory).glob("xla_cuda*/xla_cuda_plugin.so")]
    if plugins and not environment.get("STARLING_PJRT"):
        environment["STARLING_PJRT"] = os.pathsep.join(map(str, sorted(plugins)))
    return environment


def run_command() -> None:
    """Run the binary with this process's arguments, and exit with its status."""
    arguments = [str(find_binary()), *sys.argv[1:]]
    if sys.platform == "win32":  # it has no exec, and sends Ctrl-C to the child too
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        sys.exit(subprocess.call(arguments, env=create_environment()))
    else:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the binary would inherit that
        os.execve(arguments[0], arguments, create_environment())
