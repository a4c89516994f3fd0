"""Real GPU libraries from Debian and PyPI, unpacked once into build/packages (or $KERNELSCOPE_PACKAGES)."""

import os
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock

HOME = Path(os.environ.get("KERNELSCOPE_PACKAGES") or Path(__file__).parents[2] / "build" / "packages")
EVERYTHING = bool(os.environ.get("KERNELSCOPE_ALL_PACKAGES"))

ROCRAND = "debian bookworm librocrand1=5.3.3-4"
JAX = "pypi jax-rocm7-plugin==0.10.2 (cp311)"
OLD_ROCBLAS = "debian trixie librocblas0=5.5.1+dfsg-7"
ROCBLAS = "debian sid librocblas4=6.4.4-4"
HIPBLASLT = "debian sid libhipblaslt1=7.1.1+dfsg-4"
NEW_ROCBLAS = "debian experimental librocblas5=7.2.4-1~exp1"
NEW_HIPBLASLT = "debian experimental libhipblaslt1=7.2.4+dfsg-1~exp1"
HIP_HEADERS = "debian experimental libamdhip64-dev"
# What those two libraries need, in place of this machine's older ones.
NEW_SYSTEM = tuple(f"debian sid {name}" for name in ("libc6", "libstdc++6", "libgcc-s1"))
CUBLAS = "pypi nvidia-cublas==13.11.0.59"
# What every run checks. The rest is for `make test-packages`.
SMALL = (ROCRAND, JAX, OLD_ROCBLAS)
_ONLY = {OLD_ROCBLAS: ["*/TensileLibrary.dat", "*gfx90a*"]}


def marked(package, *values, name):
    """Make a test parameter that exists only in runs that take its package."""
    return [pytest.param(*values, id=name)] if EVERYTHING or package in SMALL else []


@pytest.fixture(scope="session")
def real_package(missing):
    """Download and unpack a package. Debian's sid and experimental replace their versions, so one may be gone."""

    @cache
    def get(name):
        stop = pytest.skip if name.split()[1] in ("sid", "experimental") else missing
        return unpacked(name) or stop(f"{name} is not served")

    return get


def unpacked(package):
    """Return the folder of a package, named as in ../shared/data/binaries, or None if it is not served."""
    HOME.mkdir(parents=True, exist_ok=True)
    # The parts of the suite run side by side.
    with FileLock(HOME / ".lock"):
        return _unpacked(package)


def _unpacked(package):
    words = package.split()
    folder = HOME / (f"{words[1]}-{words[2]}" if words[0] == "debian" else words[1])
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=HOME) as scratch:
            work = Path(scratch)
            (work / "files").mkdir()
            try:
                if words[0] == "debian":
                    _from_debian(words[1], words[2], work, _ONLY.get(package, []))
                else:
                    _from_pypi(words[1], work)
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"{package}: {error}", getattr(error, "stderr", ""), file=sys.stderr)
                return None
            (work / "files").rename(folder)
    return folder


def _run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def _from_pypi(requirement, work):
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--dest", work]
    _run(sys.executable, "-m", "pip", "download", *options, requirement)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        wheel.extractall(work / "files")


def _from_debian(suite, requirement, work, patterns):
    known = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    mirror = next((uri for uri in known if uri.rstrip("/").endswith("/debian")), None)
    if not mirror:
        raise OSError("apt knows no Debian mirror")
    for folder in ("lists/partial", "cache/archives/partial", "parts"):
        (work / folder).mkdir(parents=True)
    # This machine may lack a newer suite's key. The files are only ever read as data.
    (work / "sources").write_text(f"deb [trusted=yes arch=amd64 target=Packages] {mirror} {suite} main\n")
    (work / "status").touch()
    places = {
        "Etc::SourceList": "sources",
        "Etc::SourceParts": "parts",
        "State::Lists": "lists",
        "State::status": "status",
        "Cache": "cache",
    }
    apt = ["apt-get", *(f"-oDir::{name}={work / place}" for name, place in places.items())]
    _run(*apt, "update")
    _run(*apt, "download", requirement, cwd=work)
    with subprocess.Popen(
        ["dpkg-deb", "--fsys-tarfile", next(work.glob("*.deb"))], stdout=subprocess.PIPE
    ) as deb:
        subprocess.run(["tar", "-xC", work / "files", "--wildcards", *patterns], stdin=deb.stdout, check=True)
