"""A checked spec and its tables to a bound model. Analysis and reporting use only what is named here."""

from hdsl.binding.base import Frozen, Replacement
from hdsl.binding.bound import Binding, bind
from hdsl.binding.forward import Forward
from hdsl.binding.new_rows import bind_rows
from hdsl.binding.sources import Tables, load_tables

__all__ = ["Binding", "Forward", "Frozen", "Replacement", "Tables", "bind", "bind_rows", "load_tables"]
