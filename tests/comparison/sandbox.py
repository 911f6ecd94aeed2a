"""Namespaces in which a cluster has the recorded host name and users, and a network of its own.

However a run ends, the kernel then kills every daemon and job, and drops every file.
"""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

HOST = "login1"
USERS = {"root": 0, "alice": 2001, "bob": 2002, "carol": 2003}
UNSHARE = ["unshare", "--mount", "--uts", "--ipc", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


def obstacle() -> str | None:
    """What keeps this machine from making a sandbox."""
    if os.geteuid() != 0:
        return "needs root"
    probe = subprocess.run(
        ["env", f"PATH={PATH}", *UNSHARE, "ip", "link", "set", "lo", "up"], capture_output=True, text=True, check=False
    )
    return f"needs namespaces and iproute2: {probe.stderr.strip()}" if probe.returncode else None


def run(command: list[str], stdin: bytes) -> bytes:
    """The output of a command, which should call `furnish`."""
    # The first process has to reap orphans, which a shell does.
    first = ["bash", "-c", '"$@"; exit', "sandbox"]
    with tempfile.TemporaryDirectory(prefix="compare-") as root:
        variables = {"PATH": PATH, "TZ": "UTC", "SANDBOX": root}
        if "LD_LIBRARY_PATH" in os.environ:
            variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        line = ["setpriv", "--pdeathsig", "KILL", *UNSHARE, *first, *command]
        return subprocess.run(line, input=stdin, stdout=subprocess.PIPE, env=variables, check=True).stdout


def home(root: Path, user: str) -> Path:
    return root / "home" / user


def furnish() -> Path:
    """Sets the namespaces up, and returns an empty directory that only they have."""
    root = Path(os.environ.pop("SANDBOX"))
    os.umask(0o022)
    socket.sethostname(HOST)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "sandbox", root], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # getaddrinfo finds nothing for Slurm on a host that has only 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    for user, uid in USERS.items():
        home(root, user).mkdir(parents=True)
        os.chown(home(root, user), uid, uid)
    replacements = {
        "passwd": [f"{user}:*:{uid}:{uid}::{home(root, user)}:/bin/bash" for user, uid in USERS.items()],
        "group": [f"{user}:x:{uid}:" for user, uid in USERS.items()],
        "hosts": [f"127.0.0.1 {HOST} localhost"],
    }
    for name, lines in replacements.items():
        (root / name).write_text("\n".join(lines) + "\n")
        subprocess.run(["mount", "--bind", root / name, f"/etc/{name}"], check=True)
    return root
