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


def named(page):
    return str(page.relative_to(ROOT))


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
        elif language == "console":
            for command in re.findall(r"^\$ hdsl (.*)", text.replace("\\\n", ""), re.MULTILINE):
                words = takewhile(lambda word: word != ">", shlex.split(command, comments=True))
                assert main(list(words)) == 0, command


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", FENCED.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_translations_of_formulas_parse():
    rows = (ROOT / "docs/mixed-models.md").read_text().partition("## The features")[0].splitlines()
    specs = [found[1] for row in rows if (found := re.search(r" \| `([^`]*~[^`]*)`[^|]* \|$", row))]
    assert len(specs) > 20
    assert all(hdsl.parse(spec).spec.stochastics for spec in specs)
