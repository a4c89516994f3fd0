"""Page-locked batches from a DataLoader."""

import functools
from typing import Any

import torch

from .change import Change

# Of DataLoader.__init__, counting self.
_PIN_MEMORY_POSITION = 8


def leaves_pinning_open(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Tell from the arguments of DataLoader.__init__ that the program made no choice. The default is False."""
    return "pin_memory" not in kwargs and len(args) <= _PIN_MEMORY_POSITION


class PinnedLoading(Change):
    """Leaves `num_workers` and `non_blocking` alone: the first changes random draws, and the second can race."""

    def install(self) -> None:
        make_loader = torch.utils.data.DataLoader.__init__

        @functools.wraps(make_loader)
        def pinning(*args: Any, **kwargs: Any) -> None:
            if leaves_pinning_open(args, kwargs):
                kwargs["pin_memory"] = True
                self.applied()
            else:
                self.refuse("the program chose pin_memory itself")
            make_loader(*args, **kwargs)

        torch.utils.data.DataLoader.__init__ = pinning
