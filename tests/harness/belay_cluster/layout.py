"""A cluster's hosts, their addresses, and where its state is kept.

The addresses exist only inside the cluster's network namespaces, so every cluster uses the same ones.
"""

from dataclasses import dataclass
from pathlib import Path

CONTROL_PLANE_IP = "10.210.0.1"
HOST_PREFIX_LENGTH = 24
POD_NETWORK = "10.211.0.0/16"
SERVICE_NETWORK = "10.212.0.0/20"
API_SERVICE_IP = "10.212.0.1"
API_PORT = 6443
MAX_NODES = 16


@dataclass(frozen=True)
class Host:
    """What stands for one machine. Number 0 is the control plane, and the others are nodes."""

    cluster: "Cluster"
    number: int

    @property
    def name(self) -> str:
        return f"node-{self.number}" if self.number else "control-plane"

    @property
    def ip(self) -> str:
        return f"10.210.0.{self.number + 1}"

    @property
    def pod_network(self) -> str:
        return f"10.211.{self.number}.0/24"

    @property
    def dir(self) -> Path:
        return self.cluster.dir / "hosts" / str(self.number)

    @property
    def netns(self) -> Path:
        return self.dir / "netns"

    @property
    def process_record(self) -> Path:
        return self.dir / "process"

    @property
    def cgroup_record(self) -> Path:
        return self.dir / "cgroups"

    @property
    def containerd_socket(self) -> Path:
        return self.dir / "containerd.sock"

    def log(self, program: str) -> Path:
        return self.cluster.logs / f"{self.name}.{program}.log"


@dataclass(frozen=True)
class Cluster:
    name: str

    @property
    def dir(self) -> Path:
        # Not in the checkout: the path of a Unix socket holds about 100 bytes.
        return Path(f"/var/tmp/belay-{self.name}")

    @property
    def starter_record(self) -> Path:
        """The process that made the cluster. Written first and removed last, it marks the folder as ours."""
        return self.dir / "starter"

    @property
    def ready_marker(self) -> Path:
        return self.dir / "ready"

    @property
    def logs(self) -> Path:
        return self.dir / "logs"

    @property
    def pki(self) -> Path:
        return self.dir / "pki"

    @property
    def user_dir(self) -> Path:
        """The one folder that belongs to the invoking user. All else is root's."""
        return self.dir / "user"

    @property
    def kubeconfig(self) -> Path:
        """For use from the machine itself, through loopback."""
        return self.user_dir / "kubeconfig"

    @property
    def inner_kubeconfig(self) -> Path:
        """For use inside the cluster's network."""
        return self.user_dir / "inner.kubeconfig"

    @property
    def control_plane(self) -> Host:
        return Host(self, 0)

    def hosts(self) -> list[Host]:
        return [Host(self, number) for number in sorted(int(path.name) for path in self.dir.glob("hosts/*"))]

    def nodes(self) -> list[Host]:
        return [host for host in self.hosts() if host.number]
