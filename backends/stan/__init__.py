"""The Stan backends: `stan` prefers CmdStan, and `stanli` runs the same program with no compiler."""

from .backend import STAN, STANLI

__all__ = ["STAN", "STANLI"]
