"""Our tiled kernel for Hopper's tensor cores and copy engine: kernels/wgmma.cu."""

from kernelscope.gemm.cuda.sources.wgmma.source import Wgmma

__all__ = ["Wgmma"]
