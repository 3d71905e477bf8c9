"""Starts a node's daemons. A node shares the machine's files, except for the directories that they write to."""

import json
from pathlib import Path
from typing import NoReturn

from . import cgroups
from .images import PAUSE
from .layout import Host
from .machine import TOOLS, Init
from .shell import mount, run, wait_for

# The kubelet would set these for the whole machine, so files with the values that it wants are mounted over them.
KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def main(node: Host) -> NoReturn:
    init = Init(node)
    cgroups.remount_sys()
    _cover_machine_files(node)
    _write("/run/cni/belay.conflist", json.dumps(_cni_config(node)))

    init.start("containerd", "--config", _write("/run/containerd.toml", _containerd_config(node)))
    wait_for("containerd", lambda: run("ctr", "--address", node.containerd_socket, "version"))
    kubeconfig = f"--kubeconfig={node.cluster.inner_kubeconfig}"
    config = _write("/run/kubelet.json", json.dumps(_kubelet_config(node)))
    init.start("kubelet", kubeconfig, f"--config={config}", f"--node-ip={node.ip}")
    init.start(
        "kube-proxy",
        kubeconfig,
        "--proxy-mode=iptables",
        f"--cluster-cidr={node.cluster.family.pod_network}",
        # Zero leaves each of these as the machine has it.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--conntrack-tcp-timeout-established=0",
        "--oom-score-adj=0",
    )
    init.supervise()


def _cover_machine_files(node: Host) -> None:
    for name in ("lib", "log"):
        own = node.dir / name
        own.mkdir(exist_ok=True)
        mount("--bind", own, f"/var/{name}")
    for name, value in KUBELET_SYSCTLS.items():
        mount("--bind", _write(f"/run/sysctl/{name}", f"{value}\n"), f"/proc/sys/{name}")
    # The kubelet needs shared mounts. They were made private first, so none of the node's reach the machine.
    mount("--make-rshared", "/")


def _write(name: str, text: str) -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def _cni_config(node: Host) -> dict[str, object]:
    # Routed, because behind a bridge Services need the br_netfilter module.
    routes = [{"dst": node.cluster.family.everywhere}]
    ipam = {"type": "host-local", "subnet": node.pod_network, "routes": routes, "dataDir": "/run/ipam"}
    return {"cniVersion": "1.0.0", "name": "belay", "plugins": [{"type": "ptp", "ipam": ipam}]}


def _containerd_config(node: Host) -> str:
    return f"""\
version = 2
# This one would write to the machine's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{node.containerd_socket}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{TOOLS}/conda/lib/cni"
conf_dir = "/run/cni"
"""


def _kubelet_config(node: Host) -> dict[str, object]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(node.cluster.pki / "ca.crt")}},
        "cgroupDriver": "cgroupfs",
        "clusterDNS": [node.cluster.control_plane.ip],
        "clusterDomain": node.cluster.domain,
        "containerRuntimeEndpoint": f"unix://{node.containerd_socket}",
        "failSwapOn": False,
        "featureGates": {"EnvFiles": True},
        "nodeLeaseDurationSeconds": 20,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "volumePluginDir": "/run/volume-plugins",
        # Measuring a volume lists its directories, which a run cannot tell from its own listing. That costs a later
        # commit a run, at a moment that no test controls.
        "volumeStatsAggPeriod": "-1s",
        # A well-filled disk must not evict pods, or collect images that cannot be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }
