"""Starts the control plane's daemons."""

from typing import NoReturn

from . import pki, relay
from .layout import API_PORT, Cluster
from .machine import Init
from .shell import run, wait_for

ETCD = "http://127.0.0.1:2379"


def main(cluster: Cluster, listener_fd: int) -> NoReturn:
    init = Init(cluster.control_plane)
    relay.serve_in_background(listener_fd)
    # /run is in memory, so no write waits for a disk that a build is keeping busy.
    init.start("etcd", "--data-dir=/run/etcd", f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}")
    init.start("kube-apiserver", *_api_server_flags(cluster))

    kubeconfig = f"--kubeconfig={cluster.inner_kubeconfig}"
    wait_for("the API server", lambda: run("kubectl", kubeconfig, "get", "--raw=/readyz"))
    common = [kubeconfig, "--leader-elect=false", "--secure-port=0"]
    init.start("kube-scheduler", *common)
    init.start(
        "kube-controller-manager",
        *common,
        f"--root-ca-file={cluster.pki}/ca.crt",
        f"--service-account-private-key-file={cluster.pki}/service-accounts.key",
        "--flex-volume-plugin-dir=/run/volume-plugins",
        "--node-monitor-grace-period=30s",
        # At the default rate, deleting a namespace takes many seconds.
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    )
    corefile = cluster.control_plane.dir / "Corefile"
    corefile.write_text(_corefile(cluster))
    init.start("coredns", "-conf", corefile)
    init.supervise()


def _api_server_flags(cluster: Cluster) -> list[str]:
    keys = cluster.pki
    return [
        f"--advertise-address={cluster.control_plane.ip}",
        f"--secure-port={API_PORT}",
        f"--etcd-servers={ETCD}",
        f"--service-cluster-ip-range={cluster.family.service_network}",
        "--allow-privileged",
        "--authorization-mode=RBAC",
        # Some distributions enable this, and it asks more of the controller's RBAC.
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        # MutatingAdmissionPolicy lets tests inject sidecars without a webhook. EnvFiles is for fileKeyRef.
        "--feature-gates=MutatingAdmissionPolicy=true,EnvFiles=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        f"--client-ca-file={keys}/ca.crt",
        f"--tls-cert-file={keys}/apiserver.crt",
        f"--tls-private-key-file={keys}/apiserver.key",
        f"--kubelet-client-certificate={keys}/admin.crt",
        f"--kubelet-client-key={keys}/admin.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={keys}/service-accounts.key",
        f"--service-account-signing-key-file={keys}/service-accounts.key",
    ]


def _corefile(cluster: Cluster) -> str:
    return f"""\
. {{
    bind {cluster.control_plane.ip}
    kubernetes {cluster.domain} {{
        pods disabled
        kubeconfig {cluster.inner_kubeconfig} {pki.context_name(cluster)}
    }}
}}
"""
