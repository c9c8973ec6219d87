"""Builds the anylock command into the wheel. GOOS and GOARCH choose the platform."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The command is linked statically, so it needs no particular C library.
PLATFORMS = {
    ("linux", "amd64"): "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    ("linux", "arm64"): "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    ("darwin", "amd64"): "macosx_12_0_x86_64",
    ("darwin", "arm64"): "macosx_12_0_arm64",
}


class BuildCommand(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        system, processor = subprocess.check_output(["go", "env", "GOOS", "GOARCH"], text=True).split()
        if (system, processor) not in PLATFORMS:
            return  # the wheel is for any platform, and uses the command on PATH
        self.folder = tempfile.TemporaryDirectory()
        command = os.path.join(self.folder.name, "anylock")
        subprocess.run(
            ["go", "build", "-trimpath", "-ldflags=-s", "-o", command, "./cmd/anylock"],
            cwd=Path(self.root).parents[1],
            env={**os.environ, "CGO_ENABLED": "0"},
            check=True,
        )
        build_data["force_include"][command] = "anylock/bin/anylock"
        build_data["tag"] = "py3-none-" + PLATFORMS[system, processor]
        build_data["pure_python"] = False
