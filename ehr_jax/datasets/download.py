"""Fetches the open datasets from their publishers, and checks them. See data/README.md."""

import dataclasses
import io
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import pooch

from ehr_jax.datasets import meps
from ehr_jax.errors import UserError, unknown_name
from ehr_jax.storage.files import atomic_file
from ehr_jax.tabular.stata import check_stata

# SHA-256, as in each release's SHA256SUMS.txt.
_MIMIC3_DEMO_FILES = """
    bcdfcd4f31c790e30fb645dc36414907172405897adff329ad379eed85d12017 LICENSE.txt
    487e0b87cc81472cc2eb9ee911b3493c39e15d32e8230cec559907060c009b1c ADMISSIONS.csv
    74dc979906bc2172f0cf025271dcd44c7cd52506b297e4b36e63dd40dce923da DIAGNOSES_ICD.csv
    f65803a46bcb88127574bfd0b70d78d4123783d05bb411e70d4c9629edd7b703 PATIENTS.csv
    053a015f55044550e4536def11df04432490c4a5ca3e1f380c30ac7e17f33fd3 PRESCRIPTIONS.csv
    0a1474dcb7e1bc083cc7b329257e5e85305f3e54ee5b0bedd325b3772806d655 PROCEDURES_ICD.csv
"""
_MIMIC4_DEMO_FILES = """
    bcdfcd4f31c790e30fb645dc36414907172405897adff329ad379eed85d12017 LICENSE.txt
    910b9f160ffdf1e08ea673585393f347c773ccc87d66875c627584a903ae8493 hosp/admissions.csv.gz
    958565670c0b3903c0c12825366dc2bae8561d2d55f16feac0c949dd630ed3e4 hosp/diagnoses_icd.csv.gz
    59dcc6cd8450ddf03ad32cc7d76e41caa4c9633541715987f590c74835cf6fae hosp/patients.csv.gz
    33c392ba5b9299b08eca0a61911ba106f0aebdba26ed31b856bb9ffd49fe3654 hosp/prescriptions.csv.gz
    68f21dcba9ae0c4b7faa3ef38aa950a8ebeb6d167bc74416314dccdcf28674e0 hosp/procedures_icd.csv.gz
"""
_DIABETES130_FILES = """
    0689e7ec031237dc63031b938805c48377748761a3b26acab621567afa24df97 diabetic_data.csv
"""
_CREDENTIALED = {
    "mimic3": "https://physionet.org/content/mimiciii/1.4/",
    "mimic4": "https://physionet.org/content/mimiciv/3.1/",
}


@dataclasses.dataclass(frozen=True)
class Release:
    """A published dataset.

    Attributes:
        url: The publisher's folder.
        checksums: The SHA-256 of each file we keep, by its path in the dataset. None is for a
            zipped Stata file with no published checksum, which need only be whole.
        archive: The zip in that folder which holds the files. Empty means that they lie loose.
        terms: The conditions of use that a user must see first, if any.
    """

    url: str
    checksums: dict[str, str | None]
    archive: str = ""
    terms: str = ""


def _checksums(listing: str) -> dict[str, str | None]:
    return {name: checksum for checksum, name in map(str.split, listing.strip().splitlines())}


RELEASES = {
    "mimic3_demo": Release(
        "https://physionet.org/files/mimiciii-demo/1.4", _checksums(_MIMIC3_DEMO_FILES)
    ),
    "mimic4_demo": Release(
        "https://physionet.org/files/mimic-iv-demo/2.2", _checksums(_MIMIC4_DEMO_FILES)
    ),
    "diabetes130": Release(
        "https://archive.ics.uci.edu/static/public/296",
        _checksums(_DIABETES130_FILES),
        archive="diabetes+130-us+hospitals+for+years+1999-2008.zip",
    ),
    "meps": Release(
        "https://meps.ahrq.gov/mepsweb/data_files/pufs",
        {f"{name}/{name}dta.zip": None for files in meps.FILES.values() for name in files},
        terms=meps.TERMS,
    ),
}


def download(dataset: str, folder: Path, mirror: str = "") -> list[str]:
    """Fetches the files that `folder` lacks, and returns their names.

    A file appears only once it is whole and has passed its check. None is ever overwritten.

    Args:
        dataset: One of `RELEASES`.
        folder: Where the files go, in the publisher's layout.
        mirror: The URL of a copy of the publisher's folder. Empty means the publisher.
    """
    release = find_release(dataset)
    missing = [name for name in release.checksums if not _is_present(release, folder, name)]
    for name in missing:
        _fetch(release, mirror or release.url, folder, name)
    return missing


def find_release(dataset: str) -> Release:
    """The release of an open dataset. For any other name, the error says what to do."""
    if dataset in _CREDENTIALED:
        raise UserError(
            f"{dataset} needs PhysioNet credentials, so it cannot be fetched for you. Complete the "
            f"training and sign the data use agreement at {_CREDENTIALED[dataset]}, then put the "
            f"files in data/{dataset}. Its open 100-patient sample is --dataset={dataset}_demo."
        )
    if dataset not in RELEASES:
        raise unknown_name("downloadable dataset", dataset, RELEASES)
    return RELEASES[dataset]


def _is_present(release: Release, folder: Path, name: str) -> bool:
    path = folder / name
    if not path.exists():
        return False
    advice = "Delete it to fetch it again, or choose another --data_dir."
    if release.checksums[name] is None:
        try:
            check_stata(path, str(path))
        except UserError as error:
            raise UserError(f"{error} {advice}") from error
    # The full MIMIC-IV has the demo's file names, and must not be replaced by it.
    elif pooch.file_hash(str(path)) != release.checksums[name]:
        raise UserError(f"{path} exists and differs from the published file. {advice}")
    return True


def _fetch(release: Release, base_url: str, folder: Path, name: str) -> None:
    url = f"{base_url.rstrip('/')}/{release.archive or name}"
    path = folder / name
    downloader = _Unzipper(name) if release.archive else pooch.HTTPDownloader()
    advice = "Run the command again, or name another copy with --mirror."
    try:
        if checksum := release.checksums[name]:
            pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
        else:
            with atomic_file(path) as partial:
                downloader(url, str(partial), None)
                check_stata(partial, url)
    except UserError as error:
        raise UserError(f"{error} {advice}") from error
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Could not fetch {url} into {folder}: {error}. {advice}") from error
    except ValueError as error:
        raise UserError(
            f"{name} from {url} has the wrong checksum and was discarded. {advice}"
        ) from error


@dataclasses.dataclass(frozen=True)
class _Unzipper:
    """A pooch downloader for one file of a zip, so that repacking keeps the checksum valid."""

    name: str

    def __call__(self, url: str, output_file: str, registry: None) -> None:
        packed = io.BytesIO()
        pooch.HTTPDownloader()(url, packed, registry)
        with zipfile.ZipFile(packed) as archive:
            members = {PurePosixPath(member).name: member for member in archive.namelist()}
            if self.name not in members:
                raise FileNotFoundError(f"the zip holds no {self.name}")
            Path(output_file).write_bytes(archive.read(members[self.name]))
