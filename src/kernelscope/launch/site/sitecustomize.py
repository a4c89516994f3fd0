"""Python imports this at its start. It must parse in every Python, since a program may start any."""

import os
import sys

_folder, _ours = os.path.dirname(__file__), sys.modules.pop(__name__)  # noqa: PTH120
try:
    if sys.version_info >= (3, 9):  # noqa: UP036
        __import__("kernelscope_hook").start_plugins()
finally:
    # Ours hides the user's own sitecustomize, or their distribution's.
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _ours)
