"""GPU code built from our own source, and writers of the containers that hold such code."""

import struct
import subprocess
import zlib
from functools import cache

import lz4.block
import msgspec
import zstandard

CUDA = r"""
extern "C" __global__ void __launch_bounds__(128) rows(int n, const float* x, float* y) {
    __shared__ float part[3000];
    float sum = 0;
    #pragma unroll 1
    for (int i = 0; i < n; i++) {
        #pragma unroll 1
        for (int j = 0; j < i + n; j++) sum += x[i * n + j] * SCALE;
        part[i] = sum;
    }
    __syncthreads();
    y[threadIdx.x] = part[threadIdx.x];
}
template <typename T> __global__ void indexed(T* out, int at) {
    T own[64];
    for (int i = 0; i < 64; i++) own[i * at & 63] = out[i];
    out[0] = own[at & 63];
}
template __global__ void indexed<float>(float*, int);
template __global__ void indexed<int>(int*, int);
extern "C" __global__ void product(const unsigned* a, float* d) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]));
}
"""
CUDA_KERNELS = {"rows", "product", "_Z7indexedIfEvPT_i", "_Z7indexedIiEvPT_i"}


@cache
def compile_cuda(arch="sm_90", scale="2.0f", file="ours.cu", source=CUDA, options=("-lineinfo",)):
    """Compile CUDA to a cubin, or for `compute_90` to PTX."""
    from cuda.bindings import nvrtc

    program = nvrtc.nvrtcCreateProgram(source.encode(), file.encode(), 0, [], [])[1]
    options = [option.encode() for option in (f"-arch={arch}", f"-DSCALE={scale}", *options)]
    assert not nvrtc.nvrtcCompileProgram(program, len(options), options)[0]
    kind = "PTX" if arch.startswith("compute") else "CUBIN"
    code = bytearray(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{kind}")(program, code)
    return bytes(code)


# As in Tensile's kernels: no symbol size, labels left in, zeros after the end, a v_cmpx that writes SGPRs.
_AMD_KERNEL = """
.text
.globl "{name}"
.p2align 8, 0
.type "{name}",@function
"{name}":
  s_load_dwordx2 s[2:3], s[0:1], 0x0
  v_cmpx_lt_u32_e64 s[4:5], v0, v{register}
MainLoop{number}:
  v_mfma_f32_16x16x16f16 a[0:3], v[0:1], v[2:3], a[0:3]
  {extra}
  s_sub_u32 s2, s2, 1
  s_cbranch_scc0 MainLoop{number}
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel "{name}"
  .amdhsa_next_free_vgpr 128
  .amdhsa_next_free_sgpr 8
  .amdhsa_accum_offset 8
  .amdhsa_group_segment_fixed_size 1024
.end_amdhsa_kernel
"""
_AMD_NOTE = """
  - {{.name: "{name}", .symbol: "{name}.kd", .vgpr_count: 8, .sgpr_count: 14, .group_segment_fixed_size: 1024,
     .private_segment_fixed_size: 0, .kernarg_segment_size: 8, .kernarg_segment_align: 8, .wavefront_size: 64,
     .max_flat_workgroup_size: 256, .vgpr_spill_count: 2, .sgpr_spill_count: 1}}"""


def assemble_amd(program, path, names, *, register=1, extra="", dwarf=None):
    """Assemble and link gfx90a kernels into `path`. `program` finds a tool."""
    kernels = (
        _AMD_KERNEL.format(name=name, number=i, register=register, extra=extra)
        for i, name in enumerate(names)
    )
    notes = "".join(_AMD_NOTE.format(name=name) for name in names)
    source, unlinked = path.with_suffix(".s"), path.with_suffix(".unlinked")
    source.write_text(
        "".join(kernels)
        + f".amdgpu_metadata\n---\namdhsa.version: [1, 1]\namdhsa.kernels:{notes}\n...\n.end_amdgpu_metadata\n"
    )
    options = [
        "-triple=amdgcn-amd-amdhsa",
        "-mcpu=gfx90a",
        "-filetype=obj",
        *["-g", f"-dwarf-version={dwarf}"] * bool(dwarf),
    ]
    subprocess.run([program("llvm-mc-14"), *options, source, "-o", unlinked], check=True)
    subprocess.run([program("ld.lld-14"), "-shared", unlinked, "-o", path], check=True)
    unlinked.unlink()
    return path


def host_object(program, path, **sections):
    """Compile a host object with these bytes in sections of these names, less their dot."""
    lines = []
    for name, data in sections.items():
        lines += [f'.section .{name},"a"', ".byte " + ",".join(map(str, data))]
    subprocess.run(
        [program("cc"), "-c", "-x", "assembler", "-", "-o", path],
        input="\n".join([*lines, ""]).encode(),
        check=True,
    )
    return path


def bundle(*objects):
    ids = [b"host-x86_64-unknown-linux--", *(b"hipv4-amdgcn-amd-amdhsa--gfx90a" for _ in objects)]
    table, body = b"", b""
    for name, code in zip(ids, [b"", *objects], strict=True):
        table += struct.pack("<QQQ", 512 + len(body), len(code), len(name)) + name
        body += code
    return (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(ids)) + table).ljust(512, b"\0") + body


def ccob(raw, version=3, codec="zstd", *, packed=None, raw_size=None):
    packed = packed or (zstandard.compress(raw) if codec == "zstd" else zlib.compress(raw))
    layout = {1: "<I8x", 2: "<II8x", 3: "<QQ8x"}[version]
    total = [8 + struct.calcsize(layout) + len(packed)] * (version > 1)
    sizes = struct.pack(layout, *total, raw_size or len(raw))
    return b"CCOB" + struct.pack("<HH", version, codec == "zstd") + sizes + packed


def kpack(members, scheme="zstd-per-kernel"):
    table = {"compression_scheme": scheme, "zstd_offset": 64, "blobs": [], "toc": {}}
    body = b"" if scheme == "none" else struct.pack("<I", len(members))
    for ordinal, (name, code) in enumerate(members.items()):
        table["toc"][name] = {"gfx90a": {"type": "hsaco", "ordinal": ordinal, "original_size": len(code)}}
        if scheme == "none":
            table["blobs"].append({"offset": 64 + len(body), "size": len(code)})
            body += code
        else:
            frame = zstandard.compress(code)
            body += struct.pack("<I", len(frame)) + frame
    return struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(body)) + body + msgspec.msgpack.encode(table)


def fatbin(*codes, codec=None, sm=90, raw_size=None):
    body = b""
    for code in codes:
        packed = {
            None: code,
            "zstd": zstandard.compress(code),
            "lz4": lz4.block.compress(code, store_size=False),
        }[codec]
        padded = packed + bytes(-len(packed) % 8)
        flags = {None: 0, "lz4": 0x2000, "zstd": 0x8000}[codec]
        kind = 2 if code.startswith(b"\x7fELF") else 1
        body += struct.pack(
            "<HHIQI8xI8xQ8xQ", kind, 0x101, 64, len(padded), len(packed), sm, flags, raw_size or len(code)
        )
        body += padded
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body
