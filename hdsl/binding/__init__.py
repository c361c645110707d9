"""A checked spec and its tables to a bound model."""

from hdsl.binding.aggregates import Frozen
from hdsl.binding.bind import Binding, bind
from hdsl.binding.sources import Tables, load_tables

__all__ = ["Binding", "Frozen", "Tables", "bind", "load_tables"]
