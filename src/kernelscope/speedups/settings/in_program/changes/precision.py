"""The settings that lower precision, which are tried only on request."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..roots import Call
from .change import Change


class Tf32(Change):
    """TF32 for FP32 matrix products."""

    def begin(self) -> None:
        if torch.get_float32_matmul_precision() == "highest":
            torch.set_float32_matmul_precision("high")
            self.applied()
        else:
            self.refuse("the program allows TF32 already")


class Autocast(Change):
    """BF16 autocast around a root, whose outputs go back to FP32."""

    def wrap(self, inner: Call) -> Call:
        def call(root: Any, /, *args: Any, **kwargs: Any) -> Any:
            weight = next(root.parameters())
            if weight.dtype != torch.float32 or torch.is_autocast_enabled(weight.device.type):
                self.refuse("the program chose its precision itself")
                return inner(root, *args, **kwargs)
            with torch.autocast(weight.device.type, torch.bfloat16):
                output = inner(root, *args, **kwargs)
            self.applied()
            return tree_map_only(
                torch.Tensor, lambda one: one.float() if one.is_floating_point() else one, output
            )

        return call
