"""The command line. Commands that start with an underscore are the harness calling itself."""

import argparse
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import access, control_plane, faults, lifecycle, node, paths, release, tools
from .layout import FAMILIES, MAX_NODES, Cluster, Host
from .shell import SYSTEM_PATH, HarnessError, as_root, become, say


def main() -> None:
    args = _parser().parse_args()
    try:
        if args.command.startswith("_"):
            _run_internal(Cluster(args.name), args)
        else:
            _run(Cluster(args.name), args)
    except (HarnessError, OSError) as error:
        sys.exit(f"cluster: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run(cluster: Cluster, args: argparse.Namespace) -> None:
    match args.command:
        case "tools":
            tools.install()
        case "up" if args.reuse and lifecycle.is_running(cluster):
            say(f"{cluster.name} is already up")
        case "up":
            tools.install()
            _continue_as_root(cluster, "_up", args.nodes, args.family, args.domain, os.getuid(), os.getgid())
        case "down":
            if os.path.lexists(cluster.dir):
                _continue_as_root(cluster, "_down")
        case "fault" if cluster.ready_marker.exists():
            _continue_as_root(cluster, "_fault", args.kind, *args.targets)
        case _ if not lifecycle.is_running(cluster):
            raise HarnessError(f"{cluster.name} is not running: start it with `{sys.argv[0]} --name {cluster.name} up`")
        case "install":
            release.install(cluster, args.bin_dir, args.chart, args.set)
        case "exec":
            access.execute(cluster, args.argv)
        case "env":
            print(access.shell_exports(cluster))
        case "logs":
            release.show_logs(cluster)


def _run_internal(cluster: Cluster, args: argparse.Namespace) -> None:
    if args.command == "_resume":
        access.resume(args.handover)
    os.environ["PATH"] = SYSTEM_PATH
    os.umask(0o022)
    match args.command:
        case "_up":
            lifecycle.up(cluster, args.nodes, FAMILIES[args.family], args.domain, args.uid, args.gid)
        case "_down":
            lifecycle.down(cluster)
        case "_fault":
            faults.inject(cluster, args.kind, args.targets)
        case "_init" if args.host == 0:
            control_plane.main(cluster, args.listener_fd)
        case "_init":
            node.main(Host(cluster, args.host))


def _continue_as_root(cluster: Cluster, command: str, *args: int | str) -> NoReturn:
    become(*as_root(), *paths.SELF, "--name", cluster.name, command, *map(str, args))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cluster", description="A throwaway Kubernetes cluster on this machine.")
    parser.add_argument("--name", type=_name, default="test", help="which cluster (default: %(default)s)")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    commands.add_parser("tools", help="install the pinned tools in .tools")
    up = commands.add_parser("up", help="start the cluster")
    up.add_argument("--nodes", type=int, choices=range(1, MAX_NODES + 1), default=2, metavar="N", help="default: 2")
    up.add_argument("--family", choices=FAMILIES, default="ipv4", help="of all its addresses (default: %(default)s)")
    up.add_argument("--domain", type=_domain, default="cluster.local", help="its DNS domain (default: %(default)s)")
    up.add_argument("--reuse", action="store_true", help="if the cluster is already up, keep it as it is")
    commands.add_parser("down", help="remove the cluster and all that it made")
    install = commands.add_parser("install", help="build and load the images, and install or upgrade the chart")
    install.add_argument(
        "--bin-dir", type=Path, required=True, help="the directory of belay-controller and belay-runner"
    )
    install.add_argument("--chart", type=Path, default=paths.CHART, help="default: that of this checkout")
    install.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a value for the chart")
    execute = commands.add_parser("exec", help="run a command in the cluster's network")
    execute.add_argument("argv", nargs="+", metavar="ARG", help="the command, after --")
    commands.add_parser("env", help="print shell commands that point kubectl and helm at the cluster")
    commands.add_parser("logs", help="print the pods, the warnings and the controller's log")
    for fault in (commands.add_parser("fault", help="inject a fault, or end one"), commands.add_parser("_fault")):
        fault.add_argument("kind", choices=faults.KINDS)
        fault.add_argument("targets", nargs="*", metavar="TARGET", help="a node, and for kill-container a container id")

    root_up = commands.add_parser("_up")
    for name, kind in (("nodes", int), ("family", str), ("domain", _domain), ("uid", int), ("gid", int)):
        root_up.add_argument(name, type=kind)
    commands.add_parser("_down")
    init = commands.add_parser("_init")
    init.add_argument("host", type=int)
    init.add_argument("listener_fd", type=int, nargs="?")
    commands.add_parser("_resume").add_argument("handover", type=Path)
    return parser


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,31}", text):
        raise argparse.ArgumentTypeError("use at most 32 lower-case letters, digits and hyphens")
    return text


def _domain(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*(\.[a-z0-9-]+)*", text):
        raise argparse.ArgumentTypeError("use a lower-case DNS name")
    return text
