"""The GEMMs of a PyTorch trace."""

from kernelscope import list_gemms


def test_each_operator_is_a_call_with_its_own_kernels_time(shared_data):
    two, old = (
        list_gemms(shared_data / f"faults/profiles/{name}.json").gemms for name in ("two_gemms", "old_ids")
    )
    assert [(row.gemm.m, row.calls) for row in two] == [(4096, 1), (1024, 1), (1024, 1)]
    assert (old[0].gemm.m, old[0].total_ns) == (4096, 200_000)
