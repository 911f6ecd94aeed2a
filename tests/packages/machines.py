"""Hosts with a systemd of their own, on a network of their own. Their roots are overlays whose writes go to memory."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

NAMES = ["head1", "head2", "head3", "front", "n1", "n2", "n3", "d1", "image", "spare"]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# So that nothing outlives a test run that is killed.
TIED = ["setpriv", "--pdeathsig", "KILL"]
PATIENCE = 90


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)


def own_cgroup() -> Path | None:
    """This process's cgroup of version 2, if that is mounted."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    return next((Path(mount[1], own) for mount in mounts if mount[2] == "cgroup2"), None)


class Machine:
    def __init__(self, name: str, disk: Path, cgroup: Path, command: Sequence[str | Path], directory: Path) -> None:
        self.name, self.disk, self.cgroup, self.directory = name, disk, cgroup, directory
        self.parent = subprocess.Popen(command, stdin=subprocess.DEVNULL, env={"PATH": PATH})
        children = Path(f"/proc/{self.parent.pid}/task/{self.parent.pid}/children")
        wait_for(f"{name}'s first process", children.read_text)
        self.pid = int(children.read_text())

    def wait_until_up(self) -> None:
        # Until then, its root may still be the real one.
        wait_for(f"{self.name}'s systemd", lambda: Path(f"/proc/{self.pid}/comm").read_text() == "systemd\n")
        wait_for(f"{self.name} to boot", lambda: self.succeeds("systemctl is-active basic.target"))

    def attempt(self, script: str, user: str = "root", stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Root works in `directory`, and a user at home."""
        home = "/root" if user == "root" else f"/home/{user}"
        command = ["nsenter", "--all", f"--target={self.pid}", "env", f"-C{self.directory if user == 'root' else home}"]
        command += ["setpriv", "--reuid", user, "--regid", user, "--init-groups", "bash", "-ec", script]
        environment = {"PATH": PATH, "HOME": home, "USER": user, "LC_ALL": "C.UTF-8"}
        return subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=PATIENCE)

    def run(self, script: str, user: str = "root", stdin: str = "") -> str:
        done = self.attempt(script, user, stdin)
        assert done.returncode == 0, f"{self.name}: {script}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def succeeds(self, script: str) -> bool:
        return self.attempt(script).returncode == 0

    def write(self, path: str, text: str, mode: str = "644") -> None:
        self.run(f"install -D --mode {mode} /dev/stdin {path}", stdin=text)

    def show(self, unit: str, name: str) -> str:
        return self.run(f"systemctl show --value --property {name} {unit}")

    def power_off(self) -> None:
        self.parent.kill()
        self.parent.wait()
        wait_for(f"{self.name} to halt", lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())


class Lab:
    """One process holds the namespaces of the switch and of the disks."""

    def __init__(self, visible: Sequence[Path]) -> None:
        """Every host sees the `visible` directories, and root works in the first."""
        parent = own_cgroup()
        assert parent
        self.visible, self.boots = visible, 0
        self.machines: dict[str, Machine] = {}
        self.disks = Path(tempfile.mkdtemp(prefix="muster-disks-"))
        self.cgroup = parent / self.disks.name
        self.cgroup.mkdir()
        script = f"""mount -t tmpfs tmpfs {self.disks}; echo "$0" >{self.disks}/hosts
            ip link add name switch up type bridge; echo ready; exec sleep infinity"""
        hosts = "\n".join(["127.0.0.1 localhost"] + [f"192.0.2.{i} {name}" for i, name in enumerate(NAMES, 1)])
        command = [*TIED, "unshare", "--net", "--mount", "sh", "-ec", script, hosts]
        self.holder = subprocess.Popen(command, stdout=subprocess.PIPE, env={"PATH": PATH})
        assert self.holder.stdout and self.holder.stdout.readline() == b"ready\n"

    def __getitem__(self, name: str) -> Machine:
        return self.machines[name]

    def boot(self, *names: str, image: Machine | None = None) -> None:
        """Each starts on a new disk, which begins as a copy of that of `image`, a host that is off."""
        for name in names:
            self.boots += 1
            disk = self.disks / f"{name}-{self.boots}"
            cgroup = self.cgroup / disk.name
            cgroup.mkdir()
            command: list[str | Path] = [*TIED, "nsenter", f"--target={self.holder.pid}", "--mount"]
            command += ["unshare", "--pid", "--mount", "--net", "--uts", "--ipc", "--kill-child"]
            command += [Path(__file__).with_name("boot"), name, str(NAMES.index(name) + 1)]
            command += [f"/proc/{self.holder.pid}/ns/net", disk, f"{image.disk}/upper:/" if image else "/", cgroup]
            self.machines[name] = Machine(name, disk, cgroup, [*command, *self.visible], self.visible[0])
        for name in names:
            self[name].wait_until_up()

    def logs(self) -> str:
        running = [machine for machine in self.machines.values() if machine.parent.poll() is None]
        return "\n".join(machine.attempt("journalctl --lines 40").stdout for machine in running)

    def close(self) -> None:
        for machine in self.machines.values():
            machine.power_off()
        self.holder.kill()
        self.holder.communicate()
        self.disks.rmdir()
        for directory, _, _ in os.walk(self.cgroup, topdown=False):
            os.rmdir(directory)
