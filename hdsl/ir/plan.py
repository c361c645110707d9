"""What the rewrites make of a model: a program to sample, and the way back."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from hdsl.expr import Expr, Var
from hdsl.ir.model import Factor, Observation, Program, Unknown


@dataclass(frozen=True)
class Gibbs:
    """What a Gibbs engine would make of a program. Where it has no better update, it slice samples one element."""

    in_blocks: Callable[[Program], Set[str]]  # the unknowns of a kind that it can update together
    too_dense: Callable[[Program], bool]  # whether it is a Normal linear model that it would rather update singly
    unspelled: Callable[[Program], Sequence[Unknown | Observation | Factor]]  # those it knows only as a log density


@dataclass(frozen=True)
class Capabilities:
    """What a backend can do, and which rewrites help it. Passes ask this, never the backend's name."""

    discrete_unknowns: bool = False
    factorises: bool = False  # it can take the Cholesky factor of an unknown covariance, as a Gaussian process needs
    less_means: bool = True  # it can read a vector less its mean, which ties every row to every element
    gradients: bool = True  # it gains from effects between centred and non-centred, which cost conjugacy
    collapse_rates: bool = True  # integrate out Beta and Gamma effects
    collapse_normals: bool = True  # integrate out Normal effects
    coefficients: int = 4  # how many scalar Normal unknowns to integrate out with them
    compiles: bool = False  # new data must not change the program's shape, or it would be compiled again
    crossed_normals: bool = False  # it has its own sampler for Normal linear models that do not collapse
    whitens: bool = False  # it gains from a latent field that is sampled as standard Normal noise
    gibbs: Gibbs | None = None  # it gains from blocks, independent axes and units near 1


@dataclass(frozen=True)
class Assign:
    """`var = expr`."""

    var: Var
    expr: Expr

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def vars(self) -> frozenset[str]:
        return self.expr.vars


type Step = Assign | Unknown  # an Unknown is drawn afresh from its law


@dataclass(frozen=True)
class Plan:
    """Sampling `program` and then running `recovery`, in order, gives the posterior of the model as written.

    At any point: log p(as written) + log_jacobian = log p(program) + log p(the draws in recovery) + constants.
    """

    program: Program
    recovery: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()  # what was rewritten, and why
    declined: tuple[str, ...] = ()  # what was not, and why
    constants: tuple[Factor, ...] = ()
    log_jacobian: tuple[Factor, ...] = ()

    def then(self, later: Plan) -> Plan:
        """This plan followed by a rewrite of its program."""
        return Plan(
            later.program,
            later.recovery + self.recovery,
            self.notes + later.notes,
            self.declined + later.declined,
            self.constants + later.constants,
            self.log_jacobian + later.log_jacobian,
        )
