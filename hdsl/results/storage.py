"""Saved fits: a netCDF file that ArviZ opens as it is, with all that later questions need. It holds no pickle.

Beside ArviZ's groups, the group `hdsl` has a JSON attribute `record`, and the arrays that it names. A large fit's
record also has `redrawn`, the laws of the unknowns whose draws are left out.
"""

import json
import os
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from hdsl.arrays import Array
from hdsl.binding import Frozen, Tables, bind
from hdsl.errors import HdslError, UsageError
from hdsl.expr import Var
from hdsl.files import written_whole
from hdsl.results import recipes
from hdsl.results.labelled import groups
from hdsl.results.options import Options
from hdsl.results.posterior import ModelDraws, Posterior, Run
from hdsl.results.verdict import Verdict
from hdsl.semantics import check_spec
from hdsl.semantics.saved import FORMAT, SavedSource, fitted_under
from hdsl.simulation import Draws
from hdsl.syntax import parse_spec
from hdsl.tables import Table

SIGNATURE = b"\x89HDF"


def is_saved_fit(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def check_folder(path: str | os.PathLike[str]) -> None:
    if not Path(path).resolve().parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no such folder", fix="create it first")


def check_destination(path: str | os.PathLike[str]) -> None:
    check_folder(path)
    target = Path(path)
    if target.exists() and target.suffix != ".nc" and not is_saved_fit(target):
        raise UsageError(
            f"{path} exists and is not a saved fit, so it will not be replaced", fix="choose a name such as fit.nc"
        )


def save(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    import xarray as xr

    check_destination(path)
    binding, draws, source = posterior.binding, posterior.draws, posterior.binding.spec.source
    held = [quantity for quantity in binding.model.reported if not draws.is_large(quantity)]
    tree = groups(posterior, held)
    arrays: list[Array] = []

    def kept(array: Array) -> int:
        arrays.append(array)
        return len(arrays) - 1

    # An unknown that `posterior` holds as it is, is not stored twice.
    public = zip(held, tree["posterior"].data_vars, strict=True)
    shown = {quantity.expr.name: name for quantity, name in public if isinstance(quantity.expr, Var)}
    stored = [table.stored() for table in binding.tables.kept]
    record = {
        "format": FORMAT,
        "versions": {package: version(package) for package in ("hdsl", "numpy", "scipy")},
        "spec": {"name": source.name, "text": source.text, "fitted_under": fitted_under(source)},
        "constants": {name: float(value) for name, value in binding.constants.items()},
        "tables": [
            {"arrays": {key: kept(array) for key, array in parts.items()}, "description": text}
            for parts, text in stored
        ],
        "rows_read": binding.tables.rows_read,
        "frozen": {
            key: {"values": kept(frozen.values), "labels": frozen.labels} for key, frozen in binding.frozen.items()
        },
        "unknowns": {name: shown.get(name) or kept(values) for name, values in draws.values.items()},
        "run": asdict(posterior.run),
        "verdict": asdict(posterior.verdict),
    }
    if draws.redraws:
        record["redrawn"] = recipes.describe(draws.redraws, kept)
    variables = {f"array_{n}": ([f"array_{n}_{axis}" for axis in range(a.ndim)], a) for n, a in enumerate(arrays)}
    tree["hdsl"] = xr.Dataset(variables, attrs={"record": json.dumps(record)})
    # Checksums, so that a damaged file is refused and never read as other numbers.
    checked = {
        f"/{group}": {name: {"fletcher32": True} for name, array in data.data_vars.items() if array.ndim and array.size}
        for group, data in tree.items()
    }
    with written_whole(path) as draft:
        xr.DataTree.from_dict(tree).to_netcdf(draft, engine="h5netcdf", encoding=checked)


def load(path: str | os.PathLike[str]) -> Posterior:
    import xarray as xr

    if not Path(path).is_file():
        raise UsageError(f"there is no file {path}", fix="save a fit with `hdsl run SPEC --out fit.nc`")
    try:
        tree = xr.load_datatree(Path(path).resolve(), engine="h5netcdf")
        record = json.loads(tree["hdsl"].attrs["record"])
        if record["format"] > FORMAT:
            cause = f"this fit has format {record['format']}, and this hdsl reads up to format {FORMAT}"
            raise UsageError(cause, str(path), "upgrade hdsl")
        return _restored(tree, record)
    except UsageError:
        raise
    except (
        OSError,
        LookupError,
        ValueError,
        TypeError,
        AssertionError,
        RuntimeError,
        AttributeError,
        HdslError,
    ) as error:
        raise UsageError(
            "this is damaged, or is not a fit saved by hdsl", str(path), "run the spec again with --out"
        ) from error


def _restored(tree: Any, record: dict[str, Any]) -> Posterior:
    def array(where: int | str) -> Array:
        return np.asarray(tree["posterior"][where] if isinstance(where, str) else tree["hdsl"][f"array_{where}"])

    tables = tuple(
        Table.restore({key: array(at) for key, at in table["arrays"].items()}, table["description"])
        for table in record["tables"]
    )
    frozen = {
        key: Frozen(array(f["values"]), f["labels"] and tuple(f["labels"])) for key, f in record["frozen"].items()
    }
    source = SavedSource(**{"fitted_under": record["format"]} | record["spec"])
    spec = check_spec(source, parse_spec(source.text, source.name)[1])
    binding = bind(spec, Tables(tables, tuple(record["rows_read"])), record["constants"], frozen)
    shape = (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"])
    values = {name: array(where).reshape(*shape, -1) for name, where in record["unknowns"].items()}
    redraws = recipes.restore(record["redrawn"], array, values, shape) if "redrawn" in record else {}
    for unknown in (*binding.model.program.unknowns, *binding.model.predictions):
        if unknown.size != (redraws[unknown.name].size if unknown.name in redraws else values[unknown.name].shape[-1]):
            raise ValueError(f"{unknown.name} has the wrong number of levels")
    run = Run(**_with_tuples(record["run"] | {"options": Options(**record["run"]["options"])}))
    divergent = np.asarray(tree["sample_stats"]["diverging"]) if "sample_stats" in tree.children else None
    return Posterior(
        ModelDraws(binding, Draws(values, shape, redraws)), run, Verdict(**_with_tuples(record["verdict"])), divergent
    )


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
