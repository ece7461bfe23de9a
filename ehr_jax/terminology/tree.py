"""Codes as leaves of a tree of four levels: chapter, block, category and code."""

import bisect
import functools
import json
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from ehr_jax.terminology import icd

LEVELS = 4
# Where each block of ICD-9-CM starts, a chapter to a line.
_ICD9 = """
001 010 020 030 042 045 050 060 070 080 090 100 110 120 130 137
140 150 160 170 179 190 200 209 210 230 235 239
240 249 260 270
280 281 282 283 284 285 286 287 288 289
290 295 300 317
320 330 338 339 340 350 360 380
390 393 401 410 415 420 430 440 451
460 470 480 490 500 510
520 530 540 550 555 560 570
580 590 600 610 614 617
630 640 650 660 670 678
680 690 700
710 720 725 730
740 741 742 743 744 745 746 747 748 749 750 751 752 753 754 755 756 757 758 759
760 764
780 790 797
800 805 810 820 830 840 850 860 870 880 890 900 905 910 920 925 930 940 950 958 960 980 990 996
E000 E001 E800 E810 E820 E826 E830 E840 E846 E849 E850 E860 E870 E878 E880 E890 E900 E910 E916 \
E929 E930 E950 E960 E970 E979 E980 E990
V01 V07 V10 V20 V30 V40 V50 V60 V70 V83 V85 V86 V87 V88 V89 V90 V91
"""
_ICD9_CHAPTER = {start: line[:4].strip() for line in _ICD9.splitlines() for start in line.split()}
_ICD9_BLOCKS = list(_ICD9_CHAPTER)


def lineage(code: str, kind: str) -> tuple[str, ...]:
    """The path to a cohort's code, such as `icd9:4019`: chapter, block, category and code.

    Codes of a system that is neither ICD nor ATC share one chapter and one block.
    """
    system, _, bare = code.rpartition(":")
    if not system:
        names = [bare[:3], bare[:4], bare[:5]]
    elif system not in ("icd9", "icd10"):
        names = ["", "", bare]
    elif kind == "procedure":
        names = [bare[:1], bare[:2], bare[:3]]
    elif system == "icd9":
        category = bare[: 4 if bare.startswith("E") else 3]
        block = _ICD9_BLOCKS[bisect.bisect(_ICD9_BLOCKS, category) - 1]
        names = [_ICD9_CHAPTER[block], block, category]
    else:
        names = [_icd10_range(level, bare[:3]) for level in ("chapters", "blocks")] + [bare[:3]]
    return tuple("/".join([system, *[*names, bare][:depth]]) for depth in range(1, LEVELS + 1))


def _icd10_range(level: str, category: str) -> str:
    """The narrowest that holds it. A category newer than the list joins the range before it."""
    ranges = _icd10_ranges(level)
    started = ranges[: max(bisect.bisect(ranges, (category, "~")), 1)]
    return "-".join(next((span for span in started[::-1] if category <= span[1]), started[-1]))


@functools.cache
def _icd10_ranges(level: str) -> list[tuple[str, str]]:
    file = icd.data_file(f"icd10cm{level}.json")
    spans = (span.split("-") for span in json.loads(file.read_bytes()))
    return sorted((low[:3], high[:3]) for low, high in spans)


def ancestors(codes: Sequence[str], kind: str) -> dict[str, Int[np.ndarray, "..."]]:
    """The tree above the codes, as two arrays of nodes that are numbered level by level.

    `paths[code, level]` is a code's ancestor at a level. `parents[node]` is a node's parent, or -1
    for a chapter.
    """
    lineages = np.array([lineage(code, kind) for code in codes], str).reshape(-1, LEVELS)
    paths, count = np.zeros(lineages.shape, np.int32), 0
    for level in range(LEVELS):
        names, paths[:, level] = np.unique(lineages[:, level], return_inverse=True)
        paths[:, level] += count
        count += len(names)
    parents = np.full(count, -1, np.int32)
    parents[paths[:, 1:]] = paths[:, :-1]
    return {"paths": paths, "parents": parents}
