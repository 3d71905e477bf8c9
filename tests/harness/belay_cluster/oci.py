"""Packs images and hands them to a node's containerd, with no registry and no builder."""

import hashlib
import io
import json
import platform
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from . import paths
from .layout import Host
from .shell import as_root, run

MEDIA_TYPE = "application/vnd.oci.image"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Directory:
    mode: int


@dataclass(frozen=True)
class Symlink:
    target: str


# A Path is a file to copy, made executable; a str is the text of a file.
Entry = Path | str | Directory | Symlink


@dataclass(frozen=True)
class Blob:
    digest: str
    content: Path | bytes

    @staticmethod
    def of_json(value: object) -> "Blob":
        content = json.dumps(value).encode()
        return Blob(f"sha256:{hashlib.sha256(content).hexdigest()}", content)

    def descriptor(self, kind: str) -> dict[str, object]:
        return {"mediaType": f"{MEDIA_TYPE}.{kind}", "digest": self.digest, "size": _size(self.content)}


class Image:
    def __init__(self, repository: str, layers: list[Blob], config: Mapping[str, object], tag: str = "") -> None:
        """Without a tag, the image gets one that changes with its content."""
        settings = Blob.of_json(
            {
                "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()),
                "os": "linux",
                "config": config,
                "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in layers]},
            }
        )
        self.manifest = Blob.of_json(
            {
                "schemaVersion": 2,
                "mediaType": f"{MEDIA_TYPE}.manifest.v1+json",
                "config": settings.descriptor("config.v1+json"),
                "layers": [layer.descriptor("layer.v1.tar") for layer in layers],
            }
        )
        self.blobs = [self.manifest, settings, *layers]
        self.repository = repository
        self.tag = tag or self.manifest.digest.replace(":", "-")[:19]
        self.reference = f"{repository}:{self.tag}"


def layer(archive: Path, entries: Mapping[str, Entry]) -> Blob:
    """Packs `entries` into `archive`, unless it holds them already. Equal content gives an equal digest."""
    versions = [(entry.stat().st_mtime_ns, _size(entry)) for entry in entries.values() if isinstance(entry, Path)]
    inputs = repr((entries, versions))
    memo = archive.with_suffix(".memo")
    digest, _, packed_inputs = (memo.read_text() if memo.exists() else "").partition(" ")
    if packed_inputs != inputs:
        memo.unlink(missing_ok=True)
        _pack(archive, entries)
        digest = _digest(archive)
        memo.write_text(f"{digest} {inputs}")
    return Blob(digest, archive)


def load(node: Host, images: list[Image]) -> None:
    """Sends only the blobs that the node lacks."""
    ctr = [*as_root(), str(paths.LIBEXEC / "ctr"), f"--address={node.containerd_socket}", "--namespace=k8s.io"]
    present = run(*ctr, "content", "list", "--quiet").split()
    manifests = [
        {**image.manifest.descriptor("manifest.v1+json"), "annotations": {"io.containerd.image.name": image.reference}}
        for image in images
    ]
    files: dict[str, Path | bytes] = {
        "oci-layout": json.dumps({"imageLayoutVersion": "1.0.0"}).encode(),
        "index.json": json.dumps({"schemaVersion": 2, "manifests": manifests}).encode(),
    }
    for blob in (blob for image in images for blob in image.blobs if blob.digest not in present):
        files[f"blobs/{blob.digest.replace(':', '/')}"] = blob.content
    with tempfile.NamedTemporaryFile(dir=node.cluster.user_dir) as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, content in files.items():
                _add_file(tar, tarfile.TarInfo(name), content)
        archive.flush()
        run(*ctr, "images", "import", archive.name)


def _pack(archive: Path, entries: Mapping[str, Entry]) -> None:
    parents = {str(parent): Directory(0o755) for name in entries for parent in PurePosixPath(name).parents[:-1]}
    first_names: dict[tuple[int, int], str] = {}
    with tarfile.open(archive, "w") as tar:
        for name, entry in sorted({**parents, **entries}.items()):
            info = tarfile.TarInfo(name)
            match entry:
                case Directory(mode):
                    info.type, info.mode = tarfile.DIRTYPE, mode
                    tar.addfile(info)
                case Symlink(target):
                    info.type, info.linkname = tarfile.SYMTYPE, target
                    tar.addfile(info)
                case str():
                    _add_file(tar, info, entry.encode())
                case Path():
                    info.mode = 0o755
                    first = first_names.setdefault((entry.stat().st_dev, entry.stat().st_ino), name)
                    if first == name:
                        _add_file(tar, info, entry)
                    else:
                        info.type, info.linkname = tarfile.LNKTYPE, first
                        tar.addfile(info)


def _add_file(tar: tarfile.TarFile, info: tarfile.TarInfo, content: Path | bytes) -> None:
    info.size = _size(content)
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
        tar.addfile(info, source)


def _size(content: Path | bytes) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as source:
        while block := source.read(1 << 20):
            digest.update(block)
    return f"sha256:{digest.hexdigest()}"
