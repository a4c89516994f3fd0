"""Our warp-specialized TMA and WGMMA kernel for Hopper: kernels/wgmma.cu."""
