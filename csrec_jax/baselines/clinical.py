"""A visit's diagnoses and procedures, which are known when its drugs are chosen.

The papers of the models that use this module have no place for other kinds, which are ignored.
"""

from collections.abc import Mapping

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.errors import UserError
from ehr_jax.layers.sets import CodeEmbedding, PerVisit, set_sum

# The deviation of U(±0.1), from which the GAMENet line of models draws embeddings.
SMALL_STD = 0.058


def clinical_kinds(sizes: Mapping[str, int]) -> list[str]:
    """Returns those of `diagnosis` and `procedure` that have a vocabulary, in that order."""
    kinds = [kind for kind in ("diagnosis", "procedure") if sizes.get(kind)]
    if not kinds:
        raise UserError("This model needs diagnoses or procedures, and the cohort has neither.")
    return kinds


def clinical_sums(
    sizes: Mapping[str, int], width: int, dropout: float, batch: VisitBatch
) -> list[PerVisit]:
    """Sums each visit's embeddings, for each of `clinical_kinds`.

    Call it in a compact method: the embedding tables become that module's parameters.
    """
    sums = []
    for kind in clinical_kinds(sizes):
        embed = CodeEmbedding(sizes[kind], width, SMALL_STD, dropout, name=kind)
        sums.append(set_sum(embed(batch.codes[kind]), batch.codes[kind], batch.visits))
    return sums
