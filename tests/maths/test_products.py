"""A known matrix times an unknown vector, against NumPy, SciPy and finite differences."""

import json
import pickle
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from support.identity import identity_gap
from support.matrices import AGAIN, ROWS, STORAGES, TERMS, X, log_density, regression

from hdsl.codegen import backend_names, find_backend
from hdsl.density import Density
from hdsl.density.latent import latent_gaussian, linear_model
from hdsl.density.local import local_log_density
from hdsl.distributions import Law
from hdsl.distributions.continuous import NORMAL
from hdsl.expr import ONE, Data, Dim, Index, Matrix, Tape, Var, evaluate, matmul, range_of, restrict, substitute, take
from hdsl.expr.linear import NotLinearError, linear_form, matrix_of
from hdsl.ir import Unknown
from hdsl.passes import rewrite
from hdsl.results import recipes
from hdsl.simulation import Draws, Reader, Redraw

B, S = Var("b", TERMS), Var("s")
SHUFFLE = Index("i", AGAIN, ROWS, ROWS)


@pytest.fixture(params=STORAGES, ids=["dense", "sparse"])
def storage(request):
    return request.param


@pytest.fixture
def matrix(storage):
    return Matrix("X", storage(X), ROWS, TERMS)


def normals(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("batch", [(), (1,), (3, 5), (0,)])
@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_values_in_batches(matrix, batch, kind):
    b = normals(*batch, 4).astype(kind)
    (found,) = Tape([matmul(matrix, B)], single=kind is np.float32)({"b": b})
    assert found.dtype == kind
    np.testing.assert_allclose(found, b @ X.T, atol=20 * np.finfo(kind).eps)


def test_known_vectors_scalars_and_copies(matrix):
    b, node = normals(4), matmul(matrix, B)
    np.testing.assert_allclose(evaluate(substitute(node, {"b": Data("b", b, TERMS)})), X @ b)
    np.testing.assert_allclose(evaluate(substitute(node, {"b": S}), {"s": np.array([2.0])}), X @ np.full(4, 2))
    np.testing.assert_allclose(evaluate(pickle.loads(pickle.dumps(node)), {"b": b}), X @ b)
    assert repr(S * matmul(matrix, B + 1) + node) == "s * (X @ (b + 1)) + X @ b"


@pytest.mark.parametrize("counts", [False, True])
def test_the_density_and_its_gradient(storage, counts):
    def expected(point):
        return log_density(np.exp(point[0]), point[1], point[2:], counts) + point[0]

    points = 0.3 * normals(3, 6)
    values, slopes = Density(regression(storage, counts)).with_gradient(points)
    np.testing.assert_allclose(values, [*map(expected, points)])
    differences = [[(expected(p + step) - expected(p - step)) / 2e-6 for step in 1e-6 * np.eye(6)] for p in points]
    np.testing.assert_allclose(slopes, differences, atol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-2, 0.5), (1, 3)])
def test_the_range_holds_every_corner(matrix, low, high):
    corners = np.array([*product([low, high], repeat=4)]) @ X.T
    least, most = range_of(matmul(matrix, Var("b", TERMS, low, high)))
    assert -np.inf < least <= corners.min() + 1e-12
    assert corners.max() - 1e-12 <= most < np.inf


def test_positive_entries_keep_a_sign(storage):
    assert range_of(matmul(Matrix("X", storage(abs(X)), ROWS, TERMS), Var("b", TERMS, 0))) == (0, np.inf)


@pytest.mark.parametrize("pick", [take, restrict])
@pytest.mark.parametrize("index", [SHUFFLE, Index("one", np.asarray(3), None, ROWS)])
def test_picking_rows(matrix, pick, index):
    b, picked = normals(4), pick(matmul(matrix, B), index)
    np.testing.assert_allclose(evaluate(picked, {"b": b}), (X @ b)[index.values])
    ((atom, _),) = linear_form(picked, {"b"}).items()
    np.testing.assert_allclose(matrix_of(atom, np.full(9, 2.0)).toarray(), np.broadcast_to(2 * X[index.values], (9, 4)))


def test_linear_forms_keep_the_matrix_known(matrix):
    scales, back = np.array([1, 2, 3, 4.0]), Index("back", np.arange(4)[::-1], TERMS, TERMS)
    form = linear_form(matmul(matrix, S * Data("d", scales, TERMS) * take(B, back) + 2), {"b"})
    np.testing.assert_allclose(evaluate(form.pop(ONE)), 2 * X.sum(axis=1))
    ((atom, weight),) = form.items()
    assert weight is S
    np.testing.assert_allclose(matrix_of(atom, np.ones(9)).toarray(), (X * scales)[:, ::-1])
    with pytest.raises(NotLinearError):
        linear_form(matmul(matrix, B * Var("local", TERMS)), {"b"})


def test_the_latent_view_holds_the_design(storage):
    program = regression(storage, counts=False)
    latent = latent_gaussian(program)
    (form,) = latent.predictors(*latent.lines).values()
    np.testing.assert_allclose(latent.designs(form, ROWS)[ONE].blocks[0].toarray(), X)
    assert linear_model(program).multiplied == [program.unknowns[-1]]
    assert local_log_density(program, program.unknowns[-1]) is None


@pytest.mark.parametrize("counts", [False, True])
def test_the_rewrites_keep_the_density(storage, counts):
    program = regression(storage, counts)
    for name in backend_names():
        plan = rewrite(program, find_backend(name).capabilities)
        assert identity_gap(program, plan, np.random.default_rng(0)) < 1e-6
        assert name != "native" or counts or plan.program.size == 1


def test_readers_of_held_and_deferred_draws(matrix):
    held, node = {"b": normals(2, 5, 4)}, matmul(matrix, B + 1)
    deferred = Draws({}, (2, 5), {"b": Redraw(Unknown(B, Law(NORMAL, (ONE, ONE))), Draws({}, (2, 5)), 0)})
    for draws in (Draws(held, (2, 5)), deferred):
        expected = (draws.evaluate(B, TERMS).reshape(10, 4) + 1) @ X.T
        np.testing.assert_allclose(Reader(draws).whole(take(node, SHUFFLE), ROWS), expected[:, AGAIN])
        np.testing.assert_allclose(Reader(draws).at(node, ROWS, np.array([0])), 0)
        some = Reader(draws, chosen=np.array([1, 7])).at(node, ROWS, np.array([5, -1]))
        np.testing.assert_allclose(some, np.c_[expected[[1, 7], 5], [np.nan] * 2])


def test_a_sparse_matrix_never_becomes_dense():
    dim = Dim("level", 200_000)
    steps = sparse.eye_array(dim.size, format="csr") - sparse.eye_array(dim.size, k=-1, format="csr")
    node, walk = matmul(Matrix("D", steps, dim, dim), Var("u", dim, 0, 1)), normals(1, 2, dim.size).cumsum(axis=2)
    assert range_of(node) == (-1, 1)
    assert matrix_of(node, np.ones(dim.size)).nnz == steps.nnz
    np.testing.assert_allclose(Reader(Draws({"u": walk}, (1, 2))).whole(node, dim), np.diff(walk[0], prepend=0))


def test_stored_laws(matrix):
    values, arrays = {"b": normals(2, 5, 4)}, []
    redraw = Redraw(Unknown(Var("u", ROWS), Law(NORMAL, (matmul(matrix, B), ONE))), Draws(values, (2, 5)), 1)
    record = json.dumps(recipes.describe([redraw], lambda array: arrays.append(array.copy()) or len(arrays) - 1))
    restored = recipes.restore(json.loads(record), arrays.__getitem__, values, (2, 5))["u"]
    np.testing.assert_array_equal(restored(np.arange(9), np.arange(10)), redraw(np.arange(9), np.arange(10)))
    if matrix.is_sparse:
        arrays[1][0] = 4
        with pytest.raises(ValueError, match="indices"):
            recipes.restore(json.loads(record), arrays.__getitem__, values, (2, 5))
