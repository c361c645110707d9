"""No output replaces what it was made from."""

from collections.abc import Collection, Sequence
from pathlib import Path

from hdsl.binding import Binding
from hdsl.errors import HdslError
from hdsl.files import AnyPath, check_outputs, refusal_to_replace
from hdsl.results.storage import is_saved_fit
from hdsl.tables import Table, read_table


def protect_sources(binding: Binding, outputs: Sequence[AnyPath]) -> None:
    """A fit outlives its working folder, and its files move, so they are also known by what they hold."""
    source, tables = binding.spec.source, binding.tables.kept
    related = (relation.name for relation in binding.tables.relations.values())
    check_outputs(outputs, [source.name, *(table.name for table in tables), *related])
    for output in outputs:
        if (path := Path(output)).is_file() and not is_saved_fit(path):
            if _holds_text(path, source.text):
                raise refusal_to_replace(output, "holds the model's spec")
            if any(_holds_table(path, table, binding.spec.mentioned) for table in tables):
                raise refusal_to_replace(output, "has the columns of the table that was fitted")


def _holds_text(path: Path, text: str) -> bool:
    is_short = path.stat().st_size <= 4 * len(text) + 3
    return is_short and path.read_text(encoding="utf-8-sig", errors="replace") == text


def _holds_table(path: Path, table: Table, wanted: Collection[str]) -> bool:
    """It may have gained rows or columns since. A summary can have a table's column names by chance."""
    try:
        header = set(read_table(path, wanted, table.options).header)
    except HdslError:
        return False
    return header >= set(table.header) and "ess_bulk" not in header - set(table.header)
