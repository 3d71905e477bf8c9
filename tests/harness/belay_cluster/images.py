"""The images that run in the cluster. Belay's binaries are the top layers, so a rebuild replaces nothing else."""

from collections.abc import Mapping
from pathlib import Path

from . import elf, oci, paths, tools
from .layout import Cluster
from .oci import Blob, Directory, Entry, Image, Symlink
from .shell import HarnessError, run, which

PAUSE = "belay.test/pause:test"
MIRROR = Path("/usr/local/share/providers")
ENGINE_CONFIG = Path("/etc/engine.tfrc")
# The git helpers that a clone over HTTPS needs. The engines also run `git submodule`, which is a script.
GIT_HELPERS = ["git-remote-https", "git-sh-i18n", "git-sh-setup", "git-submodule"]

PATH = "PATH=/usr/local/bin:/usr/bin:/bin"
USER = "65532:65532"
ENGINE_ENV = [
    PATH,
    f"TF_CLI_CONFIG_FILE={ENGINE_CONFIG}",
    *(f"{name}={value}" for name, value in tools.OFFLINE_ENGINE_ENV.items()),
]


class Images:
    def __init__(self, cluster: Cluster) -> None:
        self._cache = cluster.user_dir

    def pause(self) -> Image:
        repository, tag = PAUSE.split(":")
        return Image(repository, [self._base()], {"Entrypoint": ["/bin/sleep", str(2**31 - 1)], "User": USER}, tag)

    def controller(self, binary: Path) -> Image:
        config = {"Entrypoint": ["/usr/local/bin/belay-controller"], "Env": [PATH], "User": USER}
        # As in the real image, its user is not in /etc/passwd.
        return Image("belay.test/controller", [self._base(), self._git(), self._static(binary)], config)

    def runner(self, binary: Path) -> Image:
        layers = [*self._engine_base(), self._engine("tofu"), self._static(binary)]
        config = {"Entrypoint": ["/usr/local/bin/belay-runner"], "Env": ENGINE_ENV, "User": USER}
        return Image("belay.test/runner", layers, config)

    def terraform(self) -> Image:
        """Imitates a user's own image: it has Terraform, and nothing of Belay."""
        layers = [*self._engine_base(), self._engine("terraform")]
        return Image("belay.test/terraform", layers, {"Cmd": ["/bin/sh"], "Env": ENGINE_ENV, "User": USER}, "test")

    def _base(self) -> Blob:
        busybox = paths.LIBEXEC / "busybox"
        entries: dict[str, Entry] = {
            **{f"bin/{applet}": Symlink("busybox") for applet in run(busybox, "--list").split()},
            "bin/busybox": busybox,
            **_dependencies(busybox),
            "etc/ssl/certs/ca-certificates.crt": paths.CONDA / "ssl/cacert.pem",
            "home/runner": Directory(0o1777),
            "tmp": Directory(0o1777),
            "usr/bin/env": Symlink("/bin/busybox"),
        }
        return self._layer("base", entries)

    def _engine_base(self) -> list[Blob]:
        users = {
            "etc/group": "root:x:0:\nrunner:x:65532:\n",
            "etc/passwd": "root:x:0:0::/:/bin/sh\nrunner:x:65532:65532::/home/runner:/bin/sh\n",
        }
        return [self._base(), self._git(), self._layer("users", users), self._providers()]

    def _git(self) -> Blob:
        """This machine's git and ssh, each file at the path that it has here."""
        git, ssh = Path(str(which("git"))), Path(str(which("ssh")))
        helpers = Path(run(git, "--exec-path").strip())
        entries: dict[str, Entry] = {}
        for program in (git, ssh, *(helpers / name for name in GIT_HELPERS)):
            entries.update({_name(program): program, **_dependencies(program)})
        return self._layer("git", entries)

    def _providers(self) -> Blob:
        entries: dict[str, Entry] = {_name(ENGINE_CONFIG): tools.engine_config(MIRROR)}
        for provider in sorted(paths.MIRROR.rglob("terraform-provider-*")):
            entries[_name(MIRROR / provider.relative_to(paths.MIRROR))] = provider
            entries.update(_dependencies(provider))
        return self._layer("providers", entries)

    def _engine(self, name: str) -> Blob:
        return self._layer(name, {f"usr/local/bin/{name}": paths.BIN / name, **_dependencies(paths.BIN / name)})

    def _static(self, binary: Path) -> Blob:
        if not binary.is_file():
            raise HarnessError(f"{binary} does not exist: build it first")
        if elf.loader(binary) is not None:
            raise HarnessError(f"{binary} is not static: does RUSTFLAGS override .cargo/config.toml?")
        return self._layer(binary.name, {f"usr/local/bin/{binary.name}": binary.resolve()})

    def _layer(self, name: str, entries: Mapping[str, Entry]) -> Blob:
        return oci.layer(self._cache / f"{name}.tar", entries)


def _dependencies(program: Path) -> dict[str, Entry]:
    return {_name(path): path for path in elf.dependencies(program)}


def _name(path: Path) -> str:
    return str(path.relative_to("/"))
