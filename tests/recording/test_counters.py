"""`record` with rocprofv3 and Nsight Compute. Stand-ins write the files that those tools write."""

import csv
import io
import subprocess
from collections import Counter

import pytest

from kernelscope import KernelscopeError, analyze, open_capture
from kernelscope.core.environment import Environment
from kernelscope.launch.program import run_program
from kernelscope.profile.readers.ncu_report import find_ncu
from kernelscope.recording.counter_passes import LIMITS, block_of, plan_passes, wanted_counters
from kernelscope.recording.ncu import Ncu
from kernelscope.recording.recorder import CounterRequest

from support.amd_tools import ROCPROFV3

GEMM = (
    "rocblas-bench -f gemm -r f32_r --transposeA N --transposeB N -m 8 -n 16 -k 32 --lda 8 --ldb 32 --ldc 8"
)


def test_amd_trace_counters_and_gemms(tmp_path, install, cli):
    install("rocprofv3", ROCPROFV3)
    program = ["sh", "-c", f'[ "$ROCBLAS_LAYER" != 2 ] || echo {GEMM} > "$ROCBLAS_LOG_BENCH_PATH"']
    outcome = cli("record", "-o", tmp_path / "c", "--counters", "17.3", "--", *program)
    assert outcome.code == 0, outcome.err
    assert "pass 2 of 2" in outcome.err
    analysis = analyze(tmp_path / "c")
    [kernel] = analysis.kernels
    assert (kernel.name, kernel.total_ns, kernel.metrics["l2_hit_rate"].pooled) == ("_Z1fv", 2000, 75)
    assert not analysis.metrics["l2_hit_rate"].mixed_replays
    assert cli("gemm", "list", tmp_path / "c", "--json").json["gemms"][0]["n"] == 16


@pytest.mark.parametrize(("pattern", "counted"), [(r"^f\(\)", True), ("_Z1f", True), ("at::native", False)])
def test_amd_filters_by_the_name_in_the_source_or_the_symbol(tmp_path, install, cli, pattern, counted):
    install("rocprofv3", ROCPROFV3)
    assert (
        cli("record", "-o", tmp_path / "c", "--counters", "SQ_WAVES", "-k", pattern, "--", "true").code == 0
    )
    assert bool(open_capture(tmp_path / "c").counters.replay) == counted


def test_amd_keeps_the_trace_when_a_replay_fails(tmp_path, install, cli):
    install("rocprofv3", ROCPROFV3)
    assert (
        cli("record", "-o", tmp_path / "c", "--counters", "--", "sh", "-c", '[ "$ROCBLAS_LAYER" ]').code == 0
    )
    capture = open_capture(tmp_path / "c")
    assert (capture.info.partial, len(capture.dispatches), dict(capture.counters.replay)) == (True, 2, {})
    assert cli("record", "-o", tmp_path / "c", "--", "sh", "-c", "exit 7").code == 7


@pytest.mark.parametrize("arch", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100"])
def test_passes_stay_within_the_hardware(arch):
    sets = wanted_counters(arch, (), ())
    passes = plan_passes(sets)
    counters = [counter for one in passes for counter in one]
    assert sorted(counters) == sorted(set().union(*sets))
    assert all(
        count <= LIMITS[block] for one in passes for block, count in Counter(map(block_of, one)).items()
    )
    needed = max(-(-count // LIMITS[block]) for block, count in Counter(map(block_of, counters)).items())
    assert len(passes) <= needed + 1
    unit = "GL2C" if arch == "gfx1100" else "TCC"
    assert any({f"{unit}_HIT_sum", f"{unit}_MISS_sum"} <= set(one) for one in passes)


NCU = """
import pathlib
if "--import" in sys.argv:
    sys.exit(print(pathlib.Path(sys.argv[2]).read_text()))
after = lambda flag: pathlib.Path(sys.argv[sys.argv.index(flag) + 1])
after("--log-file").write_text({log!r})
if {table!r}:
    after("--export").with_suffix(".ncu-rep").write_text(pathlib.Path({table!r}).read_text())
sys.exit({code})
"""


def record_counters(scratch):
    recorder = Ncu(Environment(), CounterRequest())
    with recorder.record(
        ["true"], lambda words, variables, _: run_program(words, variables), scratch
    ) as capture:
        return capture


def test_nvidia_counters_are_kept_when_the_program_fails(install, shared_data, tmp_path):
    table = str(shared_data / "profiles/ncu/h100_sweep180_raw_base_units.csv")
    install(
        "ncu", NCU.format(log="==ERROR== The application returned an error code (3).", table=table, code=3)
    )
    capture = record_counters(tmp_path)
    assert (capture.info.exit_code, capture.info.partial, len(capture.dispatches)) == (3, False, 186)


def test_nvidia_without_permission(install, tmp_path):
    install("ncu", NCU.format(log="==ERROR== ERR_NVGPUCTRPERM - no permission", table="", code=1))
    with pytest.raises(KernelscopeError, match="NVreg_RestrictProfilingToAdminUsers"):
        record_counters(tmp_path)


SWEEP = """
__global__ void sweep(const float4 *data, size_t count, int rounds, float *out) {
  float sum = 0;
  for (int round = 0; round < rounds; round++)
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
      sum += __ldcg(data + (i + round * 4096) % count).x;
  if (sum == 42) *out = sum;
}
int main() {
  float4 *data;
  cudaMalloc(&data, 256 << 20);
  cudaMemset(data, 0, 256 << 20);
  for (int i = 0; i < 18; i++)
    sweep<<<1056, 256>>>(data, (i % 3 == 2 ? 256 << 20 : 4 << 20) / 16, i % 3 == 2 ? 1 : 8, (float *)data);
  return cudaDeviceSynchronize();
}
"""


@pytest.mark.gpu
def test_counters_agree_with_nsight_compute(tmp_path, program, cli):
    ncu, binary = find_ncu() or program("ncu"), tmp_path / "sweep"
    (tmp_path / "sweep.cu").write_text(SWEEP)
    subprocess.run([program("nvcc"), "-arch=native", "-o", binary, tmp_path / "sweep.cu"], check=True)
    outcome = cli("record", "-o", tmp_path / "c", "--counters", "--", binary)
    assert outcome.code == 0, outcome.err
    shown = cli("analyze", tmp_path / "c", "-b", 2, 4, 17)
    [kernel] = analyze(tmp_path / "c").kernels
    print(shown.out, shown.err)

    # Nsight Compute's own rate, from the same launches, and then from a run of its own.
    name = "lts__t_sector_hit_rate.pct"
    same_run = open_capture(tmp_path / "c").counters.read([name])[name]
    assert kernel.metrics["l2_hit_rate"].mean == pytest.approx(same_run.mean(), abs=0.01)
    report = tmp_path / "own.ncu-rep"
    subprocess.run([ncu, "--clock-control", "none", "--metrics", name, "-o", report, binary], check=True)
    table = subprocess.run(
        [ncu, "--import", report, "--csv"], check=True, capture_output=True, text=True
    ).stdout
    own = [
        float(row["Metric Value"]) for row in csv.DictReader(io.StringIO(table)) if row["Metric Name"] == name
    ]
    print("ours", kernel.metrics["l2_hit_rate"], "Nsight Compute", own)
    assert kernel.metrics["l2_hit_rate"].mean == pytest.approx(sum(own) / 18, abs=3)
    assert analyze(report).kernels[0].metrics["l2_hit_rate"].mean == pytest.approx(sum(own) / 18, abs=0.01)

    assert kernel.name.startswith("_Z5sweep")
    assert [group.dispatch_count for group in kernel.groups] == [12, 6]
    assert "every third launch" in kernel.groups[1].description
    assert kernel.groups[1].metrics["dram_read_bytes"].pooled == pytest.approx(256 << 20, rel=0.1)
    for metric in ("occupancy", "l1_hit_rate", "stall_long_scoreboard", "compute_throughput", "flop_rate"):
        assert kernel.metrics[metric].pooled is not None, metric
