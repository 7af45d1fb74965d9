"""Make a metabolic model for each strain of a species, from one reference model.

    python examples/strain_models.py REFERENCE.xml ORTHOLOGS.csv FOLDER [STRAIN...] [--force]

The table has a row for each reference gene, named in its first column, and a column for each
strain. An empty cell means that the strain lacks the gene. Reactions that cannot work without the
absent genes are shut, and each model is written to FOLDER/STRAIN.json. The example needs cobra.

A rerun computes only the strains whose genes have changed, or all if the reference has.
"""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path
from urllib.parse import quote

import cobra
import pandas as pd

import shoal


def load(text: str) -> dict[str, cobra.Model]:
    return {"reference": cobra.io.from_json(text)}


def strain_model(strain: str, absent: list[str], reference: cobra.Model) -> tuple[str, float]:
    """Return the model as JSON, and its growth rate, which is NaN if it is infeasible."""
    model = reference.copy()
    model.id = strain
    for gene in absent:
        model.genes.get_by_id(gene).knock_out()
    return cobra.io.to_json(model), model.slim_optimize()


def build_models(
    reference: cobra.Model,
    orthologs: pd.DataFrame,
    folder: Path,
    strains: list[str] | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Write the models, and return each strain's path, count of absent genes and growth rate."""
    strains = strains or list(orthologs.columns)
    if unknown := [strain for strain in strains if strain not in orthologs.columns]:
        raise shoal.InputError(f"The table has no strain {unknown[0]!r}.")
    genes = {gene.id for gene in reference.genes}
    # A gene with several rows is present if any of them says so.
    present = orthologs[orthologs.index.isin(genes)].notna().groupby(level=0).any()
    if present.empty:
        raise shoal.InputError("The table has no strains, or none of the model's genes.")
    if unlisted := sorted(genes - set(present.index)):
        print(f"Kept {len(unlisted)} genes that the table lacks:", *unlisted, file=sys.stderr)
    absent = [present.index[~present[strain]].tolist() for strain in strains]

    checkpoint = folder / "checkpoint"
    if force and checkpoint.exists():
        shutil.rmtree(checkpoint)
    # Each process parses the reference once. As text, it is also part of the fingerprint.
    job = shoal.map(strain_model, strains, absent, setup=partial(load, cobra.io.to_json(reference)))
    rows = []
    with job.submit(checkpoint=checkpoint, stale="redo") as run:
        for (text, growth), strain, lost in zip(run, strains, absent, strict=True):
            path = folder / f"{quote(strain, safe='')}.json"
            unfinished = path.with_suffix(".partial")
            unfinished.write_text(text)
            rows.append((unfinished.replace(path), len(lost), growth))
    print(f"Reused {run.progress.resumed} of {len(strains)} models.", file=sys.stderr)
    return pd.DataFrame(rows, index=strains, columns=["path", "absent", "growth"])


def main(*arguments: str) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("reference")
    parser.add_argument("orthologs")
    parser.add_argument("folder", type=Path)
    parser.add_argument("strains", nargs="*")
    parser.add_argument("--force", action="store_true")
    given = parser.parse_args(arguments)
    reference = cobra.io.read_sbml_model(given.reference)
    orthologs = pd.read_csv(given.orthologs, index_col=0, dtype=str)
    print(build_models(reference, orthologs, given.folder, given.strains, given.force).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
