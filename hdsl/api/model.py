"""A spec, and what can be done with it once it meets a table."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from hdsl.analysis.agreement import Comparison
from hdsl.analysis.refits import Recipe, spec_of
from hdsl.api import engines
from hdsl.api.findings import Findings
from hdsl.api.fit import Fit, answer_rng, frame_of
from hdsl.api.outputs import protect_sources
from hdsl.binding import Binding, Tables, bind, load_tables
from hdsl.binding.sources import check_constants, with_responses
from hdsl.codegen import Backend, find_backend
from hdsl.codegen.protocol import Progress
from hdsl.errors import Source, SpecError, UnsupportedError, UsageError
from hdsl.files import write_files
from hdsl.ir import Plan
from hdsl.reporting.progress import progress_bar
from hdsl.results import Grid, Options
from hdsl.results.indexes import index_of
from hdsl.results.summary import DEFAULT_INTERVAL
from hdsl.semantics import Spec, check_spec
from hdsl.semantics.saved import FORMAT, fitted_under
from hdsl.syntax import parse_spec
from hdsl.syntax.parser import MAX_CHARACTERS
from hdsl.tables import ReadOptions, TableSource

if TYPE_CHECKING:
    from hdsl.api.segments import Segments
    from hdsl.reporting.canvas import Picture


class Inputs(TypedDict, total=False):
    """How a spec meets its tables."""

    tables: Mapping[str, TableSource]  # replacements, by the file names in the spec's data lines
    set: Mapping[str, float]  # overrides of constants
    keep: Sequence[str]  # columns that the spec does not use, to be kept for later questions
    encoding: str
    decimal: str | None
    sheet: str | None
    totals: str | None


class Sampling(Inputs, total=False):
    """`Inputs`, and how to sample."""

    seed: int | None
    chains: int
    ess: int | None
    draws: int | None
    warmup: int | None
    rewrite: bool


def split_options(given: Mapping[str, Any]) -> tuple[Options, Inputs]:
    for name in given.keys() - Sampling.__optional_keys__:
        raise UsageError(
            f"there is no option '{name}'", fix=f"the options are {', '.join(sorted(Sampling.__optional_keys__))}"
        )
    inputs: Any = {name: value for name, value in given.items() if name in Inputs.__optional_keys__}
    return Options(**{name: value for name, value in given.items() if name not in inputs and value is not None}), inputs


@dataclass(frozen=True)
class Model:
    """A checked spec. A `table` is a path, a frame or a dict of arrays; left out, it is the spec's own."""

    spec: Spec
    folder: Path = field(default_factory=Path)
    fitted: tuple[Tables, Mapping[str, float]] | None = None  # a fit's tables and constants, in place of the files
    given: tuple[TableSource, Mapping[str, Any]] | None = field(default=None, compare=False)  # with how to read it

    def __repr__(self) -> str:
        return self.spec.source.text.strip()

    def __reduce__(self) -> tuple[Any, ...]:
        return _remade, (self.spec.source, self.folder, self.fitted, self.given)

    def _repr_html_(self) -> str:
        from hdsl.reporting.pages.notebook import model_html

        return model_html(self.spec)

    def graph(self, table: TableSource | None = None, **inputs: Unpack[Inputs]) -> Picture:
        """The plate diagram, as a Matplotlib figure. The table says what is observed, and which plates nest."""
        from hdsl.reporting.diagram import drawing, structure

        return drawing.draw(structure.diagram_of(self.bind(table, **inputs)))

    def dot(self, table: TableSource | None = None, **inputs: Unpack[Inputs]) -> str:
        """The plate diagram, in Graphviz's language."""
        from hdsl.reporting.diagram import dot, structure

        return dot.as_dot(structure.diagram_of(self.bind(table, **inputs)))

    def latex(self) -> str:
        """The statements as an `aligned` block. It needs no table."""
        from hdsl.reporting.equations import Latex, equations

        return equations(self.spec, Latex())

    def bind(self, table: TableSource | None = None, **inputs: Unpack[Inputs]) -> Binding:
        return bind(*self._read(table, inputs))

    def _read(self, table: TableSource | None, inputs: Inputs) -> tuple[Spec, Tables, dict[str, float]]:
        reading: dict[str, Any] = {key: value for key, value in inputs.items() if key not in ("tables", "set", "keep")}
        if self.given and table is None and not inputs.get("tables"):
            table, reading = self.given[0], {**self.given[1], **reading}
        constants, options = dict(inputs.get("set") or {}), replace(ReadOptions(), **reading)
        if self.fitted:
            constants = {**self.fitted[1], **constants}
            if table is None and not inputs.get("tables"):
                check_constants(self.spec, constants)
                return self.spec, self.fitted[0], constants
        replacements, keep = inputs.get("tables") or {}, inputs.get("keep") or ()
        keep = [keep] if isinstance(keep, str) else keep
        # An older format's rules are for the tables that were fitted under them.
        source = self.spec.source
        spec = spec_of(Source(source.name, source.text)) if fitted_under(source) < FORMAT else self.spec
        tables = load_tables(spec, self.folder, table, replacements, constants, options, keep)
        main = next((line for line in spec.data_lines if not line.by), next(iter(spec.data_lines), None))
        given = [
            table if line is main and table is not None else replacements.get(line.path) for line in spec.data_lines
        ]
        indexes = [
            None if (index := index_of(frame)) is None else index[kept.row_numbers - 1]
            for frame, kept in zip(given or [table], tables.kept, strict=True)
        ]
        return spec, replace(tables, indexes=tuple(indexes)), constants

    def check(
        self,
        table: TableSource | None = None,
        *,
        backend: str | Backend = "native",
        rewrite: bool = True,
        **inputs: Unpack[Inputs],
    ) -> list[str]:
        """Check the spec against the data. Returns the read-back, and the rewrites with their reasons."""
        binding = self.bind(table, **inputs)
        plan = engines.plan_for(binding, find_backend(backend), rewrite)
        rewrites = [*(f"Rewrite: {note}" for note in plan.notes), *(f"No rewrite: {note}" for note in plan.declined)]
        return [
            *binding.model.readback,
            *rewrites,
            f"To sample: {plan.program.size:,} of {binding.model.program.size:,} unknown values",
        ]

    def fit(
        self,
        table: TableSource | None = None,
        *,
        backend: str | Backend = "native",
        progress: bool | Progress = False,
        **sampling: Unpack[Sampling],
    ) -> Fit:
        """Sample the posterior. Check `fit.converged`: a fit that cannot be trusted is returned, not raised."""
        (options, inputs), chosen = split_options(sampling), find_backend(backend)
        with progress_bar(progress) as report:
            return Fit(engines.run(self.bind(table, **inputs), chosen, options, report))

    def fit_by(
        self,
        by: str,
        table: TableSource | None = None,
        *,
        backend: str | Backend = "native",
        names: str | Sequence[str] | None = None,
        interval: float = DEFAULT_INTERVAL,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | Progress = False,
        **sampling: Unpack[Sampling],
    ) -> Segments:
        """Fit the rows of each label of the column `by` alone, and summarise `names`. Check `converged`."""
        from hdsl.api.runner import Jobs
        from hdsl.api.segments import fit_segments

        if not isinstance(by, str):
            raise UsageError("fit_by takes the name of one column first", fix='write model.fit_by("region", table)')
        options, inputs = split_options(sampling)
        with progress_bar(progress) as report:
            jobs = Jobs(workers, executor, report, "fitting segments")
            spec, tables, constants = self._read(table, inputs | {"keep": [by]})
            whole = Recipe(spec.source, tables, constants, {})
            shown = [names] if isinstance(names, str) else names
            return fit_segments(whole, by, backend, options, shown, interval, jobs)

    def compare(
        self,
        table: TableSource | None = None,
        *,
        backends: Sequence[str | Backend] | None = None,
        progress: bool | Progress = False,
        **sampling: Unpack[Sampling],
    ) -> Comparison:
        """Fit on every installed backend, or on those named, and say whether the posteriors agree."""
        options, inputs = split_options(sampling)
        with progress_bar(progress) as report:
            return engines.compare(self.bind(table, **inputs), backends, options, report)

    def simulate(
        self,
        table: TableSource | None = None,
        *,
        rows: int | None = None,
        seed: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> Any:
        """The table as a pandas frame, with responses drawn from the prior; for several tables, a dict of frames.

        `set` may also fix unknowns. `rows` stands in for a table where there are no predictors. The values of the
        unknowns are in `frame.attrs["truth"]`.
        """
        tables, truth = self.simulated_grids(table, rows=rows, seed=seed, **inputs)
        values = dict(zip(truth.columns["name"], map(float, truth.columns["value"]), strict=True))
        frames = {name: frame_of(grid, truth=values) for name, grid in tables.items()}
        return frames if len(frames) > 1 else next(iter(frames.values()))

    def simulated_grids(
        self,
        table: TableSource | None = None,
        *,
        rows: int | None = None,
        seed: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> tuple[dict[str, Grid], Grid]:
        """`simulate` without pandas: the tables by their names in the spec, and the values of the unknowns."""
        from hdsl.analysis.simulate import simulate, split_settings

        inputs["set"], fixed = split_settings(self.spec, inputs.get("set") or {})
        spec, tables, constants = self._template(table, rows, inputs)
        found, indexes = (
            simulate(spec, tables, constants, fixed, answer_rng(Options(), seed)),
            dict(enumerate(tables.indexes)),
        )
        names = [line.path for line in self.spec.data_lines] or ["table"]
        grids = found.tables(inputs.get("keep") or ())
        return {names[at]: replace(grid, index=indexes.get(at)) for at, grid in grids.items()}, found.truth()

    def calibrate(
        self,
        table: TableSource | None = None,
        *,
        backend: str | Backend = "native",
        simulations: int | None = None,
        rows: int | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        progress: bool | Progress = False,
        **sampling: Unpack[Sampling],
    ) -> Findings:
        """Fit `simulations` tables (200) drawn from the prior, and test whether the true values rank uniformly."""
        from hdsl.analysis.calibrate import calibrate
        from hdsl.api.refitting import fit_quietly
        from hdsl.api.runner import Jobs

        options, inputs = split_options(sampling)
        spec, tables, constants = self._template(table, rows, inputs)
        recipe, chosen = Recipe(spec.source, tables, constants, {}), find_backend(backend)
        by = f"{chosen.name} on {chosen.engine()}"
        with progress_bar(progress) as report:
            jobs = Jobs(workers, executor, report, "simulating and fitting")
            return Findings(**vars(calibrate(recipe, options, partial(fit_quietly, backend), jobs, simulations, by)))

    def _template(
        self, table: TableSource | None, rows: int | None, inputs: Inputs
    ) -> tuple[Spec, Tables, dict[str, float]]:
        from hdsl.analysis.simulate import blank_table

        if rows is not None and table is not None:
            raise UsageError("a number of rows stands in for a table", fix="give one or the other")
        spec, tables, constants = self._read(table if rows is None else blank_table(self.spec, rows), inputs)
        return spec, with_responses(spec, tables, constants), constants

    def compile(
        self,
        backend: str | Backend,
        table: TableSource | None = None,
        *,
        rewritten: bool = False,
        out: str | os.PathLike[str] | None = None,
        **inputs: Unpack[Inputs],
    ) -> str:
        """The model as a program of the backend. `out` names a folder for it, its data and a script to run it."""
        binding, chosen = self.bind(table, **inputs), find_backend(backend)
        if rewritten:
            program = engines.plan_for(binding, chosen, True).program
            if not program.unknowns:
                raise UsageError(
                    "the rewrites draw every unknown exactly, so no program is run", fix="leave out --rewritten"
                )
            export = chosen.export(program)
        else:
            try:
                engines.require_supported(Plan(binding.model.program), chosen)
            except UnsupportedError as error:
                engines.plan_for(binding, chosen, True)  # which refuses, unless the rewrites remove the obstacle
                fix = "add --rewritten, for the program with the labels summed out"
                raise UnsupportedError(f"as the model is written, {error.problems[0].cause}", fix=fix) from None
            export = chosen.export(binding.model.program, binding.model.reported, binding.model.predictions)
        if out:
            files = {Path(out, name): text for name, text in export.files.items()}
            protect_sources(binding, list(files))
            write_files(files, make_folder=True)
        return export.source


def _remade(source: Source, *fields: Any) -> Model:
    """A copy is checked again, since the parts of a spec are compared by identity."""
    return Model(spec_of(source), *fields)


def parse(text: str, name: str = "spec") -> Model:
    """A model from the text of a spec. Its data files are relative to the working folder."""
    return Model(check_spec(*parse_spec(text, name)))


def load(path: str | os.PathLike[str]) -> Model:
    """A model from a .hm file. Its data files are relative to that file."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", fix="give the path of a .hm file") from error
    except UnicodeDecodeError as error:
        raise SpecError("this is not UTF-8 text", str(path), "give a .hm file, saved as UTF-8") from error
    return replace(parse(text, str(path)), folder=Path(path).parent)
