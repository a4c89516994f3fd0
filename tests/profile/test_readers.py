import csv
import gzip
import io
import json
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, analyze, open_capture
from kernelscope.profile.metrics.formula import bind, constant
from kernelscope.profile.readers import column_cache
from kernelscope.profile.readers.delimited import find_header, read_records
from kernelscope.profile.readers.ncu_launches import unit_scale
from kernelscope.profile.readers.numbers import parse_number, uses_decimal_comma

from support.profiles import launch, long_rows, trace, workload, write_rows

NAME = "void f<1, 2>(int, char*)"
ROWS = [launch(id, NAME, ns=1001, TCC_HIT_sum=1500.5, TCC_MISS_sum=499.5) for id in (1, 2)]
SAVINGS = {
    "crlf and a mark": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "title and blank lines": lambda text: f"My run, Monday\n\n{text}\n\n,,,\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "a header in capitals": lambda text: text.replace(head := text.partition("\n")[0], head.upper()).encode(),
    "a header in lower case": lambda text: text.replace(
        head := text.partition("\n")[0], head.lower()
    ).encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "header again": lambda text: (text + text.partition("\n")[0]).encode(),
    "german": lambda text: "\n".join(
        ";".join(cell.replace(".5", ",5") for cell in row) for row in csv.reader(io.StringIO(text))
    ).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("rows", [ROWS, long_rows(ROWS)], ids=["wide", "long"])
def test_files_as_people_save_them(tmp_path, rows, saving):
    path = write_rows(tmp_path / "anything", rows)
    path.write_bytes(SAVINGS[saving](path.read_text()))
    [kernel] = analyze(path).kernels
    assert (kernel.name, kernel.total_ns, kernel.metrics["l2_hit_rate"].pooled) == (
        NAME,
        2002,
        pytest.approx(75.025),
    )


def test_the_gpu_is_found_under_a_row_of_units_and_a_suffix_in_capitals(tmp_path):
    folder = workload(tmp_path / "w", pmc_perf=ROWS)
    before = open_capture(folder).info
    head, row = (folder / "sysinfo.csv").read_text().splitlines()
    (folder / "sysinfo.csv").write_text(f"{head.upper()}\n,MHz\n{row}\n")
    for path in list(folder.iterdir()):
        path.rename(path.with_suffix(".CSV"))
    assert before.environment.gpus
    assert open_capture(folder).info == before


RAW_PAGE = ["ID,Kernel Name,CC,gpu__time_duration.sum", ",,,us", "0,k,9.00E+00,8"]


def test_a_raw_page_from_a_spreadsheet(tmp_path):
    (tmp_path / "raw.csv").write_text("\n".join([RAW_PAGE[0].upper(), *RAW_PAGE[1:]]))
    analysis = analyze(tmp_path / "raw.csv")
    assert (analysis.total_ns, analysis.gpus[0].arch) == (8000, "sm_90")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (RAW_PAGE[::2], "0 rows of units"),
        ([RAW_PAGE[0], ",,,(time)", *RAW_PAGE[1:]], "2 rows of units"),
        ([RAW_PAGE[0].replace("_", " "), *RAW_PAGE[1:]], "no column named like a metric"),
    ],
)
def test_a_raw_page_whose_units_or_names_are_in_doubt(tmp_path, lines, message):
    (tmp_path / "raw.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        analyze(tmp_path / "raw.csv")


def test_rocprof_v1(tmp_path):
    row = {"Index": 4, "KernelName": "k.kd", "gpu-id": 1, "grd": 1000, "wgr": 256, "L2CacheHit": 40}
    analysis = analyze(write_rows(tmp_path / "r.csv", [row | {"BeginNs": 5, "EndNs": 25, "DurationNs": 20}]))
    metrics = analysis.kernels[0].metrics
    assert (analysis.dispatches[0].id, analysis.total_ns, analysis.kernels[0].display_name) == (4, 20, "k")
    assert (metrics["grid_blocks"].mean, metrics["grid_threads"].mean) == (4, 1000)
    assert (metrics["l2_hit_rate"].pooled, metrics["l2_hit_rate"].mean) == (None, 40)


def test_long_files_of_each_pass_with_launches_in_another_order(tmp_path):
    hits = [launch(1, grid=256, TCC_HIT_sum=1), launch(2, grid=512, TCC_HIT_sum=9)]
    misses = [launch(1, grid=512, run=1, ns=2000, TCC_MISS_sum=1), launch(2, grid=256, run=1, TCC_MISS_sum=3)]
    folder = workload(
        tmp_path / "w", results_pmc_perf_0=long_rows(hits), results_pmc_perf_1=long_rows(misses)
    )
    second = folder / "results_pmc_perf_1.csv"
    second.with_suffix(".csv.gz").write_bytes(gzip.compress(second.read_bytes()))
    second.unlink()
    for path in (folder, tmp_path, workload(tmp_path / "x/y/z", pmc_perf=long_rows(hits + misses))):
        [kernel] = analyze(path, dispatch=2).kernels
        assert (kernel.metrics["l2_hit_rate"].pooled, kernel.total_ns) == (90, 1500)


def test_instances_of_a_counter_add_up(tmp_path):
    rows = long_rows([launch(1, TCC_HIT=1, TCC_MISS=2)]) + long_rows([launch(1, TCC_HIT=5, TCC_MISS=0)])
    assert analyze(write_rows(tmp_path / "c.csv", rows)).kernels[0].metrics["l2_hit_rate"].pooled == 75


def test_a_dispatch_without_a_name_still_counts(tmp_path):
    kernels = analyze(write_rows(tmp_path / "c.csv", [launch(1, ns=9), launch(2, "", ns=5)])).kernels
    assert [(kernel.display_name, kernel.total_ns) for kernel in kernels] == [("k", 9), ("(no name)", 5)]


def test_a_raw_page_that_went_through_pandas(tmp_path):
    (tmp_path / "n").write_text("ID,Kernel Name,Stream,gpu__time_duration.sum\n,,,us\n3.0,k,7.0,1.5\n")
    [dispatch] = analyze(tmp_path / "n").dispatches
    assert (dispatch.id, dispatch.stream, dispatch.duration_ns) == (3, 7, 1500)


def test_rocpd(tmp_path):
    specs = json.dumps({"cu_count": 304, "num_xcc": 8})
    database = sqlite3.connect(tmp_path / "1_results.db")
    database.executescript(f"""
        CREATE VIEW rocpd_info_agent AS
            SELECT 'GPU' type, 2 absolute_index, 'gfx942' name, 'MI300X' product_name, '{specs}' extdata;
        CREATE TABLE d (dispatch_id, start, "end");
        INSERT INTO d VALUES (2, 50, 80), (1, 10, 30);
        CREATE VIEW kernels AS SELECT *, 'k' name, 9 pid, 2 agent_abs_index, 3 stream_id, 512 grid_x, 2 grid_y,
            1 grid_z, 256 workgroup_x, 1 workgroup_y, 1 workgroup_z, dispatch_id + 40 stack_id, 0 corr_id FROM d;
        CREATE TABLE c (counter_name, value);
        INSERT INTO c VALUES ('TCC_HIT_sum', 3.0), ('TCC_MISS_sum', 1.0), ('GRBM_GUI_ACTIVE', 80.0);
        CREATE VIEW counters_collection AS SELECT *, 'k' kernel_name, 9 pid, 2 agent_abs_index, 1024 grid_size,
            256 workgroup_size FROM d, c WHERE dispatch_id = 2;
    """)
    database.close()
    for path in (tmp_path / "1_results.db", tmp_path):
        assert open_capture(path).dispatches["correlation"].to_pylist() == [41, 42]
        analysis = analyze(path, dispatch=2)
        metrics = analysis.kernels[0].metrics
        assert (analysis.gpus[0].arch, analysis.total_ns, analysis.dispatches[0].stream) == ("gfx942", 30, 3)
        assert [metrics[name].pooled for name in ("l2_hit_rate", "elapsed_cycles", "grid_blocks")] == [
            75,
            10,
            4,
        ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"name,age\nAda,36\n", "not a profile in a known format"),
        (b"\x89PNG\0\0" * 9, "not a profile in a known format"),
        (b'"Name","Calls","TotalDurationNs"\n"k",1,5\n', "a summary by kernel"),
        (b"Kernel_Name,Count,Sum(ns)\nk,1,5\n", "a summary by kernel"),
        (b"[7] app@127.0.0.1\n  k (1, 1, 1)x(32, 1, 1)\n    Section: Occupancy\n", "Run ncu with --csv"),
        (b"\x7fELF", "a program or library"),
        (b'{"a": 1}', "not a PyTorch trace"),
        (b'{"traceEvents": [{"ph": "X"', "truncated"),
        (b'{"traceEvents": []}', "holds no dispatches"),
        (b"SQLite format 3\0" + b"x" * 200, "truncated or damaged SQLite"),
        (b"NVR\0\2\0\0\0", "truncated or damaged Nsight Compute report"),
        (b"==ERROR== ERR_NVGPUCTRPERM\n", "ERR_NVGPUCTRPERM"),
        (b"Dispatch_ID,Kernel_Name,Grid_Size\n1,k,4\n2,k", "truncated: line 3 has 2 of 3"),
        (b"Dispatch_ID,Kernel_Name,Grid_Size\n1,k,many\n", "column Grid_Size holds 'many'"),
        (b'"ID","Kernel Name","Metric Name","Metric Value"\n"0","k","Duration","12', "truncated"),
        (gzip.compress(b"Dispatch_ID,Kernel_Name\n1,k\n")[:-9], "truncated gzip"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, cli, content, message):
    (tmp_path / "f").write_bytes(content)
    outcome = cli("analyze", tmp_path / "f", "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize(
    "name",
    [
        "ncu/sm75_cudnn_details.csv",
        "rocprofv3/llama_decode_fetch_counter_collection.csv",
        "rpd/matmul.rpd",
        "kineto/mi250_train.json.gz",
        "synthetic/zero/pmc_perf.csv",
    ],
)
@given(data=st.data())
def test_damage_never_crashes(shared_data, tmp_path, name, data):
    content = (shared_data / "profiles" / name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    place = data.draw(st.integers(0, len(content)))
    rest = content[place + data.draw(st.sampled_from([0, 1, 9, len(content)])) :]
    (tmp_path / "f").write_bytes(content[:place] + data.draw(st.binary(max_size=3)) + rest)
    try:
        outcome = analyze(tmp_path / "f", block="7").dispatch_count > 0
    except InputError as error:
        outcome = str(tmp_path) in str(error)
    assert outcome


@given(st.integers(0, 10**14), st.booleans())
def test_numbers_in_either_convention(cents, comma):
    text = f"{cents // 100:,}.{cents % 100:02}".translate(str.maketrans(",.", ".,") if comma else {})
    assert parse_number(text, uses_decimal_comma([text])) == cents / 100


def test_units():
    units = ["Mbyte", "usecond", "ms", "Gbyte/s", "cycle/nsecond", "Ghz", "Kbyte/block", "sector", "%"]
    assert [unit_scale(unit) for unit in units] == pytest.approx([1e6, 1e3, 1e6, 1e9, 1e9, 1e9, 1e3, 1, 1])


@given(st.integers(1, 99), st.integers(1, 99))
def test_formulas(a, b):
    lookup = {"a": constant(a), "x.y": constant(b)}.get
    assert bind("first(absent, a) * 2 - min(a, x.y) / 4", lookup).compute({}) == a * 2 - min(a, b) / 4
    assert bind("a + absent", lookup) is None
    with pytest.raises(InputError, match="not allowed"):
        bind("open('f')", lookup)


def test_the_cache_is_used_until_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(column_cache, "MIN_BYTES", 0)
    workload(tmp_path, pmc_perf=ROWS)
    first = analyze(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(column_cache, "read_columns")
        assert analyze(tmp_path) == first
    workload(tmp_path, pmc_perf=[*ROWS, launch(3, TCC_HIT_sum=1, TCC_MISS_sum=1)])
    assert analyze(tmp_path).dispatch_count == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pmc_perf.csv", "sysinfo.csv"]


def test_a_capture_without_the_later_columns_opens(tmp_path):
    import pyarrow.parquet as pq

    file = trace(tmp_path / "c", [5, 7]) / "dispatches.parquet"
    pq.write_table(pq.read_table(file).drop_columns(["duration_ns", "work_items"]), file)
    assert open_capture(tmp_path / "c").dispatches["work_items"].null_count == 2


def test_a_number_that_reads_only_one_way_is_read_that_way():
    assert (parse_number("3,88"), parse_number("0.5", True), parse_number("1 638,4")) == (3.88, 0.5, 1638.4)
    assert (parse_number("1,024"), parse_number("1.024", True)) == (1024, 1024)


def test_a_pass_with_a_filter_is_joined_by_id(tmp_path):
    write_rows(tmp_path / "trace/1_kernel_trace.csv", [launch(id, ns=1000 * id) for id in range(1, 7)])
    counted = [launch(id, run=1, TCC_HIT_sum=id, TCC_MISS_sum=10 - id) for id in (4, 5)]
    write_rows(tmp_path / "pass/2_counter_collection.csv", long_rows(counted))
    analysis = analyze(tmp_path, dispatch=5)
    assert (analysis.total_ns, analysis.kernels[0].metrics["l2_hit_rate"].pooled) == (5000, 50)
    assert "l2_hit_rate" not in analyze(tmp_path, dispatch=1).kernels[0].metrics
    assert "lacks 4 dispatches" in analysis.notes[0]
    assert "wrong ones" not in analysis.notes[0]


def test_ids_that_disagree_are_not_trusted(tmp_path):
    write_rows(tmp_path / "trace/1_kernel_trace.csv", [launch(id, name) for id, name in enumerate("abab", 1)])
    counted = [launch(id, "b", run=1, TCC_HIT_sum=id, TCC_MISS_sum=10 - id) for id in (3, 5)]
    write_rows(tmp_path / "pass/2_counter_collection.csv", long_rows(counted))
    assert [analyze(tmp_path, dispatch=id).kernels[0].metrics["l2_hit_rate"].pooled for id in (2, 4)] == [
        30,
        50,
    ]


def test_thinned_real_passes_keep_each_counter_with_its_dispatch(shared_data, tmp_path):
    for file in (shared_data / "profiles/rocprofv3").glob("llama_*"):
        (tmp_path / file.name).symlink_to(file)

    def fetched(path):
        capture = open_capture(path)
        values = capture.counters.read(["FETCH_SIZE"])["FETCH_SIZE"]
        return {
            id: size
            for id, size in zip(capture.dispatches["id"].to_pylist(), values, strict=True)
            if size >= 0
        }

    joined, alone = fetched(tmp_path), fetched(tmp_path / "llama_decode_fetch_counter_collection.csv")
    assert len(joined) == 20
    assert joined.items() <= alone.items()


def test_a_folder_of_different_programs_is_refused(tmp_path):
    write_rows(tmp_path / "a_counter_collection.csv", long_rows([launch(1, "a", TCC_HIT_sum=1)]))
    write_rows(tmp_path / "b_counter_collection.csv", long_rows([launch(1, "b", TCC_MISS_sum=1)]))
    with pytest.raises(InputError, match="not passes of one program"):
        analyze(tmp_path)


@pytest.mark.parametrize("run", [0, 1])
def test_runs_that_pile_up_in_a_folder_are_pointed_out(tmp_path, run):
    write_rows(tmp_path / "7_kernel_trace.csv", [launch(1), launch(2)])
    write_rows(tmp_path / "8_kernel_trace.csv", [launch(1, run=run), launch(2, run=run)])
    analysis = analyze(tmp_path)
    assert (analysis.dispatch_count, any("separate runs" in note for note in analysis.notes)) == (4, run)


def test_each_table_of_nsight_compute_has_its_own_columns_and_units(tmp_path):
    first = '"ID","Kernel Name","gpu__time_duration.sum"\n"","","us"\n"0","k","2"\n'
    second = (
        '"ID","Kernel Name","dram__bytes.sum","gpu__time_duration.sum"\n"","","byte","ms"\n"0","k","9","3"\n'
    )
    (tmp_path / "raw").write_text(f"{first}==PROF== Disconnected\n\ufeff{second}")
    assert [one.duration_ns for one in analyze(tmp_path / "raw").dispatches] == [2000, 3_000_000]
    (tmp_path / "details").write_text(
        "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n0,k,Duration,us,2\n" * 2
    )
    assert analyze(tmp_path / "details").total_ns == 4000


def test_an_unknown_grid_is_not_a_grid_of_nothing(tmp_path):
    [kernel] = analyze(write_rows(tmp_path / "c.csv", [launch(1), launch(2, grid="")])).kernels
    assert kernel.metrics["grid_blocks"].mean == 4


def test_counts_that_cannot_be_divided_are_reported(tmp_path):
    notes = analyze(write_rows(tmp_path / "c.csv", ROWS), normal_unit="per_wave").notes
    assert any("lacks what per_wave divides by" in note for note in notes)


def test_all_details_with_labels_and_names(tmp_path):
    (tmp_path / "n").write_text(
        "ID,Kernel Name,Section Name,Body Item Label,Metric Name,Metric Unit,Metric Value\n"
        "0,k,s,,Duration (gpu__time_duration.sum),us,2\n"
        "GPU ID,GPU Name,CPU Affinity\n0,Quadro P620,0-15\n"
        "0,k,s,,Compute (SM) Throughput,%,40\n"
    )
    [kernel] = analyze(tmp_path / "n").kernels
    assert (kernel.total_ns, kernel.metrics["compute_throughput"].mean) == (2000, 40)


def test_a_roofline_without_tensor_counts_has_the_launches_that_used_no_tensor_core(tmp_path):
    operation = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum.per_cycle_elapsed".format
    counts = {operation(kind + name): 0 for kind in "fd" for name in ("add", "mul", "fma")}
    counts |= {
        operation("dfma"): 5,
        "gpu__time_duration.sum": 100,
        "smsp__cycles_elapsed.avg.per_second": 2e9,
    }
    busy = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"
    rows = [
        {"ID": id, "Kernel Name": name, **counts, busy: id} for id, name in enumerate(("plain", "tensor"))
    ]
    units = dict.fromkeys(rows[0], "") | {"gpu__time_duration.sum": "ns"}
    plain, tensor = analyze(write_rows(tmp_path / "n", [units, *rows])).kernels
    assert plain.metrics["flop_rate"].pooled == pytest.approx(20)
    assert "flop_rate" not in tensor.metrics


def test_a_cell_may_pass_the_csv_modules_own_limit(tmp_path):
    name = "k" * (csv.field_size_limit() + 1)
    (tmp_path / "f.csv").write_text(f"Kernel_Name,Id\n{name},1\n")
    assert read_records(find_header(tmp_path / "f.csv", "Kernel_Name")) == [{"kernel_name": name, "id": "1"}]
