"""The native node's first process. It starts inside the node's namespaces and touches nothing else."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from harness import wait_until
from harness.cluster import native_config as config
from harness.proxy import Proxy

# The kubelet insists on these machine-wide values. It is shown them; the machine keeps its own.
EXPECTED_BY_KUBELET = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


def mask(path: str, content: object) -> None:
    stand_in = Path("masks", Path(path).name)
    stand_in.write_text(f"{content}\n")
    run(f"mount --bind {stand_in} {path}")


def prepare_files() -> None:
    run("mount --make-rshared /")
    run("mount -t sysfs sysfs /sys")
    run("mount -t tmpfs tmpfs /sys/fs/cgroup")
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        if controllers := line.split(":")[1]:
            folder = Path("/sys/fs/cgroup", controllers.removeprefix("name="))
            folder.mkdir()
            options = f"none,{controllers}" if controllers.startswith("name=") else controllers
            run(f"mount -t cgroup -o {options} cgroup {folder}")
    mask("/etc/resolv.conf", f"nameserver {config.NODE_ADDRESS}")
    for name, value in EXPECTED_BY_KUBELET.items():
        mask(f"/proc/sys/{name}", value)
    run("mount -t tmpfs tmpfs /run")
    run("mount --bind var/lib /var/lib")
    run("mount --bind var/log /var/log")
    run("mount --bind /dev/null /dev/kmsg")


def prepare_network() -> None:
    socket.sethostname(config.NODE_NAME)
    run("ip link set lo up")
    run("ip link add node up type bridge")
    run(f"ip address add {config.NODE_ADDRESS}/24 dev node")
    run(f"ip route add {config.SERVICE_NETWORK} dev node src {config.NODE_ADDRESS}")
    for name in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", name).write_text("1")


def await_kubectl(arguments: str) -> None:
    command = ["kubectl", "--kubeconfig=admin.kubeconfig", *arguments.split()]
    wait_until(lambda: subprocess.run(command, capture_output=True).returncode == 0, arguments, 240)


def main(door: int, state: str) -> None:
    assert os.getpid() == 1, "this must be the first process of the node's namespaces"
    os.chdir(state)
    prepare_files()
    prepare_network()
    components: dict[int, str] = {}

    def start(*commands: str) -> None:
        for words in map(str.split, commands):
            with open(f"log/{words[0]}", "w") as log:
                components[subprocess.Popen(words, stdout=log, stderr=log).pid] = words[0]

    start(*config.STORAGE, config.API_SERVER)
    wait_until(config.CONTAINERD_SOCKET.exists, "containerd")
    await_kubectl("get --raw /readyz")
    start(*config.API_CLIENTS)
    await_kubectl(f"wait --for=condition=Ready node/{config.NODE_NAME}")
    start(config.SERVICE_PROXY)
    await_kubectl("get serviceaccount default")
    # The socket was opened outside, so it takes connections from there.
    Proxy(config.API_PORT, socket.socket(fileno=door))
    Path("ready").touch()

    while (ended := os.wait()[0]) not in components:
        pass
    sys.exit(f"{components[ended]} ended")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
