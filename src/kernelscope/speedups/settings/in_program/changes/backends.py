"""Switches that choose a library's kernels for the whole process."""

from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .change import Change

ATTENTION_BACKENDS = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")


class CudnnBenchmark(Change):
    """cuDNN times its algorithms for each new shape."""

    def install(self) -> None:
        # The default is False, so only the setter tells that the program chose it.
        switch, self._was_chosen = vars(type(torch.backends.cudnn))["benchmark"], False
        self._set = switch.setter

        def choose(value: Any) -> None:
            self._was_chosen = True
            self._set(value)

        switch.setter = choose

    def begin(self) -> None:
        if self._was_chosen:
            self.refuse("the program chose cudnn.benchmark itself")
        elif torch.backends.cudnn.deterministic or torch.are_deterministic_algorithms_enabled():
            self.refuse("the program asks for deterministic algorithms")
        else:
            self._set(True)
            self.applied()


class AttentionOrder(Change):
    """Puts the back end that the option `first` names ahead of SDPA's others."""

    def begin(self) -> None:
        cuda = torch.backends.cuda
        if not (cuda.flash_sdp_enabled() and cuda.mem_efficient_sdp_enabled() and cuda.math_sdp_enabled()):
            self.refuse("the program chose its attention back end itself")
        elif self.options["first"] == "CUDNN_ATTENTION" and not cuda.cudnn_sdp_enabled():
            self.refuse("cuDNN's attention is turned off")
        else:
            names = sorted(ATTENTION_BACKENDS, key=lambda name: name != self.options["first"])
            self._lifetime = ExitStack()
            self._lifetime.enter_context(
                sdpa_kernel([getattr(SDPBackend, name) for name in names], set_priority=True)
            )
            self.applied()
