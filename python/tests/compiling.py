from typing import Any

import torch


def compiled(model: Any, dynamic: bool | None = None, **options: Any) -> Any:
    """Traced afresh, with `fallback` off."""
    torch._dynamo.reset()
    return torch.compile(
        model, backend="heddle", dynamic=dynamic, options={"fallback": False} | options
    )
