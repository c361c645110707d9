"""Files and frames as tables of labels and numbers.

Polars is imported only when a file or a Polars or Arrow frame is read.
"""

from hdsl.tables.labels import Labels, labels_of_numbers, names_among, positions_among, recode, sorted_labels
from hdsl.tables.likeness import check_distinct
from hdsl.tables.options import ReadOptions, Uses
from hdsl.tables.reading import TableSource, read_table
from hdsl.tables.spelling import clean_label
from hdsl.tables.table import Table

__all__ = [
    "Labels",
    "ReadOptions",
    "Table",
    "TableSource",
    "Uses",
    "check_distinct",
    "clean_label",
    "labels_of_numbers",
    "names_among",
    "positions_among",
    "read_table",
    "recode",
    "sorted_labels",
]
