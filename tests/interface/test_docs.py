"""The examples in the README and the manual run, and their links lead somewhere."""

import re
import shlex
import shutil
from itertools import takewhile

import pytest
from support.posteriors import ROOT, SPECS

import hdsl
from hdsl.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The commands that install, and the benchmark that runs for long and rewrites its page.
NOT_RUN = ("make demo", "make test", "pip install", "hdsl install", "python tests/benchmarks/scale.py")


def named(page):
    return str(page.relative_to(ROOT))


def commands(language, text):
    """A `console` block shows output too, and marks its commands with $."""
    lines = re.findall(r"^\$ (.*)" if language == "console" else r"^[^#\n].*", text.replace("\\\n", ""), re.MULTILINE)
    assert lines, text
    return [shlex.split(line, comments=True) for line in lines if not line.startswith(NOT_RUN)]


@pytest.mark.engines
@pytest.mark.parametrize("page", [page for page in PAGES if FENCED.search(page.read_text())], ids=named)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(SPECS, tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, text in FENCED.findall(page.read_text()):
        if language == "hm":
            assert hdsl.parse(text).spec.stochastics
        elif language == "python":
            exec(text, namespace)
        elif language in ("console", "sh"):
            for program, *words in commands(language, text):
                assert program == "hdsl", f"nothing runs {program}"
                assert main(list(takewhile(lambda word: word != ">", words))) == 0, words
        else:
            assert language in ("text", "toml"), f"nothing runs {language}"


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", FENCED.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_translations_of_formulas_parse():
    rows = (ROOT / "docs/mixed-models.md").read_text().partition("## The features")[0].splitlines()
    specs = [found[1] for row in rows if (found := re.search(r" \| `([^`]*~[^`]*)`[^|]* \|$", row))]
    assert len(specs) > 20
    assert all(hdsl.parse(spec).spec.stochastics for spec in specs)
