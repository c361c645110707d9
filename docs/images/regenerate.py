"""Make the manual's pictures again: python docs/images/regenerate.py"""

import io
from pathlib import Path

from PIL import Image

import hdsl
from hdsl.reporting.canvas import rendered

HERE = Path(__file__).parent
SPECS = HERE.parents[1] / "specs"


def regenerate(folder: Path) -> None:
    fit = hdsl.load(SPECS / "hospitals.hm").fit(seed=1)
    figures = {f"hospitals-{kind}": fit.plot(kind) for kind in ("intervals", "shrinkage", "density")}
    figures |= {f"{name}-graph": hdsl.load(SPECS / f"{name}.hm").graph() for name in ("hospitals", "biomass_5")}
    for name, figure in figures.items():
        picture = Image.open(io.BytesIO(rendered(figure, "png"))).convert("RGB")
        picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(folder / f"{name}.png", optimize=True)


if __name__ == "__main__":
    regenerate(HERE)
