"""The model folder: a manifest, the ONNX files and the weights. It holds no entity and no pickle."""

import hashlib
import json
import zlib
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tailrank.engine.arrays import Bools
from tailrank.engine.errors import ModelError
from tailrank.engine.extract.search import Search, misfit_penalties
from tailrank.engine.files.rows import FilePath

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
FITS = "fits.bits"
PENALTIES = "penalties.zlib"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Manifest:
    preset: str
    relations: list[str]
    reflexive: list[int]  # the relations that had self-loops in training
    search: dict[str, Any]  # the fields of `Search`, but for its arrays
    shape: dict[str, Any]  # the network's settings
    training: dict[str, Any]  # how the run went, for people to read
    files: dict[str, str]  # the SHA-256 of each other file
    calibration: dict[str, Any] = field(
        default_factory=dict
    )  # the fields of `Calibration`, and what it was fitted on

    @property
    def model_id(self) -> str:
        return self.files[WEIGHTS][:16]

    @property
    def has_prior(self) -> bool:
        return bool(self.shape["enriched"])

    def reflexive_flags(self) -> Bools:
        return np.isin(np.arange(len(self.relations)), self.reflexive)

    def to_json(self, version: int = FORMAT_VERSION) -> str:
        fields = {"format_version": version, **asdict(self)}
        return json.dumps({**fields, "checksum": _checksum_of(fields)}, indent=2) + "\n"


def search_files(search: Search) -> dict[str, bytes]:
    return {FITS: np.packbits(search.fits).tobytes(), PENALTIES: zlib.compress(search.penalties.tobytes())}


def _checksum_of(fields: dict[str, Any]) -> str:
    """Kernels trust the manifest's sizes, so an edit to it must not pass."""
    return checksum(json.dumps(fields, sort_keys=True).encode())


class Bundle:
    """A model folder, read whole and checked against its manifest."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise ModelError(
                f"{folder} is not a model folder: it has no {MANIFEST}. `tailrank train` makes one"
            )
        try:
            fields = json.loads(self._read(MANIFEST))
            version = self.version = fields["format_version"]
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{folder} has model format {version}, and this tailrank reads up to {FORMAT_VERSION}; "
                    "upgrade tailrank"
                )
            if fields.pop("checksum") != _checksum_of(fields):
                raise ValueError("it does not match its checksum")
            del fields["format_version"]
            self.manifest = Manifest(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"{self.folder / MANIFEST} is damaged: {error!r}") from None
        self._files = {name: self._checked(name) for name in self.manifest.files}

    @cached_property
    def search(self) -> Search:
        roles, hops = self.manifest.search["roles"], self.manifest.search["hops"]
        bits = np.unpackbits(np.frombuffer(self.read(FITS), np.uint8), count=roles * roles)
        fits = bits.view(np.bool_).reshape(roles, roles)
        if self.version == 1:
            penalties = misfit_penalties(fits, hops)
        else:
            penalties = np.frombuffer(bytearray(zlib.decompress(self.read(PENALTIES))), np.uint8)
        return Search(**self.manifest.search, fits=fits, penalties=penalties.reshape(roles, hops, roles))

    def read(self, name: str) -> bytes:
        if name not in self._files:
            raise ModelError(f"{self.folder} has no {name}; `tailrank export` writes it")
        return self._files[name]

    def _checked(self, name: str) -> bytes:
        content = self._read(name)
        if checksum(content) != self.manifest.files[name]:
            raise ModelError(f"{self.folder / name} is damaged: it does not match its checksum in {MANIFEST}")
        return content

    def _read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {self.folder / name}: {error.strerror}") from None
