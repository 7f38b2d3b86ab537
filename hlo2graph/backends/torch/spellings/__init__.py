"""How each op is written in PyTorch, a file for each family."""

from hlo2graph.backends.torch.spellings import elementwise, layers, reductions, sequences, shapes  # noqa: F401
from hlo2graph.backends.torch.spellings.registry import SPELLINGS

__all__ = ["SPELLINGS"]
