"""The build hook that compiles the starling binary into a wheel."""

import json
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_MACOS_VERSION = "12_0"  # the oldest that Go supports

# Without cgo, the error of `device: cuda` tells the user to run pip instead of `go build`.
_ADVICE_VARIABLE = "github.com/starling/starling/internal/engine/gpu/xla.rebuildAdvice"
_ADVICE = 'on Linux, install a C compiler such as gcc, unset CGO_ENABLED and run pip install ".[cuda]" again'


class BinaryBuildHook(BuildHookInterface):
    """Runs `go build`. On Linux with a C compiler, the binary can load a CUDA plugin; CGO_ENABLED=0 omits that."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if shutil.which("go") is None:
            raise SystemExit("building starling-fl needs Go 1.26 or later, and PATH has no `go`; see https://go.dev/doc/install")
        settings = json.loads(subprocess.check_output(["go", "env", "-json", "GOEXE", "GOOS", "CGO_ENABLED"], cwd=self.root))
        self._temporary_directory = tempfile.TemporaryDirectory()
        package_path = f"starling/bin/starling{settings['GOEXE']}"
        output_directory = Path(self.root, "python") if version == "editable" else Path(self._temporary_directory.name)

        uses_cgo = settings["GOOS"] == "linux" and settings["CGO_ENABLED"] == "1"
        linker_flags = f"-s -w -X '{_ADVICE_VARIABLE}={_ADVICE}'"
        flags = ["-buildvcs=false", f"-ldflags={linker_flags}", f"-tags={'xla' if uses_cgo else ''}"]
        if subprocess.call(["go", "build", *flags, "-o", output_directory / package_path, "./cmd/starling"], cwd=self.root):
            advice = "; if the C compiler is the cause, set CGO_ENABLED=0 to build without GPU support" if uses_cgo else ""
            raise SystemExit(f"go build failed with the errors above{advice}")

        if version != "editable":
            build_data["force_include"][str(output_directory / package_path)] = package_path
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{_get_platform_tag(settings['GOOS'], is_static=not uses_cgo)}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._temporary_directory.cleanup()


def _get_platform_tag(system: str, *, is_static: bool) -> str:
    """Return the platforms that run the binary, which is independent of Python's version and ABI."""
    if system == "darwin":
        architecture = subprocess.check_output(["go", "env", "GOARCH"], text=True).strip()
        return f"macosx_{_MACOS_VERSION}_{architecture.replace('amd64', 'x86_64')}"
    tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    return tag.replace("linux", "manylinux2014") if is_static else tag
