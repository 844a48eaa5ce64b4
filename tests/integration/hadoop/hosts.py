"""Hosts on one machine, each with its own address, name, disk and processes.

A host is a set of Linux namespaces. Its root is a folder of its own, into which the system's
programs are mounted read-only. The hosts share one bridge, which has no route to anywhere else.

Every namespace is held by a process that reads a pipe from the owner. However the owner ends, the
pipe closes, and the kernel then ends all that ran on the hosts.
"""

import json
import os
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SUBNET = "10.77.0"
SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64")
ADMIN_PATH = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
# YARN leaves folders that their owner cannot write, and dying daemons may still add files.
REMOVE_AT_END = """
echo ready; cat
for attempt in 1 2 3 4 5; do chmod -R u+rwX "$0"; rm -rf "$0" && break; sleep 1; done 2>/dev/null
"""


@dataclass
class Host:
    name: str
    pid: int
    disk: Path
    environment: dict[str, str]

    def path(self, path):
        """Where this machine finds a file of the host."""
        return self.disk / str(path).lstrip("/")

    def write(self, path, text):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)

    def command(self, *command, **environment):
        """The arguments that run a command on the host, with no privileges and in its HOME."""
        variables = self.environment | environment
        return [
            *_enter(self.pid, "--mount", "--uts", "--pid"),
            *("setpriv", "--bounding-set=-all", "--inh-caps=-all"),
            *("env", "--ignore-environment", f"--chdir={self.environment['HOME']}"),
            *(f"{name}={value}" for name, value in variables.items()),
            *map(str, command),
        ]

    def run(self, *command, status=0, timeout=900, **environment):
        """The output of a command, which must end with `status` unless that is None."""
        with self._started(command, environment, subprocess.PIPE) as process:
            output, _ = process.communicate(timeout=timeout)
        assert status in (None, process.returncode), output[-8000:]
        return output

    @contextmanager
    def running(self, *command, log, **environment):
        """A process that is killed, with its children, at the end of the block."""
        with log.open("w") as file, self._started(command, environment, file) as process:
            yield process

    @contextmanager
    def _started(self, command, environment, output):
        with subprocess.Popen(
            self.command(*command, **environment),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def processes(self, word):
        """The host's processes that have this word among their arguments."""
        namespace, found = Path(f"/proc/{self.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_here = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if is_here and word in process.cmdline():
                    found.append(process)
        return found

    def bytes_sent(self):
        """All that the host has sent to other hosts, with the packets' headers."""
        (link,) = json.loads(_administer(self.pid, "ip -json -stats link show eth0"))
        return link["stats64"]["tx"]["bytes"]


class Network:
    """The hosts under one folder. Anyone can attach to them while their owner lives."""

    def __init__(self, folder):
        self.folder = Path(folder)
        record = json.loads((self.folder / "hosts.json").read_text())
        self._switch = record["switch"]
        self.hosts = {
            name: Host(name, host["pid"], self.folder / name, host["environment"])
            for name, host in record["hosts"].items()
        }

    @classmethod
    @contextmanager
    def start(cls, folder, hosts):
        """Start hosts in an empty folder, which is removed when they end.

        `hosts` gives for each name its environment, and its read-only mounts as {there: here}.
        """
        folder.mkdir(parents=True, exist_ok=True)
        assert not any(folder.iterdir()), f"{folder} must be empty"
        addresses = {name: f"{SUBNET}.{number}" for number, name in enumerate(hosts, 1)}
        names = {"localhost": "127.0.0.1"} | addresses
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        naming = {f"/etc/{name}": folder / name for name in ("hosts", "nsswitch.conf")}

        own_user = ["unshare", "--user", "--map-root-user", "--net"]
        with _holding(*own_user, "sh", "-c", REMOVE_AT_END, folder) as switch, ExitStack() as stack:
            _administer(switch.pid, "ip link add switch up type bridge")
            record = {}
            for name, (environment, mounts) in hosts.items():
                boot = _boot_script(name, folder / name, mounts | naming)
                unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork"]
                holder = stack.enter_context(
                    _holding(*_enter(switch.pid), *unshare, "bash", "-ec", boot)
                )
                (init,) = psutil.Process(holder.pid).children()
                _plug_in(switch.pid, name, init.pid, addresses[name])
                record[name] = {"pid": init.pid, "environment": environment}
            (folder / "hosts.json").write_text(json.dumps({"switch": switch.pid, "hosts": record}))
            yield cls(folder)

    def limit_links(self, rate):
        """Limit each host's link in both directions to a rate such as "1gbit", or None."""
        queue = f"tbf rate {rate} burst 1mb latency 50ms" if rate else "pfifo limit 1000"
        for name, host in self.hosts.items():
            _administer(host.pid, f"tc qdisc replace dev eth0 root {queue}")
            _administer(self._switch, f"tc qdisc replace dev {name} root {queue}")


def _enter(pid, *namespaces):
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", "--net", *namespaces]


def _administer(pid, script):
    command = [*_enter(pid), "sh", "-ec", script]
    return subprocess.check_output(command, text=True, env=ADMIN_PATH)


@contextmanager
def _holding(*command):
    """A process that says "ready", and then lasts until its input closes."""
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=ADMIN_PATH,
        start_new_session=True,
    ) as process:
        is_ready = process.stdout.readline() == "ready\n"
        assert is_ready, "Cannot make a host. The system must allow user namespaces, or be root's."
        yield process


def _boot_script(name, disk, mounts):
    """The host's first process. As a shell that waits for `cat`, it also reaps orphans."""
    for folder in ("tmp", "dev", "proc", "sys", "home", "old"):
        (disk / folder).mkdir(parents=True)
    system = {path: Path(path) for path in SYSTEM if Path(path).exists()}
    steps = [["hostname", name], ["mount", "--bind", disk, disk]]
    for there, here in (system | mounts).items():
        target = disk / str(there).lstrip("/")
        if here.is_dir():
            steps += [["mkdir", "-p", target]]
        steps += [["mount", "--rbind", "--read-only", here, target]]
    steps += [["mount", "--rbind", f"/{folder}", disk / folder] for folder in ("dev", "sys")]
    steps += [["mount", "-t", "tmpfs", "shm", disk / "dev/shm"]]
    steps += [["mount", "-t", "proc", "proc", disk / "proc"]]
    steps += [["cd", disk], ["pivot_root", ".", "old"], ["hash", "-r"], ["umount", "-l", "/old"]]
    steps += [["echo", "ready"], ["cat"], ["exit"]]
    return "\n".join(shlex.join(map(str, step)) for step in steps)


def _plug_in(switch, name, pid, address):
    cable = f"ip link add name {name} up master switch type veth peer name eth0 netns {pid}"
    _administer(switch, cable)
    _administer(
        pid, f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up"
    )
