"""Specs with random slips in them, for showing that any text gives a model or an HdslError."""

import contextlib
import re

from support.posteriors import GALLERY, SPECS

import hdsl

WORDS = re.findall(
    r"\S+|\n",
    """( ) [ ] , ~ = + - * / ^ == < ; "a" 0 1 2.5 -1 1e308 row new in not and by where [row] [1] []
    mean( sd( min( count(by= scale( lag( missing( log( if_else( levels( Flat() LKJ(2) Density( Normal( Poisson(
    Bernoulli( OrderedLogistic( Uniform( lower= upper= ref= sum=0 censored= zero_inflated= by=""",
)
TEXTS = {name: re.sub(r"#.*\n", "", (SPECS / f"{name}.hm").read_text()) for name in GALLERY}


def mutated(random):
    tokens = re.findall(r'"[^"]*"|[\w.]+|\n|\S', TEXTS[random.choice(GALLERY)])
    for _ in range(random.choice([1, 1, 2, 3])):
        names = [at for at, token in enumerate(tokens) if token[0].isalnum()]
        at, kind, other = random.choice(names), random.random(), tokens[random.choice(names)]
        if kind < 0.3:
            tokens[at] = other
        elif kind < 0.55:
            word = random.choice([word for word in WORDS if word.endswith(("(", "="))])
            forms = (
                [f"{word}{tokens[at]})", f"{word}{tokens[at]}, {other})"]
                if "(" in word
                else [f"{tokens[at]}, {word}{other}"]
            )
            tokens[at] = random.choice(forms)
        elif kind < 0.75:
            tokens[at] += random.choice([f"[{other}]", f" * {other}", f" == {other}", "[row]", '["1"]', f", {other}"])
        else:
            at = random.randrange(len(tokens))
            tokens[at : at + random.randrange(2)] = [random.choice(WORDS)][: random.randrange(3)]
    return " ".join(tokens)


def check_quietly(text):
    with contextlib.suppress(hdsl.HdslError):
        return hdsl.Model(hdsl.parse(text).spec, SPECS).check()
    return None
