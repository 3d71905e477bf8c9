"""Certificates and kubeconfigs. One administrator's identity serves people and the cluster's own programs."""

import base64
import json
from pathlib import Path

from .layout import Cluster
from .shell import run

# A configuration of our own, so that the machine's openssl.cnf adds nothing.
OPENSSL_CONFIG = """\
[req]
distinguished_name = subject
[subject]
[ca]
basicConstraints = critical,CA:TRUE
keyUsage = critical,keyCertSign
subjectKeyIdentifier = hash
[apiserver]
extendedKeyUsage = serverAuth
subjectAltName = IP:127.0.0.1,IP:{host_ip},IP:{service_ip},DNS:kubernetes.default.svc
[admin]
extendedKeyUsage = clientAuth
"""


def create(cluster: Cluster) -> None:
    def openssl(command: str, stdin: str = "") -> str:
        return run("openssl", *command.split(), stdin=stdin, cwd=cluster.pki)

    cluster.pki.mkdir(mode=0o700)
    config = OPENSSL_CONFIG.format(host_ip=cluster.control_plane.ip, service_ip=cluster.family.api_service_ip)
    (cluster.pki / "openssl.cnf").write_text(config)
    for name in ("ca", "apiserver", "admin", "service-accounts"):
        openssl(f"ecparam -name prime256v1 -genkey -noout -out {name}.key")
    for name, subject, signer in (
        ("ca", "/CN=belay-test-ca", "-signkey ca.key"),
        ("apiserver", "/CN=apiserver", "-CA ca.crt -CAkey ca.key -CAcreateserial"),
        ("admin", "/O=system:masters/CN=admin", "-CA ca.crt -CAkey ca.key -CAcreateserial"),
    ):
        request = openssl(f"req -new -config openssl.cnf -key {name}.key -subj {subject}")
        openssl(f"x509 -req {signer} -days 365 -extfile openssl.cnf -extensions {name} -out {name}.crt", request)


def write_kubeconfig(cluster: Cluster, path: Path, server: str) -> None:
    def embedded(file: str) -> str:
        return base64.b64encode((cluster.pki / file).read_bytes()).decode()

    name = context_name(cluster)
    user = {"client-certificate-data": embedded("admin.crt"), "client-key-data": embedded("admin.key")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": embedded("ca.crt")}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))


def context_name(cluster: Cluster) -> str:
    return f"belay-{cluster.name}"
