from __future__ import annotations

import click

import circle
from circle.partitioning.packing import pack
from circle.support.text import counted

from .common import command, say, warn
from .progress import progress


@command("circle-pack", "model.circle -o package", "parts/model.conn.json -o package")
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", metavar="FOLDER", required=True, help="Where the package goes.")
def main(source: str, output: str) -> None:
    """Write MODEL, or the parts in a .conn.json file, as an nnpackage for onert."""
    paths = pack(source, output, progress=progress.stage("writing the package"))
    progress.stage("checking it against onert's limits")
    # A package may be meant for another back end, so what the CPU's cannot run is no error.
    faults = [
        f"{path}: {finding.describe()}"
        for path in paths
        for finding in circle.verify(path, target="onert")
        if finding.severity == "error"
    ]
    if faults:
        warn(faults[0])
        warn(f"{counted(len(faults), 'fault')} for onert; `circle2circle -O1 --target onert` repairs what it can")
    say(f"wrote {output}: {counted(len(paths), 'model')}")
