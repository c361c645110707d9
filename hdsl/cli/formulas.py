"""new."""

import sys
from pathlib import Path

from hdsl.api.formulas import drafted
from hdsl.cli import common
from hdsl.cli.common import Arguments, Commands, add_command
from hdsl.files import check_folder, refusal_to_replace, write_new


def new(arguments: Arguments) -> int:
    """Write a spec from a formula of lme4 or brms, with weak priors that scale with the data."""
    if out := arguments.out:
        check_folder(out)
        if Path(out).exists(follow_symlinks=False):
            raise refusal_to_replace(out, "exists")
    reading = {
        name: value for name in ("encoding", "decimal", "sheet", "totals") if (value := getattr(arguments, name))
    }
    model, notes = drafted(arguments.formula, arguments.data, arguments.family, arguments.link, reading, out)
    if out:
        write_new(out, model.spec.source.text)
    print(common.lines([out]) if out else model)
    if notes:
        print(common.lines(notes), file=sys.stderr)
    return 0


def register(commands: Commands) -> None:
    parser = add_command(commands, new)
    parser.add_argument("formula", metavar="FORMULA", help="in quotes, such as 'y ~ x + (x | g)'")
    parser.add_argument("--data", metavar="FILE", required=True, help="the table")
    parser.add_argument(
        "--family",
        help="normal, student, lognormal, gamma, beta, weibull, bernoulli, binomial, poisson, negbinomial, ordinal "
        "or categorical "
        "(what the response forces, or else normal)",
    )
    parser.add_argument("--link", help="identity, log, logit, probit, cloglog or inverse (the family's usual one)")
    parser.add_argument("--out", metavar="SPEC", help="a new .hm file; without it, the spec is printed")
    common.reading(parser.add_argument_group("data"))
