"""What `make test-stacks` adds: Vulkan on lavapipe, whisper.cpp, apptainer, docker's client and PyTorch."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kernelscope import new_experiment

from support.ggml_models import write_toy_llama, write_whisper_tiny
from support.packages import HOME
from support.stacks import BASE, NEW_LLAMA, output

SPOKEN = "thank you very much for your help"


@pytest.fixture(scope="session")
def torch_python():
    home = HOME / "torch"
    if not (home / "installed").exists():
        output(sys.executable, "-m", "venv", home)
        output(home / "bin/pip", "install", "--quiet", "torch==2.13.0", "numpy")
        (home / "installed").touch()
    return home / "bin/python"


def test_vulkan_on_lavapipe_works_but_is_no_gpu(lab, conda, missing):
    driver = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None) or missing("needs lavapipe")
    lab.write(f"""
        repeats = 1
        [axes]
        gpu = ["software", "vulkan"]
        [run]
        gpu = "{{gpu}}"
        env = {{ VK_ICD_FILENAMES = "{driver}", GGML_VK_VISIBLE_DEVICES = 0 }}
        [[workload]]
        name = "llama"
        bin = "{conda(NEW_LLAMA)}"
        model = "toy.gguf"
        args = ["-t", "1"]
        prompt_tokens = 16
        generated_tokens = 4
    """)
    write_toy_llama(lab.folder / "toy.gguf", "Paris")
    findings = lab.run()
    assert lab.verdicts(findings) == {"software": "ok", "vulkan": "cpu_fallback"}
    assert "llvmpipe" in findings["cells"][0]["facts"]["device"]
    assert list(findings["cells"][0]["metrics"]) == ["pp16", "tg4"]


def test_whisper_transcripts_are_checked(lab, conda, program):
    programs, model = conda("whisper.cpp=1.8.3"), HOME / "whisper-tiny-q8_0.bin"
    lab.write(f"""
        repeats = 1
        [axes]
        case = [
            {{ name = "right", audio = "right.wav", gpu = "none" }},
            {{ name = "other", audio = "other.wav", gpu = "none" }},
            {{ name = "no audio", audio = "experiment.toml", gpu = "none" }},
            {{ name = "no GPU", audio = "right.wav", gpu = "vulkan" }},
        ]
        [run]
        gpu = "{{case.gpu}}"
        [[workload]]
        name = "whisper"
        bin = "{programs}"
        model = "{model}"
        audio = "{{case.audio}}"
        expect = "{SPOKEN}"
        args = ["-t", "1", "-ac", "512", "-bs", "1", "-bo", "1", "-nf"]
    """)
    if not model.exists():
        output(
            programs / "whisper-quantize", write_whisper_tiny(lab.folder / "f16"), lab.folder / "q8", "q8_0"
        )
        model.write_bytes((lab.folder / "q8").read_bytes())
    for name, words in {"right": SPOKEN, "other": "please open the window"}.items():
        output(program("espeak-ng"), "-v", "en-us", "-s", "150", "-w", lab.folder / f"{name}.wav", words)
    findings = lab.run()
    assert list(lab.verdicts(findings).values()) == ["ok", "wrong_result", "bad_input", "cpu_fallback"]
    assert findings["cells"][0]["metrics"]["realtime_x"]["mean"] > 0


CONTAINED = """
repeats = 1
[axes]
word = ["a b", "$(touch owned), 'c'", "stuck"]
[run]
{run}
env = {{ WORD = "{{word}}" }}
[[workload]]
name = "mine"
timeout = 10
simple = ["./check", "{{word}}"]
expect = "{{word}}={{word}} clean"
bench = ["echo", "speed: 3"]
metrics = [{{ name = "speed", pattern = 'speed: ([0-9.]+)' }}]
"""
CHECK = 'echo "$1=$WORD ${LEAK-clean}"; [ "$1" != stuck ] || { setsid sleep 600 & sleep 600; }'


def test_apptainer_builds_and_runs(lab, conda, busybox_root, monkeypatch):
    monkeypatch.setenv("PATH", str(conda("apptainer")), prepend=":")
    monkeypatch.setenv("LEAK", "from the host")
    run = 'image = "base.sif"\nflags = ["--no-privs"]'
    lab.write(CONTAINED.format(run=run) + '[build]\nfile = "base.def"', check=CHECK)
    (lab.folder / "base.def").write_text(f"Bootstrap: localimage\nFrom: {busybox_root}\n")
    findings = lab.run()
    assert list(lab.verdicts(findings).values()) == ["ok", "ok", "timeout"]
    assert len(findings["cells"][0]["made_of"]["base.sif"]) == 64
    assert not lab.processes()


def test_dockers_client_runs_cells_on_podmans_service(lab, podman, program, monkeypatch):
    program("docker")
    with tempfile.TemporaryDirectory() as home:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{home}/socket")
        with subprocess.Popen(
            ["podman", "system", "service", "--time=0", f"unix://{home}/socket"]
        ) as service:
            try:
                lab.wait_for(Path(home, "socket").exists)
                run = f'runtime = "docker"\nimage = "{BASE}"\nflags = ["--network=none"]'
                findings = lab.write(CONTAINED.format(run=run), check=CHECK).run()
            finally:
                service.terminate()
    assert list(lab.verdicts(findings).values()) == ["ok", "ok", "timeout"]
    assert not podman("ps", "--all", "--quiet")


def test_pytorch_on_the_cpu(lab, torch_python):
    lab.write(f"""
        repeats = 2
        [axes]
        dtype = ["float32", "float64"]
        gpu = ["none", "cuda"]
        [run]
        gpu = "{{gpu}}"
        env = {{ CUDA_VISIBLE_DEVICES = "", OMP_NUM_THREADS = 1 }}
        [[workload]]
        name = "pytorch"
        python = "{torch_python}"
        dtype = "{{dtype}}"
        size = 256
        seconds = 0.2
        extended = {{ top = 1, sizes = [1024], bandwidth = true, stress = 1 }}
    """)
    findings = lab.run()
    assert list(lab.verdicts(findings).values()) == ["ok", "no_gpu", "ok", "no_gpu"]
    assert [pair["metric"] for pair in findings["comparisons"]] == ["gemm 256"]
    assert [
        (step["status"], name, figure["unit"], len(figure["samples"]))
        for cell in findings["cells"]
        for step in cell["extended"]
        for name, figure in step["metrics"].items()
    ] == [
        ("ok", "gemm 1024", "TFLOPS", 1),
        ("ok", "copy, read and written", "GB/s", 1),
        ("ok", "gemm 256", "TFLOPS", 10),
    ]


def test_a_wrong_product_is_a_failure(lab, torch_python):
    lab.write(
        """
        [run]
        gpu = "none"
        [[workload]]
        name = "pytorch"
        python = "./faulty"
        dtype = "float32"
        """,
        faulty=f"""exec {torch_python} -c '
import runpy, sys, torch
def faulty(a, b):
    return torch.matmul(a, b) * (1.01 if a.dtype == torch.float32 else 1)
torch.Tensor.__matmul__ = faulty
runpy.run_path(sys.argv.pop(1), run_name="__main__")' "$@"
""",
    )
    assert lab.verdicts(lab.run()) == {"": "wrong_result"}


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (
            "rocm-versions",
            ["fetch --depth=1 https://github.com/ggml-org/llama.cpp b9222", "-DGPU_TARGETS=gfx1151"],
        ),
        ("vulkan-vs-hip", ["-DGGML_HIP=ON", "-DGGML_VULKAN=ON", "mesa-vulkan-drivers"]),
    ],
)
def test_the_templates_containerfiles_pass_their_arguments_on(lab, podman, tmp_path, template, wanted):
    # In this base, the tools that need the network only say how they were called. No layer is shared.
    (tmp_path / "Containerfile").write_text(
        f"FROM {BASE}\nENV TEMPLATE={template}\n"
        "RUN for n in apt-get git cmake; do echo 'echo called \"$@\"' > /bin/$n; chmod +x /bin/$n; done"
    )
    podman("build", "--tag=localhost/tools:1", tmp_path)
    lab.folder = new_experiment("x", template=template, parent=tmp_path)
    lab.write(re.sub(r'"(rocm/dev-|debian:)[^"]*"', '"localhost/tools:1"', lab.read("experiment.toml")))
    images = lab("build", "--json").json["images"]
    assert {image["status"] for image in images} == {"ok"}
    calls = [
        line for image in images for line in lab.read(image["log"]).splitlines() if line.startswith("called")
    ]
    assert all(any(words in call for call in calls) for words in wanted)
