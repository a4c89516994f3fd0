"""FINDINGS.md, report.html, the analyst and the gate for CI."""

import shutil
from pathlib import Path

import pytest

TOML = """
question = "Which <script>alert(1)</script> is best?"
repeats = 5
baseline = { stack = "old" }
[axes]
stack = [{ name = "old", ms = 100 }, { name = "new", ms = 80 }, { name = "<img src=x>|*", ms = 0 }]
sdma = [0, 1]
[[workload]]
name = "mine"
simple = ["./check", "{stack.ms}"]
bench = ["./bench", "{stack.ms}", "{sdma}"]
metrics = [{ name = "time", pattern = 'time: ([0-9.]+)', better = "lower", unit = "ms" }]
"""
CHECK = '[ $1 != 0 ] || { echo "<b>HIP error: invalid device function</b>"; echo bye; exit 1; }'
# A little noise that is the same in every test run.
BENCH = "echo >> calls; echo time: $1.$(($(wc -l < calls) % 3))"


@pytest.fixture
def findings(lab):
    return lab.write(TOML, check=CHECK, bench=BENCH).run()


def test_ranks_effects_and_failures(lab, findings):
    (ranking,) = findings["rankings"]
    assert [place["axes"]["stack"] for place in ranking["places"]] == ["new", "new", "old", "old"]
    assert [
        (e["axis"], e["comparison"]["verdict"], round(e["comparison"]["ratio"], 2))
        for e in ranking["effects"]
    ] == [
        ("stack", "better", 0.8),
        ("sdma", "same", 1),
    ]
    pair = findings["comparisons"][0]
    assert (pair["a"], pair["b"]) == ({"stack": "old", "sdma": 0}, {"stack": "new", "sdma": 0})
    assert pair["low"] < pair["ratio"] < pair["high"] < 1
    (cause,) = findings["failures"]
    assert (cause["failure_class"], cause["shared"]) == ("missing_gpu_kernels", {"stack": "<img src=x>|*"})
    text = lab.read("FINDINGS.md")
    for part in (
        "4 of 6 cells work",
        "## Compatibility",
        "## Environment",
        "What to try: Build for this target",
    ):
        assert part in text
    assert "&lt;img src=x>\\|\\*" in text
    assert "<img" not in text
    assert lab("report", "--json").json == findings


def test_the_page_shows_users_text_as_text(lab, findings, open_page):
    page = open_page(lab.folder / "report.html")
    assert page.inner_text("h1") == findings["question"]
    assert not page.query_selector("main img, main script, main b")
    assert "<b>HIP error: invalid device function</b>" in page.inner_text("main")
    assert len(page.query_selector_all("td.status.ok")) == 4
    assert "invalid device function" in lab.read(page.get_attribute("td.status.failed a", "href"))


@pytest.mark.parametrize("logs_are_gone", [False, True])
@pytest.mark.usefixtures("findings")
def test_notes_survive_wherever_they_are_written(lab, logs_are_gone):
    text = lab.read("FINDINGS.md").replace("## Compatibility", "A note within.\n\n## Compatibility")
    (lab.folder / "FINDINGS.md").write_bytes(f"Above, café.\n{text}Below.\n".replace("\n", "\r\n").encode())
    if logs_are_gone:
        (lab.folder / "raw_results").rename(lab.folder / "gone")
    assert lab("report").code == lab("report").code == 0
    text = lab.read("FINDINGS.md")
    assert text.startswith("Above, café.\n")
    assert text.count("Below.") == text.count("## Compatibility") == 1
    assert sum(path.read_text().count("A note within.") for path in lab.folder.glob("FINDINGS*.md")) == 1
    assert "Below." in lab.read("report.html")


def test_a_findings_file_of_the_users_own_is_kept(lab):
    (lab.write(TOML).folder / "FINDINGS.md").write_text("# Mine\n\nIt hangs on Mondays.\n")
    assert lab("report").code == 0
    assert "It hangs on Mondays." in lab.read("FINDINGS.md")


@pytest.mark.usefixtures("findings")
def test_the_analyst_gets_a_brief_and_its_answer_is_marked(lab, stand_in, tmp_path):
    stand_in("model", f'cat > {tmp_path}/brief; echo "Take $1. <script>"')
    assert lab("report", "--analyst", "model 'the new one'").code == 0
    brief = (tmp_path / "brief").read_text()
    assert len(brief) < 8000
    assert all(part in brief for part in ("invalid device function", "0.800", "Kernel"))
    lab("report")
    marked = lab.read("FINDINGS.md").partition("## Analysis (model-written)")[2]
    assert "> Take the new one. &lt;script>" in marked
    assert "Take the new one. &lt;script&gt;" in lab.read("report.html")
    lab.edit("repeats = 5", "repeats = 6")
    assert lab.run()["analysis"].startswith("(Written for earlier results.)")


@pytest.mark.usefixtures("findings")
def test_an_analyst_that_fails_costs_no_findings(lab, stand_in):
    stand_in("model", "echo no key >&2; exit 3")
    (lab.folder / "FINDINGS.md").unlink()
    failed = lab("report", "--analyst", "model")
    assert (failed.code, "no key" in failed.err) == (1, True)
    assert "4 of 6 cells work" in lab.read("FINDINGS.md")
    assert lab("report", "--analyst", "no-such-model").code == 2


@pytest.mark.usefixtures("findings")
def test_a_regression_is_a_cell_that_is_slower_than_its_baseline_or_broken(lab):
    assert lab("report").code == 0
    assert "does not work, and its baseline does" in lab("report", "--fail-on-regression").err
    lab.edit("[axes]", 'exclude = [{ stack = "<img src=x>|*" }]\n[axes]')
    assert lab("report", "--fail-on-regression").code == 0
    lab.edit('{ stack = "old" }', '{ stack = "new" }')
    slower = lab("report", "--fail-on-regression")
    assert (slower.code, slower.err.count("is worse than")) == (1, 2)


def test_an_experiments_own_signature_names_its_failure(lab):
    mine = "[[signature]]\nclass = 'farewell'\npattern = '^bye'\nadvice = 'Say hello.'"
    (cause,) = lab.write(TOML + mine, check=CHECK, bench=BENCH).run()["failures"]
    assert (cause["failure_class"], cause["advice"], cause["cases"][0]["line"]) == (
        "farewell",
        "Say hello.",
        "bye",
    )


def test_an_outlier_is_noted_and_kept(lab):
    bench = "echo >> calls; [ $(wc -l < calls) = 7 ] && echo time: 500 || echo time: $1"
    findings = lab.write(TOML, check=CHECK, bench=bench).run()
    assert sum("has an outlier in time: 500" in note for note in findings["anomalies"]) == 1
    assert any(500 in cell["metrics"]["time"]["samples"] for cell in findings["cells"][:4])


def test_a_journal_of_a_later_release_is_refused(lab, findings):
    path = lab.folder / "journal/runner.jsonl"
    path.write_text(path.read_text().replace('"version":1', '"version":2'))
    outcome = lab("report")
    assert (outcome.code, "Upgrade kernelscope" in outcome.err) == (2, True)


def test_the_stored_example_from_a_real_gpu_gives_its_findings_again(lab):
    example = Path(__file__).parents[2] / "examples/blas-experiment"
    lab.folder = Path(shutil.copytree(example, lab.folder.with_name(example.name)))
    findings = lab("report", "--json").json
    assert list(lab.verdicts(findings).values()) == ["ok", "ok", "bad_arguments", "ok", "ok"]
    assert [(pair["a"]["dtype"], pair["verdict"]) for pair in findings["comparisons"][:2]] == [
        ("bfloat16", "same"),
        ("tf32", "worse"),
    ]
    assert lab.read("FINDINGS.md") == (example / "FINDINGS.md").read_text()


GATE = """
[axes]
speed = [100, {other}]
[[workload]]
name = "mine"
bench = ["echo", "speed: {{speed}}"]
metrics = [{{ name = "speed", pattern = 'speed: ([0-9.]+)' }}]
"""


@pytest.mark.parametrize(("repeats", "other", "code"), [(2, 0, 1), (1, 50, 1), (1, 99.5, 0)])
def test_the_gate_also_closes_without_an_interval(lab, repeats, other, code):
    outcome = lab.write(f"repeats = {repeats}" + GATE.format(other=other))("run", "--fail-on-regression")
    assert (outcome.code, "may be worse than" in outcome.err) == (code, bool(code))


@pytest.mark.parametrize(
    ("before", "after", "key"),
    [
        ("baseline = { speed = 100 }\nexclude = [{ speed = 100 }]", "", "`baseline`"),
        ("baseline = { speed = 100 }\nseparate = ['speed']", "", "`baseline.speed`"),
        ("", "expect = 'never'", "`expect`"),
    ],
)
def test_a_check_that_could_never_fail_is_refused(lab, before, after, key):
    outcome = lab.write(before + GATE.format(other=1) + after)("run")
    assert (outcome.code, key in outcome.err) == (2, True)
