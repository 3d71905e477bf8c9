"""Installs Belay in the cluster, and reports on it."""

import json
from pathlib import Path

from . import oci
from .clients import helm, kubectl
from .images import Images
from .layout import Cluster
from .shell import HarnessError, say

RELEASE = "belay"
NAMESPACE = "belay-system"
# tests/cluster/flux_events.rs listens here, in the cluster's own network.
EVENTS_PORT = 9090


def install(cluster: Cluster, bin_dir: Path, chart: Path, overrides: list[str]) -> None:
    say("loading images")
    images = Images(cluster)
    controller = images.controller(bin_dir / "belay-controller")
    runner = images.runner(bin_dir / "belay-runner")
    for node in cluster.nodes():
        oci.load(node, [controller, runner, images.terraform()])

    say("installing the chart")
    _apply_namespace(cluster)
    # Helm installs CRDs, but never upgrades them.
    if RELEASE in helm(cluster, "list", "--short", "--namespace", NAMESPACE).split():
        kubectl(cluster, "apply", "--server-side", "--force-conflicts", "--filename", chart / "crds")
    values = [*_image_values("image", controller), *_image_values("runner.image", runner), *_test_values(cluster)]
    values += overrides
    options = ["--namespace", NAMESPACE, "--create-namespace", "--wait", "--timeout=2m"]
    try:
        helm(cluster, "upgrade", "--install", RELEASE, chart, *options, *(f"--set={value}" for value in values))
    except HarnessError:
        show_logs(cluster)
        raise
    say(f"Belay is running in {NAMESPACE}")


def show_logs(cluster: Cluster) -> None:
    controller = ["--namespace", NAMESPACE, "--selector=app.kubernetes.io/name=belay"]
    for title, command in {
        "nodes and pods": ["get", "nodes,pods", "--all-namespaces", "--output=wide"],
        "warnings": ["events", "--all-namespaces", "--types=Warning"],
        "controller, before its last restart": ["logs", *controller, "--tail=100", "--previous"],
        "controller": ["logs", *controller, "--tail=-1"],
    }.items():
        try:
            report = kubectl(cluster, "--request-timeout=20s", *command)
        except HarnessError as error:
            report = "" if "--previous" in command else str(error)
        if report:
            print(f"--- {title}\n{report}", flush=True)


def _apply_namespace(cluster: Cluster) -> None:
    metadata = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    manifest = json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    kubectl(cluster, "apply", "--server-side", "--filename=-", stdin=manifest)


def _test_values(cluster: Cluster) -> list[str]:
    """What the tests need beyond the chart's defaults."""
    ip = cluster.control_plane.ip
    host = f"[{ip}]" if ":" in ip else ip
    return ["allowBreakTheGlass=true", f"eventsAddress=http://{host}:{EVENTS_PORT}/"]


def _image_values(key: str, image: oci.Image) -> list[str]:
    return [f"{key}.repository={image.repository}", f"{key}.tag={image.tag}", f"{key}.pullPolicy=Never"]
