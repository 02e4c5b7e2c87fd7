"""The native node's certificates, configuration files and command lines."""

import json
import resource
from pathlib import Path

from harness import tools
from harness.certificates import Authority
from harness.cluster.image import REGISTRY
from harness.cluster.provider import STATE

# These addresses exist only inside the node's network namespace.
NODE_NAME = "node"
NODE_ADDRESS = "10.200.0.1"
POD_NETWORK = "10.201.0.0/22"
SERVICE_NETWORK = "10.202.0.0/16"
API_SERVICE_ADDRESS = "10.202.0.1"
API_PORT = 6443
CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")


def runtime() -> Path:
    return tools.debian("containerd", "runc", "containernetworking-plugins", "iptables", "iproute2")


def write(outside_port: int) -> None:
    for folder in ("bin", "cni", "images", "log", "masks", "var/lib", "var/log"):
        (STATE / folder).mkdir(parents=True)
    STATE.chmod(0o700)
    for tool in ("iptables", "ip6tables"):
        for action in ("", "-save", "-restore"):
            (STATE / "bin" / f"{tool}{action}").symlink_to(runtime() / "usr/sbin/xtables-nft-multi")
    _write_identities(outside_port)
    for name, content in _files().items():
        (STATE / name).write_text(content if isinstance(content, str) else json.dumps(content))


def _write_identities(outside_port: int) -> None:
    authority = Authority(STATE / "pki")
    service = "kubernetes.default.svc"
    hosts = ["127.0.0.1", NODE_ADDRESS, API_SERVICE_ADDRESS, service, f"{service}.cluster.local"]
    authority.issue("api", "CN=api", *hosts)
    authority.issue("tokens", "CN=service-account-tokens")
    Authority(STATE / "pki", "aggregator-ca").issue("aggregator", "CN=aggregator")

    def kubeconfig(user: str, subject: str, port: int = API_PORT) -> str:
        certificate, key = authority.issue(user, subject, NODE_ADDRESS)
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority.ca}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "node", "cluster": cluster}],
            "users": [{"name": user, "user": {"client-certificate": certificate, "client-key": key}}],
            "contexts": [{"name": "node", "context": {"cluster": "node", "user": user}}],
            "current-context": "node",
        }
        return json.dumps(config, default=str)

    (STATE / "kubeconfig").write_text(kubeconfig("tests", "CN=tests,O=system:masters", outside_port))
    for user, subject in {
        "admin": "CN=admin,O=system:masters",
        "controllers": "CN=system:kube-controller-manager",
        "scheduler": "CN=system:kube-scheduler",
        "proxy": "CN=system:kube-proxy",
        "kubelet": f"CN=system:node:{NODE_NAME},O=system:nodes",
    }.items():
        (STATE / f"{user}.kubeconfig").write_text(kubeconfig(user, subject))


def _files() -> dict[str, object]:
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True}
    return {
        "containerd.toml": f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{REGISTRY}/pause:1"
            disable_apparmor = true
            # Root in a sandbox may not lower a process's score.
            restrict_oom_score_adj = true
            cni = {{ bin_dir = "{runtime()}/usr/lib/cni", conf_dir = "{STATE}/cni" }}
        """,
        "cni/pods.conflist": {
            "cniVersion": "1.0.0",
            "name": "pods",
            "plugins": [{**bridge, "ipam": {"type": "host-local", "subnet": POD_NETWORK}}],
        },
        "kubelet.json": {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": "pki/ca.crt"}},
            "tlsCertFile": "pki/kubelet.crt",
            "tlsPrivateKeyFile": "pki/kubelet.key",
            "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": "/var/lib/volume-plugins",
            # The machine is borrowed: change none of its settings, and do not judge its disk.
            "protectKernelDefaults": True,
            "enforceNodeAllocatable": [],
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "failSwapOn": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        },
        "proxy.json": {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": f"{STATE}/proxy.kubeconfig"},
            "clusterCIDR": POD_NETWORK,
            "oomScoreAdj": 0,
            # Zeroes keep it from changing connection tracking for the whole machine.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        },
        "Corefile": f"""
            . {{
                bind {NODE_ADDRESS}
                kubernetes cluster.local in-addr.arpa {{
                    kubeconfig admin.kubeconfig node
                }}
            }}
        """,
    }


STORAGE = ["etcd --data-dir=etcd", "containerd --config=containerd.toml"]

API_SERVER = f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port={API_PORT}
    --advertise-address={NODE_ADDRESS} --service-cluster-ip-range={SERVICE_NETWORK}
    --authorization-mode=Node,RBAC --client-ca-file=pki/ca.crt
    --tls-cert-file=pki/api.crt --tls-private-key-file=pki/api.key
    --service-account-issuer=https://kubernetes.default.svc.cluster.local
    --service-account-key-file=pki/tokens.crt --service-account-signing-key-file=pki/tokens.key
    --kubelet-client-certificate=pki/admin.crt --kubelet-client-key=pki/admin.key
    --kubelet-preferred-address-types=InternalIP
    --proxy-client-cert-file=pki/aggregator.crt --proxy-client-key-file=pki/aggregator.key
    --requestheader-client-ca-file=pki/aggregator-ca.crt --requestheader-allowed-names=aggregator
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
    --requestheader-extra-headers-prefix=X-Remote-Extra-"""

API_CLIENTS = [
    # The long grace keeps a node that is merely starved of CPU from being declared dead.
    """kube-controller-manager --kubeconfig=controllers.kubeconfig --leader-elect=false --secure-port=0
        --use-service-account-credentials --service-account-private-key-file=pki/tokens.key
        --root-ca-file=pki/ca.crt --flex-volume-plugin-dir=/var/lib/volume-plugins
        --node-monitor-grace-period=10m --kube-api-qps=100 --kube-api-burst=200""",
    "kube-scheduler --kubeconfig=scheduler.kubeconfig --leader-elect=false --secure-port=0",
    f"kubelet --config=kubelet.json --kubeconfig=kubelet.kubeconfig --node-ip={NODE_ADDRESS}",
    "coredns -conf Corefile",
]

SERVICE_PROXY = "kube-proxy --config=proxy.json"
