"""The environment in which kubectl and Helm see this cluster and nothing of the user's own."""

import os
from pathlib import Path

from . import paths
from .layout import Cluster
from .shell import Arg, run

INHERITED_PREFIXES = ("HELM_", "KUBECTL_", "KUBERNETES_")
PROXY_VARIABLES = ("ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def settings(cluster: Cluster, kubeconfig: Path) -> dict[str, str]:
    home = cluster.user_dir
    return {
        "KUBECONFIG": str(kubeconfig),
        "KUBECACHEDIR": str(home / "kube-cache"),
        "KUBERC": "off",
        "HELM_CACHE_HOME": str(home / "helm/cache"),
        "HELM_CONFIG_HOME": str(home / "helm/config"),
        "HELM_DATA_HOME": str(home / "helm/data"),
    }


def environment(cluster: Cluster, kubeconfig: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(INHERITED_PREFIXES) and name.upper() not in PROXY_VARIABLES
    }
    path = f"{paths.BIN}:{paths.VENV}/bin:{os.environ.get('PATH', os.defpath)}"
    return {**inherited, **settings(cluster, kubeconfig), "PATH": path}


def _own_environment(cluster: Cluster) -> dict[str, str]:
    """Under `exec`, this process is in the cluster's network, from where the machine's loopback is out of reach."""
    is_inside = os.environ.get("BELAY_TEST_CLUSTER") == cluster.name
    return environment(cluster, cluster.inner_kubeconfig if is_inside else cluster.kubeconfig)


def kubectl(cluster: Cluster, *args: Arg, stdin: str = "") -> str:
    return run(paths.BIN / "kubectl", *args, env=_own_environment(cluster), stdin=stdin)


def helm(cluster: Cluster, *args: Arg) -> str:
    return run(paths.BIN / "helm", *args, env=_own_environment(cluster))
