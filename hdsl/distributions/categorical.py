"""One of several levels, by the softmax of a logit for each.

A level is held as a number, its code. The arguments of a law are the logits, and then the codes as constants.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.distributions.family import REAL, WHOLE, Convention, Family
from hdsl.distributions.law import Law
from hdsl.distributions.maths import exp
from hdsl.expr import Const, Dim, Expr, call, evaluate, sum_of
from hdsl.tables.spelling import PLAIN_NUMBER, TRUTH


def _numbers(levels: Dim) -> tuple[float, ...] | None:
    if not all(PLAIN_NUMBER.fullmatch(label) or label.lower() in TRUTH for label in levels.labels):
        return None
    found = tuple(TRUTH[label.lower()] if label.lower() in TRUTH else float(label) for label in levels.labels)
    return found if len(set(found)) == len(found) else None


def is_numbered(levels: Dim) -> bool:
    return _numbers(levels) is not None


def level_codes(levels: Dim) -> tuple[float, ...]:
    """The labels' own numbers if all have one, and otherwise their positions from 1."""
    return _numbers(levels) or tuple(map(float, range(1, levels.size + 1)))


def categorical(logits: Sequence[Expr], codes: Sequence[float]) -> Law:
    return Law(CATEGORICAL, (*logits, *map(Const, codes)))


def _split(args: Sequence[Expr]) -> tuple[Sequence[Expr], tuple[float, ...]]:
    logits, codes = args[: len(args) // 2], args[len(args) // 2 :]
    return logits, tuple(code.value if isinstance(code, Const) else float(evaluate(code)) for code in codes)


def logits_of(law: Law) -> Sequence[Expr]:
    return _split(law.args)[0]


def codes_of(law: Law) -> tuple[float, ...]:
    return _split(law.args)[1]


def chances_of(law: Law) -> list[Expr]:
    """Each level's probability."""
    whole = log_sum_exp(logits_of(law))
    return [exp(logit - whole) for logit in logits_of(law)]


def pick(value: Expr, codes: Sequence[float], choices: Sequence[Expr]) -> Expr:
    """The choice whose code the value is. Once a constant stands for the value, nothing else is left."""
    pairs = sorted(zip(codes, choices, strict=True), key=lambda pair: pair[0])

    def among(low: int, high: int) -> Expr:
        if (middle := (low + high) // 2) == low:
            return pairs[low][1]
        return call("if_else", call("lt", value, pairs[middle][0]), among(low, middle), among(middle, high))

    return among(0, len(pairs))


def log_sum_exp(terms: Sequence[Expr]) -> Expr:
    """Summed in pairs, so that the expression stays shallow. Single values go together, which saves work on vectors."""
    if len(terms) == 1:
        return terms[0]
    terms = sorted(terms, key=lambda term: term.dim is not None)
    middle = (len(terms) + 1) // 2
    return call("log_add_exp", log_sum_exp(terms[:middle]), log_sum_exp(terms[middle:]))


def _log_density(x: Expr, *args: Expr) -> Expr:
    logits, codes = _split(args)
    tests = [call("eq", x, code) for code in codes]
    if not x.vars:
        return sum_of(test * logit for test, logit in zip(tests, logits, strict=True)) - log_sum_exp(logits)
    chosen = pick(x, codes, logits) - log_sum_exp(logits)
    has_gaps = max(codes) - min(codes) >= len(codes)
    return chosen + call("log_indicator", sum_of(tests)) if has_gaps else chosen


def _draws(rng: np.random.Generator, size: tuple[int, ...], *args: Array) -> Any:
    logits, codes = args[: len(args) // 2], np.array([np.ravel(code)[0] for code in args[len(args) // 2 :]])
    top = reduce(np.maximum, logits)
    # Single precision is several times quicker, and keeps each chance to seven digits.
    sums = list(accumulate(np.exp(logit - top, dtype=np.float32) for logit in logits))
    point, position = rng.random(size) * sums[-1], np.zeros(size, np.uint8 if len(codes) < 256 else np.intp)
    for below in sums[:-1]:
        position += point >= below
    found = codes.take(position)
    return np.where(np.isnan(point), np.nan, found) if np.isnan(sums[-1]).any() else found


def _ends(*args: Expr) -> tuple[Expr, Expr]:
    codes = _split(args)[1]
    return Const(min(codes)), Const(max(codes))


def _standard(*args: Expr) -> tuple[Expr, Expr]:
    codes = _split(args)[1]
    return Const((min(codes) + max(codes)) / 2), Const(max(1, max(codes) - min(codes)) / 2)


# The two forms are those that a spec may write. Binding turns either into logits.
CATEGORICAL = Family(
    "Categorical",
    {"p": REAL},
    WHOLE,
    log_density=_log_density,
    draw=_draws,
    conventions=(Convention({"logit": REAL}, lambda logit: (logit,)),),
    ends=_ends,
    standard=_standard,
)
