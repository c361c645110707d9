"""Saved fits: a netCDF file that ArviZ opens as it is, with all that later questions need. It holds no pickle.

Beside ArviZ's groups, the group `hdsl` has a JSON attribute `record`, and the arrays that it names. A large fit's
record also has `redrawn`, the laws of the unknowns whose draws are left out. From format 2 on, the file ends in a
digest of all the rest.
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
from hdsl.errors import UsageError
from hdsl.expr import Var
from hdsl.files import check_folder, check_outputs, written_whole
from hdsl.results import recipes, sealing
from hdsl.results.labelled import groups
from hdsl.results.options import Options
from hdsl.results.posterior import ModelDraws, Posterior, Run
from hdsl.results.verdict import Verdict
from hdsl.semantics import check_spec
from hdsl.semantics.saved import FORMAT, SavedSource, fitted_under
from hdsl.simulation import Draws
from hdsl.syntax import parse_spec
from hdsl.tables import Table
from hdsl.tables.relations import Relation

SIGNATURE = b"\x89HDF"


def is_saved_fit(path: str | os.PathLike[str]) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def check_destination(path: str | os.PathLike[str]) -> None:
    check_folder(path)
    check_outputs([path])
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
        "relations": {
            effect: [own.name, own.labels, kept(own.stored())] for effect, own in binding.tables.relations.items()
        },
        "rows_read": binding.tables.rows_read,
        # Only the positions that a filter or a shuffle leaves. Any other index may name people, and no spec reads it.
        "indexes": [kept(np.asarray(index)) if _is_positions(index) else None for index in binding.tables.indexes],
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
    # Checksums for other readers, which do not know the seal.
    checked = {
        f"/{group}": {name: {"fletcher32": True} for name, array in data.data_vars.items() if array.ndim and array.size}
        for group, data in tree.items()
    }
    # Made in memory, since HDF5 does not survive a full disk.
    content = xr.DataTree.from_dict(tree).to_netcdf(engine="h5netcdf", encoding=checked)
    with written_whole(path) as draft, draft.open("wb") as file:
        file.writelines([content, sealing.seal(content)])


def _is_positions(index: Any) -> bool:
    return index is not None and index.names == [None] and np.asarray(index).dtype.kind in "iu"


def load(path: str | os.PathLike[str]) -> Posterior:
    import xarray as xr

    if not Path(path).is_file():
        raise UsageError(f"there is no file {path}", fix="save a fit with `hdsl run SPEC --out fit.nc`")
    try:
        if not (sealed := sealing.is_sealed(Path(path))):
            sealing.try_apart(Path(path))
        tree = xr.load_datatree(Path(path).resolve(), engine="h5netcdf")
        record = json.loads(tree["hdsl"].attrs["record"])
        if record["format"] > FORMAT:
            cause = f"this fit has format {record['format']}, and this hdsl reads up to format {FORMAT}"
            raise UsageError(cause, str(path), "upgrade hdsl")
        if record["format"] > 1 and not sealed:
            raise ValueError("the seal is gone")
        return _restored(tree, record)
    except UsageError:
        raise
    except PermissionError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", fix="check its permissions") from error
    except MemoryError:
        raise
    except Exception as error:  # format 1 has no seal, so its damage can surface anywhere
        cause = "this is damaged, was changed by another program, or is not a fit saved by hdsl"
        raise UsageError(cause, str(path), "use another copy, or run the spec again with --out") from error


def _restored(tree: Any, record: dict[str, Any]) -> Posterior:
    import pandas as pd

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
    indexes = [None if at is None else pd.Index(array(at)) for at in record.get("indexes", ())]
    relations = {
        effect: Relation.of(name, labels, array(at))
        for effect, (name, labels, at) in record.get("relations", {}).items()
    }
    binding = bind(
        spec, Tables(tables, tuple(record["rows_read"]), tuple(indexes), relations), record["constants"], frozen
    )
    shape = (tree["posterior"].sizes["chain"], tree["posterior"].sizes["draw"])
    values = {name: np.asarray(array(where), float).reshape(*shape, -1) for name, where in record["unknowns"].items()}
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
