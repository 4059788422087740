"""A test case and its two serialized formats: a directory, or entries of a zip archive."""

import io
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # duplicates builder.Array because the TensorFlow environment cannot import oracle.builder


@dataclass
class Case:
    """A model with its inputs and each profile's outputs. Every array has a leading sample axis."""

    name: str
    model: bytes
    inputs: list[Array]
    outputs: dict[str, list[Array]]

    def serialize_files(self) -> Iterator[tuple[str, bytes]]:
        """Yields the contents of each file with its path relative to the case directory."""
        yield "model.tflite", self.model
        groups = {"input": self.inputs} | {f"{profile}/output": arrays for profile, arrays in self.outputs.items()}
        for prefix, arrays in groups.items():
            for index, array in enumerate(arrays):
                content = io.BytesIO()
                np.save(content, np.ascontiguousarray(array))
                yield f"{prefix}_{index}.npy", content.getvalue()

    def write(self, parent: Path) -> None:
        """Writes the case directory under `parent`, replacing an existing one."""
        directory = parent / self.name
        if directory.exists():
            shutil.rmtree(directory)
        for name, content in self.serialize_files():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)


def read_arrays(directory: Path, prefix: str) -> list[Array]:
    """Reads PREFIX_0.npy, PREFIX_1.npy and so on."""
    count = len(list(directory.glob(f"{prefix}_*.npy")))
    return [np.load(directory / f"{prefix}_{index}.npy") for index in range(count)]


def read_zip(path: Path) -> list[Case]:
    """Reads the cases that write_zip wrote, in the same order."""
    cases: dict[str, Case] = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            case_name, *profile, file_name = entry.split("/")
            if file_name == "model.tflite":
                cases[case_name] = Case(case_name, archive.read(entry), [], {})
                continue
            case = cases[case_name]
            arrays = case.outputs.setdefault(profile[0], []) if profile else case.inputs
            arrays.append(np.load(io.BytesIO(archive.read(entry))))
    return list(cases.values())


def write_zip(path: Path, cases: Iterable[Case]) -> None:
    """Writes `cases` to a reproducible zip archive, which has fixed timestamps."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for case in cases:
            for name, data in case.serialize_files():
                archive.writestr(zipfile.ZipInfo(f"{case.name}/{name}"), data, zipfile.ZIP_DEFLATED, 9)
    path.write_bytes(content.getvalue())
