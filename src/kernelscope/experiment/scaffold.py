"""A new experiment's folder."""

import os
import re
from datetime import date
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.outputs import Folder
from kernelscope.experiment.journal import CAPTURES, FOLDER, LOGS
from kernelscope.experiment.spec import FILE
from kernelscope.experiment.toml_file import suggest

TEMPLATES = Path(__file__).parent / "templates"


def create(name: str, template: str, parent: Path) -> Path:
    """Make `parent`/YYYY-MM-DD_`name` from a template, with the Containerfiles that the template names."""
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name) or len(name.encode()) > 200:
        raise InputError(
            f"{name!r} cannot name an experiment: use up to 100 letters, digits, spaces and ._+-"
        )
    known = sorted(path.stem for path in TEMPLATES.glob("*.toml"))
    if template not in known:
        raise InputError(f"there is no template `{template}`. {suggest(template, known)}")
    folder = parent / f"{date.today().isoformat()}_{name}"
    if os.path.lexists(folder):
        raise InputError(f"{folder} exists. Choose another name")
    text = (TEMPLATES / f"{template}.toml").read_text()
    files = {path.name: path.read_text() for path in TEMPLATES.glob("*.Containerfile") if path.name in text}
    files[FILE] = text
    files["README.md"] = (TEMPLATES / "README.md").read_text().replace("NAME", name)
    files[".gitignore"] = f"{LOGS}/\n{CAPTURES}/\n{FOLDER}/.*\n"
    Folder(folder).check_writable()
    with Folder(folder).at_once() as draft:
        for file, content in files.items():
            draft.add(file, content)
    return folder
