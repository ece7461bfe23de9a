"""The paper's Figure 6 for one patient: graph attention, and each visit's selection coefficient."""

import numpy as np
from jaxtyping import PyTree

from ehr_jax.batching.visit_batch import VisitBatch
from ehr_jax.model import Heatmap
from ehr_jax.task import Examples
from ehr_jax.terminology.names import code_name


def case_study(sown: PyTree, batch: VisitBatch, example: Examples) -> list[Heatmap]:
    """Returns one patient's heatmaps, from the intermediate values that CSRec sowed for them."""
    return [*_attention(sown, batch, example), *_selection(sown, batch, example)]


def _attention(sown: PyTree, batch: VisitBatch, example: Examples) -> list[Heatmap]:
    if "md" not in sown.get("collaboration", {}):
        return []
    visits, edges = example.inputs, batch.parts["edges"]["md"]
    # The graph lists every edge from drug to diagnosis first, then the same edges reversed.
    to_drugs = np.split(sown["collaboration"]["md"]["attention"][0].mean(axis=1), 2)[1]
    visit_of_edge = batch.codes["medication"].visits[edges.left]
    maps = []
    for visit in np.unique(visit_of_edge[visit_of_edge < len(visits)])[::-1]:
        names = {}
        for kind in "diagnosis", "medication":
            codes = (visits.vocabularies[kind][i] for i in visits.codes[kind][[visit]].indices)
            names[kind] = [f"{code} {code_name(kind, code)}" for code in codes]
        maps.append(
            Heatmap(
                f"Graph attention at visit {visits.visit_ids[visit]}",
                "The share of attention that each of the previous visit's drugs gives to each "
                "diagnosis, averaged over heads. A column sums to 1.",
                names["diagnosis"],
                names["medication"],
                to_drugs[visit_of_edge == visit].reshape(len(names["medication"]), -1).T,
            )
        )
    return maps


def _selection(sown: PyTree, batch: VisitBatch, example: Examples) -> list[Heatmap]:
    if "selection" not in sown:
        return []
    visits, lanes, kinds = example.inputs, batch.parts["backward"], sorted(batch.codes)
    steps, columns = np.nonzero(lanes.sequences == 0)
    sizes = np.abs(sown["selection"]["selection"][0][steps, :, columns]).mean(axis=-1)[::-1]
    # A visit with no code of a kind has a zero vector, so its coefficient selects nothing.
    sizes = sizes * np.stack([visits.sizes(kind) > 0 for kind in kinds], axis=1)
    heatmap = Heatmap(
        "Selection coefficient of each visit",
        "The mean size of α β (equations 12 and 13). A visit's drugs count at the visit after it.",
        [f"visit {visit}" for visit in visits.visit_ids],
        kinds,
        sizes,
    )
    return [heatmap]
