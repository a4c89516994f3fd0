import random
from concurrent.futures import ThreadPoolExecutor

import zstandard

from kernelscope.binary.compression import unpack


def test_threads_can_unpack_at_once():
    raws = [random.Random(seed).randbytes(1 << 20).hex().encode() for seed in range(4)]
    packed = [memoryview(zstandard.compress(raw)) for raw in raws]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda data: bytes(unpack("zstd", data)), packed * 8)) == raws * 8
