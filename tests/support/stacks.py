"""Real programs for experiments to run: conda-forge's builds, a private podman, and a one-node Slurm."""

import os
import platform
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from support.packages import HOME

NEW_LLAMA, OLD_LLAMA = "llama.cpp=9222=cpu*", "llama.cpp=6191=cpu*"
BASE = "localhost/base:1"


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def conda(program):
    """Install a package into a prefix of its own, once, and give the folder of its programs."""

    @cache
    def install(package):
        prefix = HOME / "conda" / "-".join(package.split("=")[:2])
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            output(program("micromamba"), "create", "-qy", "-p", prefix, "-c", "conda-forge", package)
            (prefix / "installed").touch()
        return prefix / "bin"

    return install


@pytest.fixture(scope="session")
def busybox_root(program, tmp_path_factory):
    """A file system that holds a static busybox and nothing else."""
    root = tmp_path_factory.mktemp("root")
    (root / "bin").mkdir()
    shutil.copy(program("busybox"), root / "bin")
    for name in set(output(root / "bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")
    return root


@pytest.fixture(scope="module")
def podman(program, missing, busybox_root):
    """Give podman a store of its own that holds BASE, and give a function that calls it."""
    program("podman"), program("runc")
    if os.geteuid():
        missing("needs root, for podman")
    # A short path, as sockets lie below it.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        home = Path(name)
        # These settings also suit a virtual machine with hybrid cgroups, whose limits cannot be raised.
        (home / "containers.conf").write_text(f"""
            [containers]
            default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
            netns = "none"
            [engine]
            runtime = "runc"
            cgroup_manager = "cgroupfs"
            events_logger = "file"
            tmp_dir = "{home}/tmp"
        """)
        (home / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{home}/store"\nrunroot = "{home}/run"\n'
        )
        patch.setenv("CONTAINERS_CONF", str(home / "containers.conf"))
        patch.setenv("CONTAINERS_STORAGE_CONF", str(home / "storage.conf"))
        with tarfile.open(home / "root.tar", "w") as archive:
            archive.add(busybox_root, ".")
        output("podman", "import", home / "root.tar", BASE)
        yield lambda *arguments: output("podman", *arguments)
        output("podman", "rm", "--all", "--force", "--time=0")


@pytest.fixture(scope="module")
def slurm(program, missing):
    """Start a cluster of this one machine, on loopback, with one pretend GPU."""
    for name in ("munged", "slurmctld", "slurmd", "sbatch"):
        program(name)
    if os.geteuid():
        missing("needs root, for Slurm")
    with ExitStack() as stack:
        home, host = Path(stack.enter_context(tempfile.TemporaryDirectory())), platform.node().split(".")[0]
        (home / "slurm.conf").write_text(_slurm_settings(home, host))
        (home / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(home / "slurm.conf"))
        output("mungekey", "-c", "-k", home / "key")

        def serve(*command, until):
            log = stack.enter_context((home / f"{command[0]}.out").open("w+"))
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.kill)
            deadline = time.monotonic() + 90
            while not until():
                assert daemon.poll() is None, Path(log.name).read_text()
                assert time.monotonic() < deadline, Path(log.name).read_text()
                time.sleep(0.1)

        def state():
            return subprocess.run(
                ["sinfo", "-ho%t"], capture_output=True, text=True, check=False
            ).stdout.strip()

        files = [f"--{kind}-file={home / kind}" for kind in ("key", "pid", "log", "seed")]
        serve("munged", "-F", "--force", f"--socket={home}/munge", *files, until=(home / "munge").exists)
        serve("slurmctld", "-D", until=state)
        serve("slurmd", "-D", until=lambda: state() == "idle")
        yield
        output("scancel", "--partition=all")


def _slurm_settings(home, host):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = one.getsockname()[1], other.getsockname()[1]
    return f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=1000 Gres=gpu:1
PartitionName=all Nodes={host} Default=YES State=UP
"""
