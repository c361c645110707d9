"""Files and frames as tables of labels and numbers.

Polars is imported only when a file or a Polars or Arrow frame is read.
"""

from hdsl.tables.labels import Labels, check_distinct, labels_of_numbers, sorted_labels
from hdsl.tables.options import ReadOptions
from hdsl.tables.reading import TableSource, read_table
from hdsl.tables.spelling import clean_label
from hdsl.tables.table import Table

__all__ = [
    "Labels",
    "ReadOptions",
    "Table",
    "TableSource",
    "check_distinct",
    "clean_label",
    "labels_of_numbers",
    "read_table",
    "sorted_labels",
]
