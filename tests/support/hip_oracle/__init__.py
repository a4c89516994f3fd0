"""Asks the real rocBLAS and hipBLASLt which kernels they launch, over a stand-in for the HIP runtime."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
LIBS = "usr/lib/x86_64-linux-gnu"
# The target, compute units, whether it is an APU, the two clocks in kHz, and the LDS.
GPUS = {
    "MI210": "gfx90a:sramecc+:xnack- 104 0 1700000 1600000 65536",
    "MI300X": "gfx942:sramecc+:xnack- 304 0 2100000 1300000 65536",
    "MI300A": "gfx942:sramecc+:xnack- 228 1 2100000 1300000 65536",
    "MI350X": "gfx950:sramecc+:xnack- 256 0 2200000 1900000 163840",
    "MI355X": "gfx950:sramecc+:xnack- 256 0 2400000 2000000 163840",
    "gfx1100": "gfx1100 48 0 2500000 1250000 65536",
    "gfx1151": "gfx1151 20 1 2900000 1000000 65536",
    "gfx1201": "gfx1201 32 0 2400000 1258000 65536",
}


class Served(NamedTuple):
    """A call as the library logged it, and each launch's kernel, workgroups and workgroup size."""

    line: str | None
    launches: list[tuple[str, int, int]]


class Oracle:
    """`system` has the unpacked packages of the C and C++ libraries that the real one needs."""

    def __init__(self, library, headers, system, scratch):
        self._library, self._system, self._scratch = library, system, scratch
        needs = subprocess.run(["readelf", "-dW", "--dyn-syms", library], capture_output=True, check=True)
        text = needs.stdout.decode()
        versions = dict(re.findall(r"UND (\w+)@((?:hip|ROCTX)_[\d.]+)", text))
        (scratch / "rest.c").write_text(
            "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in versions)
        )
        (scratch / "versions").write_text(
            "".join(
                f"{version} {{ {' '.join(f'{name};' for name in versions if versions[name] == version)} }};\n"
                for version in set(versions.values())
            )
        )
        for name in re.findall(r"\[(lib(?:amdhip|roctx)64\.so\.\d+)\]", text):
            options = [
                "-shared",
                "-fPIC",
                "-D__HIP_PLATFORM_AMD__",
                f"-I{headers}/usr/include",
                "-Wl,--version-script=versions",
            ]
            subprocess.run(
                ["gcc", *options, HERE / "runtime.c", "rest.c", "-o", name], cwd=scratch, check=True
            )

    def serve(self, gpu, calls, folder, **variables):
        """Make the calls with the Tensile files of `folder`."""
        places = [self._scratch, *(package / LIBS for package in self._system)]
        loader = next(path for place in places for path in place.glob("ld-linux-x86-64.so.2"))
        variables |= dict.fromkeys(("ROCBLAS_TENSILE_LIBPATH", "HIPBLASLT_TENSILE_LIBPATH"), str(folder))
        variables |= {"STANDIN_GPU": GPUS[gpu], "ROCBLAS_LAYER": "2", "HIPBLASLT_LOG_MASK": "32"}
        self.output = subprocess.run(
            [
                loader,
                "--library-path",
                ":".join(map(str, places)),
                sys.executable,
                HERE / "caller.py",
                self._library,
            ],
            input="\n".join(map(json.dumps, calls)),
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        ).stdout
        parts = re.split(r"(?m)^status \d+$", self.output)[:-1]
        assert len(parts) == len(calls), self.output[-2000:]
        return [
            Served(
                next(iter(re.findall(r"\w+-bench .*", part)), None),
                [
                    (name, int(groups), int(size))
                    for name, groups, size in re.findall(r"launch (\S+) (\d+) (\d+)", part)
                ],
            )
            for part in parts
        ]
