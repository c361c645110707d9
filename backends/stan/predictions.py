"""Draw a spec's `new` lines in generated quantities."""

from hdsl.errors import UnsupportedError
from hdsl.expr import Const, Expr
from hdsl.expr.printer import SUM
from hdsl.ir import Unknown, shown

from .spellings import HALVES, spelled
from .variables import Variables, indented


def prediction_lines(prediction: Unknown, variables: Variables) -> list[str]:
    law, printer = prediction.law, variables.element
    native, target = spelled(law), printer.text(prediction.var)
    if native is None:
        raise UnsupportedError(f"Stan cannot draw {shown(prediction.name)} from {law.family.name}")
    if any(trials.vars for trials in native.trials):
        raise UnsupportedError(f"Stan cannot draw {shown(prediction.name)}, whose number of trials is itself drawn")

    def argument(position: int, arg: Expr) -> str:
        if position < len(native.trials) and not (isinstance(arg, Const) or arg in variables.ints):
            return f"to_int({printer.text(arg)})"
        return (variables.whole if position in law.family.whole_vectors else printer).text(arg)

    draw = f"{native.name}_rng({', '.join(argument(*numbered) for numbered in enumerate(native.args))})"
    if law.family.name == "OrderedLogistic":
        draw += f" - 1 + {printer.code(law.args[2]).at_least(SUM)}"
    body = [f"{target} = abs({draw});" if law.family.name in HALVES else f"{target} = {draw};"]
    limits = [("<", law.lower), (">", law.upper)]
    if outside := [f"{target} {sign} {printer.code(end).at_least(SUM)}" for sign, end in limits if end]:
        body = [*body, f"while ({' || '.join(outside)}) {{", *indented(body), "}"]
    if law.zero_inflated:
        body += [f"if (bernoulli_rng({printer.text(law.zero_inflated)})) {{", f"  {target} = 0;", "}"]
    if prediction.dim:
        body = [
            f"{variables.type_of(prediction.dim)} {variables.names[prediction.var]};",
            *variables.each(prediction.dim, body),
        ]
    else:
        body[0] = f"real {body[0]}"
    return [*variables.compute(law.exprs), *body]
