"""Fixtures that all tests share."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from kernelscope.cli.main import main
from kernelscope.core.environment import nvidia_gpus

from support.cli_result import CliResult

pytest_plugins = [
    "support.loader",
    "support.packages",
    "support.pytorch",
    "support.samples",
    "support.settings",
    "support.standins",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not nvidia_gpus():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def missing():
    """Skip for a missing program or file. Our own .ci/run provides them all, so there it fails."""

    def stop(reason):
        (pytest.fail if os.environ.get("KERNELSCOPE_CI") else pytest.skip)(reason)

    return stop


@pytest.fixture(scope="session")
def program(missing):
    return lambda name: shutil.which(name) or missing(f"needs {name}")


@pytest.fixture(scope="session")
def shared_data(missing):
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    return folder if folder.is_dir() else missing("needs ../shared/data")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "KERNELSCOPE_CACHE", os.environ.get("KERNELSCOPE_CACHE") or str(tmp_path_factory.mktemp("cache"))
        )
        yield


@pytest.fixture
def cli(capfd):
    """Run a command line in this process."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return CliResult(code, *capfd.readouterr())

    return run


@pytest.fixture
def open_page(program):
    """Open an HTML file in headless Chromium with the network off. A console error fails the test."""
    from playwright.sync_api import sync_playwright

    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))

        def visit(path):
            page = browser.new_context(offline=True).new_page()
            page.on("pageerror", errors.append)
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.goto(Path(path).resolve().as_uri())
            if page.locator("#kernels").count():
                # Its rows are there before its script has unpacked the data, and a click on one would be lost.
                page.wait_for_selector("body[data-ready]")
            return page

        yield visit
        browser.close()
    assert not errors
