"""What backends share: the protocol, the registry, safe names and template rendering."""

from hdsl.codegen.layout import Layout, fold_known
from hdsl.codegen.protocol import Backend, Draws, Export, Sampler, Settings
from hdsl.codegen.registry import backend_names, find_backend, require_packages
from hdsl.codegen.templates import render

__all__ = [
    "Backend", "Draws", "Export", "Layout", "Sampler", "Settings", "backend_names", "find_backend", "fold_known",
    "render", "require_packages",
]  # fmt: skip
