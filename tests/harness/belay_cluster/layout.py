"""A cluster's hosts, their addresses, and where its state is kept.

The addresses exist only inside the cluster's network namespaces, so all clusters of one family use the same ones.
"""

from dataclasses import dataclass
from pathlib import Path

API_PORT = 6443
MAX_NODES = 16


@dataclass(frozen=True)
class Family:
    """The addresses of an IPv4 cluster, or of an IPv6-only one. `{}` stands for a number."""

    name: str
    host_ip: str
    host_prefix_length: int
    pod_network: str
    node_pod_network: str
    service_network: str
    api_service_ip: str
    everywhere: str
    iptables: str
    sysctls: tuple[str, ...]


IPV4 = Family(
    name="ipv4",
    host_ip="10.210.0.{}",
    host_prefix_length=24,
    pod_network="10.211.0.0/16",
    node_pod_network="10.211.{}.0/24",
    service_network="10.212.0.0/20",
    api_service_ip="10.212.0.1",
    everywhere="0.0.0.0/0",
    iptables="iptables",
    sysctls=("echo 1 > ipv4/ip_forward",),
)
IPV6 = Family(
    name="ipv6",
    host_ip="fd00:210::{}",
    host_prefix_length=64,
    pod_network="fd00:211::/40",
    node_pod_network="fd00:211:{}::/64",
    service_network="fd00:212::/112",
    api_service_ip="fd00:212::1",
    everywhere="::/0",
    iptables="ip6tables",
    # Looking for a duplicate would keep each new address unusable for a second or two.
    sysctls=("echo 1 > ipv6/conf/all/forwarding", "echo 0 > ipv6/conf/default/accept_dad"),
)
FAMILIES = {family.name: family for family in (IPV4, IPV6)}


@dataclass(frozen=True)
class Host:
    """One simulated machine. Number 0 is the control plane, and the others are nodes."""

    cluster: "Cluster"
    number: int

    @property
    def name(self) -> str:
        return f"node-{self.number}" if self.number else "control-plane"

    @property
    def ip(self) -> str:
        return self.cluster.family.host_ip.format(self.number + 1)

    @property
    def pod_network(self) -> str:
        return self.cluster.family.node_pod_network.format(self.number)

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
        """The process that made the cluster. Written first and removed last, it marks the directory as ours."""
        return self.dir / "starter"

    def record_network(self, family: Family, domain: str) -> None:
        (self.dir / "family").write_text(family.name)
        (self.dir / "domain").write_text(domain)

    @property
    def family(self) -> Family:
        return FAMILIES[(self.dir / "family").read_text()]

    @property
    def domain(self) -> str:
        return (self.dir / "domain").read_text()

    @property
    def api_server_url(self) -> str:
        ip = self.control_plane.ip
        return f"https://[{ip}]:{API_PORT}" if self.family == IPV6 else f"https://{ip}:{API_PORT}"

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
        """The one directory that belongs to the invoking user. All else is root's."""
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
