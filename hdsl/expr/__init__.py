"""Expressions: nodes, built-in functions, the one evaluator, the one printer, and derivatives."""

from hdsl.expr.build import (
    ONE,
    ZERO,
    as_expr,
    call,
    compose,
    matmul,
    restrict,
    substitute,
    sum_by,
    sum_of,
    take,
    total,
    transform,
)
from hdsl.expr.evaluate import Tape, evaluate, fold
from hdsl.expr.nodes import Apply, Const, Data, Dim, Expr, Index, Matrix, Operation, Product, Reduce, Take, Var, walk
from hdsl.expr.ranges import Range, range_of

__all__ = [
    "ONE", "ZERO", "Apply", "Const", "Data", "Dim", "Expr", "Index", "Matrix", "Operation", "Product", "Range",
    "Reduce", "Take", "Tape", "Var", "as_expr", "call", "compose", "evaluate", "fold", "matmul", "range_of", "restrict",
    "substitute", "sum_by", "sum_of", "take", "total", "transform", "walk",
]  # fmt: skip
