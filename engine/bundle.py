"""The model folder: a manifest, the ONNX files and the weights. It holds no entity and no pickle."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tailrank.engine.arrays import Bools
from tailrank.engine.errors import ModelError
from tailrank.engine.extract.search import Search
from tailrank.engine.files.rows import FilePath

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
FITS = "fits.bits"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Manifest:
    preset: str
    relations: list[str]
    reflexive: list[int]  # the relations that had self-loops in training
    search: dict[str, Any]  # the fields of `Search`, but for `fits`
    shape: dict[str, Any]  # the network's settings
    training: dict[str, Any]  # how the run went, for people to read
    files: dict[str, str]  # the SHA-256 of each other file

    @property
    def model_id(self) -> str:
        return self.files[WEIGHTS][:16]

    @property
    def has_prior(self) -> bool:
        return bool(self.shape["enriched"])

    def reflexive_flags(self) -> Bools:
        return np.isin(np.arange(len(self.relations)), self.reflexive)

    def to_json(self) -> str:
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**fields, "checksum": _checksum_of(fields)}, indent=2) + "\n"


def _checksum_of(fields: dict[str, Any]) -> str:
    """Kernels trust the manifest's sizes, so an edit to it must not pass."""
    return checksum(json.dumps(fields, sort_keys=True).encode())


class Bundle:
    """A model folder, opened. Each file is checked against the manifest as it is read."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = Path(folder)
        if not (self.folder / MANIFEST).is_file():
            raise ModelError(
                f"{folder} is not a model folder: it has no {MANIFEST}. `tailrank train` makes one"
            )
        try:
            fields = json.loads(self._read(MANIFEST))
            version = fields["format_version"]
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

    @cached_property
    def search(self) -> Search:
        roles = self.manifest.search["roles"]
        bits = np.unpackbits(np.frombuffer(self.read(FITS), np.uint8), count=roles * roles)
        return Search(**self.manifest.search, fits=bits.view(np.bool_).reshape(roles, roles))

    def read(self, name: str) -> bytes:
        content = self._read(name)
        if checksum(content) != self.manifest.files.get(name):
            raise ModelError(f"{self.folder / name} is damaged: it does not match its checksum in {MANIFEST}")
        return content

    def _read(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {self.folder / name}: {error.strerror}") from None
