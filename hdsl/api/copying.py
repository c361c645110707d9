"""A fit in parts that pickle and deepcopy can carry. Expressions are compared by identity, so they are made again."""

from typing import Any

from hdsl.analysis.refits import Recipe
from hdsl.arrays import Array
from hdsl.results import ModelDraws, Posterior, recipes
from hdsl.simulation import Draws, Values


def packed(posterior: Posterior) -> tuple[Any, ...]:
    draws, arrays = posterior.draws, list[Array]()

    def kept(array: Array) -> int:
        arrays.append(array)
        return len(arrays) - 1

    rest = {name: value for name, value in vars(posterior).items() if name != "draws"}
    return Recipe.of(draws.binding), draws.values, draws.shape, recipes.describe(draws.redraws, kept), arrays, rest


def unpacked(
    recipe: Recipe,
    values: Values,
    shape: tuple[int, int],
    redrawn: dict[str, Any],
    arrays: list[Array],
    rest: dict[str, Any],
) -> Posterior:
    redraws = recipes.restore(redrawn, arrays.__getitem__, values, shape)
    return Posterior(ModelDraws(recipe.bind(), Draws(values, shape, redraws)), **rest)
