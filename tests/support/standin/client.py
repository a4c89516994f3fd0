"""A program for the stand-in of modules.c. It runs its argument, which is Python, among these helpers."""

import ctypes
import os
import struct
import sys
from ctypes import byref, c_int, c_uint64, c_void_p
from pathlib import Path

library = ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
library.standin_node.restype = c_void_p
KINDS = {"copy": 1, "child": 4, "event": 7, "alloc": 10, "conditional": 13}


def call(name, *arguments):
    """VIA says how the function is found: by dlsym, or by cuGetProcAddress with these flags."""
    if not (via := os.environ.get("VIA")):
        return getattr(library, name)(*arguments)
    found, base = c_void_p(), name.partition("_")[0].encode()
    library.cuGetProcAddress_v2(base, byref(found), 13000, c_uint64(int(via)), None)
    return ctypes.CFUNCTYPE(c_int)(found.value)(*arguments)


def made(name, *arguments):
    handle = c_void_p()
    assert not (error := call(name, byref(handle), *arguments)), f"{name} gave {error}"
    return handle


def load(path, loader="cuModuleLoadData", *, wrapped=False):
    image = Path(path).read_bytes()
    if wrapped:
        image = struct.pack("<IIQQ", 0x466243B1, 1, ctypes.cast(kept := image, c_void_p).value, 0)
        assert kept
    source = path.encode() if loader in ("cuModuleLoad", "cuLibraryLoadFromFile") else image
    return made(loader, source, *[None] * 5, 7)


def function(module, name):
    return made("cuModuleGetFunction", module, name.encode())


def kernel(loaded, name):
    return made("cuLibraryGetKernel", loaded, name.encode())


def launch(handle, launcher="cuLaunchKernel"):
    assert not call(launcher, handle, *range(1, 8), None, None, None)


def launch_ex(handle, *attributes):
    packed = ctypes.create_string_buffer(b"".join(struct.pack("<QQ56x", *one) for one in attributes))
    config = struct.pack("<7I4xQQQ", *[1] * 7, 0, ctypes.addressof(packed), len(attributes))
    assert not call("cuLaunchKernelEx", config, handle, None, None)


def state(name):
    return c_int.in_dll(library, name)


def graph(nodes, edges=None):
    """A node is a kernel, a kind, or either with its attribute or child. An edge is two indices, and a port if any."""
    whole = made("cuGraphCreate", 0)
    whole.nodes = []
    for node in nodes:
        what, detail = node if isinstance(node, tuple) else (node, 0)
        arguments = (KINDS[what], detail or None, 0) if isinstance(what, str) else (0, what, detail)
        whole.nodes.append(c_void_p(library.standin_node(whole, *arguments)))
    for first, second, *port in [(i, i + 1) for i in range(len(nodes) - 1)] if edges is None else edges:
        data = struct.pack("BxB5x", sum(port), any(port))
        ends = byref(whole.nodes[first]), byref(whole.nodes[second])
        assert not library.cuGraphAddDependencies_v2(whole, *ends, data, 1)
    return whole


def instantiate(whole, flags=0):
    return made("cuGraphInstantiateWithFlags", whole, c_uint64(flags))


def replay(executable):
    assert not call("cuGraphLaunch", executable, None)


def recorded(path, names):
    """Let the stand-in for CUPTI see these kernels run as a graph."""
    cupti = ctypes.CDLL("libcupti.so.13")
    cupti.standin_load.restype = c_void_p
    library.cuInit(0)
    handles = [c_void_p(cupti.standin_load(path.encode(), name.encode())) for name in names]
    cupti.standin_capture(1)
    for handle in handles:
        cupti.standin_launch(handle)
    cupti.standin_capture(0)
    cupti.standin_replay()


exec(sys.argv[1])
