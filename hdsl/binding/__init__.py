"""A checked spec and its tables to a bound model. Analysis and reporting use only what is named here."""

from hdsl.binding.base import Frozen, Replacement
from hdsl.binding.bound import Binding, bind
from hdsl.binding.changes import Changes, Nudge, Scenario, bind_changes
from hdsl.binding.dates import of_labels as dates_of
from hdsl.binding.forward import Forward
from hdsl.binding.new_rows import bind_question, bind_rows, read_rows
from hdsl.binding.predictors import Predictor, Value, names_read, predictor_named, predictors_of
from hdsl.binding.sources import Tables, load_tables

__all__ = [
    "Binding", "Changes", "Forward", "Frozen", "Nudge", "Predictor", "Replacement", "Scenario", "Tables", "Value",
    "bind", "bind_changes", "bind_question", "bind_rows", "dates_of", "load_tables", "names_read",
    "predictor_named", "predictors_of", "read_rows",
]  # fmt: skip
