"""Made-up machines, as the files that their kernels would show below RANKWIRE_SYSROOT.

`python trees.py FOLDER` writes the machine that is pictured in docs/.
"""

import os
import sys
from pathlib import Path


def spans(cpus):
    return ",".join(map(str, cpus))


def mask(cpus):
    bits = sum(1 << cpu for cpu in cpus)
    return ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in range(224, -1, -32))


class Tree:
    """Cores have two threads, numbered as Linux does, and share an L3 in fours."""

    def __init__(self, root, sockets=2, nodes=2, cores=16):
        self.root, self.cores, self.nodes = Path(root), cores, nodes
        self.kfd_nodes, self.minors, self.verbs = nodes, 0, 0
        self.write("sys/devices/system/cpu/online", f"0-{2 * cores - 1}")
        self.write("sys/devices/system/node/online", f"0-{nodes - 1}")
        self.allow(f"0-{2 * cores - 1}")
        for node in range(nodes):
            self.write(f"sys/devices/system/node/node{node}/cpulist", spans(self.cpus(node)))
            self.write(f"sys/devices/system/node/node{node}/cpumap", mask(self.cpus(node)))
        for cpu in range(2 * cores):
            folder, core = f"sys/devices/system/cpu/cpu{cpu}", cpu % cores
            self.write(f"{folder}/topology/physical_package_id", core // (cores // sockets))
            self.write(f"{folder}/topology/core_id", core)
            self.write(f"{folder}/cache/index3/shared_cpu_list", spans(self.around(core, 4)))
            for name, size in (("thread_siblings", 1), ("core_siblings", cores // sockets)):
                self.write(f"{folder}/topology/{name}_list", spans(self.around(core, size)))
                self.write(f"{folder}/topology/{name}", mask(self.around(core, size)))

    def around(self, core, size):
        first = core - core % size
        return [cpu + half for half in (0, self.cores) for cpu in range(first, first + size)]

    def cpus(self, node):
        size = self.cores // self.nodes
        return self.around(node * size, size) if node >= 0 else range(2 * self.cores)

    def write(self, path, text=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(
            os.path.relpath(self.root / target, (self.root / path).parent)
        )

    def allow(self, cpus):
        self.write("proc/self/status", f"Cpus_allowed:\tff\nCpus_allowed_list:\t{cpus}")

    def function(self, address, node, ids, switch=None):
        """`switch` is the bus of a root port with a switch below it."""
        domain, bus, _ = address.split(":")
        folder = f"sys/devices/pci{domain}:{switch or bus}"
        if switch:
            folder += f"/{domain}:{switch}:01.0/{domain}:{int(switch, 16) + 1:02x}:00.0"
            folder += f"/{domain}:{int(switch, 16) + 2:02x}:{int(bus, 16) % 16:02x}.0"
        folder += f"/{address}"
        for name, value in zip(("class", "vendor", "device"), ids, strict=True):
            self.write(f"{folder}/{name}", hex(value))
        self.write(f"{folder}/numa_node", node)
        self.write(f"{folder}/local_cpulist", spans(self.cpus(node)))
        self.write(f"{folder}/local_cpus", mask(self.cpus(node)))
        self.link(f"sys/bus/pci/devices/{address}", folder)
        return folder

    def render_node(self, folder, openable=True):
        minor, self.minors = 128 + self.minors, self.minors + 1
        self.link(f"sys/class/drm/renderD{minor}/device", folder)
        if openable:
            self.write(f"dev/dri/renderD{minor}")
        return minor

    def nvidia(self, address, node, switch=None, product=0x2330, uuid=None, openable=True):
        self.function(address, node, (0x030200, 0x10DE, product), switch)
        minor, self.minors = 15 - self.minors, self.minors + 1  # an order of their own
        self.write(
            f"proc/driver/nvidia/gpus/{address}/information",
            f"Model: \t\t H100 80GB HBM3\nGPU UUID: \t {uuid or f'GPU-{address[5:7]}aa-bb'}\n"
            f"Bus Location: \t {address}\nDevice Minor: \t {minor}\nGPU Excluded:\t No",
        )
        self.write("dev/nvidiactl")
        if openable:
            self.write(f"dev/nvidia{minor}")
        return minor

    def amd(self, address, node, partitions=1, openable=True, product=0x74A1, gfx=90402, hidden=()):
        """Partitions share the card's unique_id. A cgroup hides the properties of the `hidden`."""
        folder = self.function(address, node, (0x120000, 0x1002, product))
        nodes, bus = "sys/devices/virtual/kfd/kfd/topology/nodes", int(address[5:7], 16)
        self.write(f"{nodes}/0/properties", "cpu_cores_count 8\nsimd_count 0")
        self.write("dev/kfd")
        for part in range(partitions):
            self.write(f"sys/devices/platform/amdgpu_xcp_{self.minors}/uevent")
            owner = f"sys/devices/platform/amdgpu_xcp_{self.minors}" if part else folder
            self.write(
                f"{nodes}/{self.kfd_nodes}/{'name' if part in hidden else 'properties'}",
                f"simd_count 304\nlocation_id {bus << 8 | part}\ndomain {int(address[:4], 16)}\n"
                f"drm_render_minor {self.render_node(owner, openable)}\n"
                f"unique_id {bus << 56 | 0xAB << 48}\ngfx_target_version {gfx}",
            )
            self.kfd_nodes += 1

    def xgmi(self, node, hive, peers=None):
        """For a KFD node. Its first link is to its CPU; without `peers` none is listed."""
        folder = f"sys/devices/virtual/kfd/kfd/topology/nodes/{node}"
        with (self.root / folder / "properties").open("a") as properties:
            properties.write(f"hive_id {hive}\n")
        for number, peer in enumerate([] if peers is None else [0, *peers]):
            self.write(
                f"{folder}/io_links/{number}/properties",
                f"type {11 if peer else 2}\nversion_major 0\nnode_from {node}\nnode_to {peer}",
            )

    def intel(self, address, node, product=0x0BD6, driver="i915", parts=2):
        folder = self.function(address, node, (0x038000, 0x8086, product))
        card = self.render_node(folder) - 128
        for part in range(parts):
            name = f"tile{part}" if driver == "xe" else f"drm/card{card}/gt/gt{part}"
            self.write(f"{folder}/{name}/id", part)

    def nic(self, name, address, node, switch=None, ports=((4, 400),), kind="InfiniBand"):
        ids = {"InfiniBand": (0x020700, 0x15B3, 0x1021), "Ethernet": (0x020000, 0x15B3, 0x1021)}
        ids["iWARP"] = (0x020000, 0x8086, 0x1592)
        folder = self.function(address, node, ids.get(kind, (0x020000, 0x1D0F, 0xEFA1)), switch)
        self.link(f"{folder}/infiniband/{name}/device", folder)
        self.link(f"sys/class/infiniband/{name}", f"{folder}/infiniband/{name}")
        node_type = {"iWARP": "4: RNIC", "Unknown": "7: unspecified"}.get(kind, "1: CA")
        self.write(f"{folder}/infiniband/{name}/node_type", node_type)
        self.write(f"{folder}/infiniband_verbs/uverbs{self.verbs}/ibdev", name)
        self.write(f"dev/infiniband/uverbs{self.verbs}")
        self.verbs += 1
        for number, (state, rate) in enumerate(ports, 1):
            port = f"{folder}/infiniband/{name}/ports/{number}"
            self.write(f"{port}/state", f"{state}: {'ACTIVE' if state == 4 else 'DOWN'}")
            self.write(f"{port}/rate", f"{rate} Gb/sec (4X NDR)")
            self.write(f"{port}/link_layer", "Ethernet" if kind == "iWARP" else kind)

    def software_nic(self, name, address, node, switch=None, kind="rxe", linked=False):
        """rxe or siw on an Ethernet card. Older kernels have them `linked` to that card."""
        card = self.function(address, node, (0x020000, 0x8086, 0x1592), switch)
        self.link(f"sys/class/net/en{name}/device", card)
        folder = f"sys/class/infiniband/{name}"
        if linked:
            self.link(f"{folder}/device", card)
        if kind == "rxe":
            self.write(f"{folder}/parent", f"en{name}")
        self.write(f"{folder}/node_type", "1: CA" if kind == "rxe" else "4: RNIC")
        self.write(f"{folder}/node_desc", "rxe" if kind == "rxe" else "Software iWARP stack")
        self.write(f"{folder}/ports/1/state", "4: ACTIVE")
        self.write(f"{folder}/ports/1/rate", "400 Gb/sec (4X NDR)")
        self.write(f"{folder}/ports/1/link_layer", "Ethernet")
        self.write(f"{folder}/ports/1/gid_attrs/ndevs/0", f"en{name}")

    def slingshot(self, number, address, node, state="up"):
        folder = self.function(address, node, (0x020000, 0x17DB, 0x0501))
        self.link(f"sys/class/cxi/cxi{number}/device", folder)
        self.write(f"{folder}/net/hsn{number}/operstate", state)
        self.write(f"{folder}/net/hsn{number}/speed", 200000)


class Sandbox(Tree):
    """What gVisor and WSL show of a host: its CPUs by number, and the `devices` in /dev."""

    def __init__(self, root, devices):
        self.root = Path(root)
        self.write("sys/devices/system/cpu/online", "0-15")
        self.allow("0-15")
        for name in devices.split():
            self.write(f"dev/{name}")


def nvidia_host(root):
    """Four switches, each with two GPUs and a NIC, beside an NVSwitch and the BMC's graphics."""
    tree = Tree(root, cores=32)
    for number, bus in enumerate("1389"):
        tree.nvidia(f"0000:{bus}4:00.0", number // 2, f"{bus}0")
        tree.nvidia(f"0000:{bus}5:00.0", number // 2, f"{bus}0")
        tree.nic(f"mlx5_{number}", f"0000:{bus}6:00.0", number // 2, f"{bus}0")
    tree.function("0000:07:00.0", 0, (0x068000, 0x10DE, 0x22A3))
    tree.render_node(tree.function("0000:02:00.0", 0, (0x030000, 0x1A03, 0x2000)))
    return tree


def amd_host(root):
    """KFD's order is not that of PCI."""
    tree = Tree(root)
    for bus, node in (("c1", 1), ("11", 0), ("d1", 1), ("21", 0)):
        tree.amd(f"0000:{bus}:00.0", node)
    return tree


def aurora_host(root):
    """Six cards of two tiles and eight Slingshot NICs, with cores 0 and 52 kept for the system."""
    tree = Tree(root, cores=104)
    tree.allow("1-51,53-103,105-155,157-207")
    for socket in range(2):
        for bus in ("18", "42", "6c"):
            tree.intel(f"000{socket}:{bus}:00.0", socket)
        for number in range(4):
            tree.slingshot(4 * socket + number, f"000{socket}:a{number}:00.0", socket)
    return tree


if __name__ == "__main__":
    nvidia_host(sys.argv[1])
