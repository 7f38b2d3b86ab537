"""torch.onnx.export of SmolLM2, with the interface of the example: a dynamic length and past."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import torch
import transformers


class Step(torch.nn.Module):
    """`(tokens, *past) -> (the last token's logits, *present)`."""

    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.LlamaForCausalLM.from_pretrained(repository).float()

    def forward(self, tokens: Any, past: list[Any]) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        keys = torch.arange(past[0].shape[2] + tokens.shape[1])
        at = torch.arange(tokens.shape[1]) + past[0].shape[2]
        # The library's own mask does not export with dynamic sizes.
        mask = torch.where(keys <= at[:, None], 0.0, -torch.inf)[None, None]
        result = self.model(
            tokens, mask, at[None], past_key_values=cache, cache_position=at, logits_to_keep=1
        )
        return result.logits[:, 0], *(part for layer in cache for part in layer[:2])


def export(repository: str, path: Path) -> None:
    step = Step(repository).eval()
    config = step.model.config
    shape = (1, config.num_key_value_heads, 5, config.head_dim)
    past = [torch.zeros(shape) for _ in range(2 * config.num_hidden_layers)]
    dynamic = ({1: "length"}, [{2: "past"}] * len(past))
    torch.onnx.export(
        step, (torch.ones(1, 7, dtype=torch.int32), past), path, dynamic_shapes=dynamic
    )


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
