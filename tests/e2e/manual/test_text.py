"""What the manual points at exists: files, headings, flags and the lines of the examples."""

import re
import subprocess
import textwrap

import pytest

from .pages import EXAMPLES, HEADING, PAGES, assert_shown, blocks, without_blocks

COMMANDS = ("run", "exec", "serve", "plan", "whoami", "topo", "doctor", "status", "selftest")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9](?![\w*-])")

OTHER_PROGRAMS = {
    "docker": "--add-host --cap-add --device --gpus --network --shm-size --stop-timeout --ulimit",
    "srun": "--gpu-bind --gpus-per-node --gpus-per-task --nodes --ntasks-per-node --pty"
    " --cpus-per-task",
    "mpirun": "--bind-to --host",
    "vllm": "--data-parallel-size --pipeline-parallel-size --tensor-parallel-size --port"
    " --numa-bind --numa-bind-nodes --numa-bind-cpus --no-numa-bind --config --headless"
    " --api-server-count --enable-elastic-ep --enable-fault-tolerance --data-parallel-address"
    " --data-parallel-rank --data-parallel-start-rank --data-parallel-rpc-port"
    " --data-parallel-external-lb --data-parallel-hybrid-lb --grpc --grpc-port --enforce-eager",
    "sglang": "--attn-dp-size --dist-init-addr --model-impl",
    "accelerate": "--cpu",
    "deepspeed": "--include --exclude",
    "ray": "--num-gpus",
    "rocm-smi": "--showtopo",
    "pip": "--user --config-settings --force-reinstall",
    "pkg-config": "--cflags --libs",
    "train.py": "--cpu",
}
# The first is made from the option table. The others name the flags of a contributor's tools.
EXEMPT = ("flags.md", "architecture.md", "development.md")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    """As GitHub makes them."""
    headings = HEADING.findall(without_blocks(page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_resolve(page):
    links = re.findall(r"\]\((?!https://)([^)]+)\)", without_blocks(page.read_text()))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_readme_lists_each_page_once():
    readme, *pages = PAGES
    listed = re.findall(r"\(docs/(.*?)\)", readme.read_text().split("## Manual")[1])
    assert sorted(listed) == [page.name for page in pages]


def test_flags_exist(rankwire):
    known = {"--help", "--version", *" ".join(OTHER_PROGRAMS.values()).split()}
    for command in ([], *([name] for name in COMMANDS)):
        known.update(FLAG.findall(subprocess.check_output([rankwire, *command, "-h"], text=True)))
    unknown = [
        f"{page.name}: {flag}"
        for page in PAGES
        if page.name not in EXEMPT
        for flag in FLAG.findall(page.read_text())
        if flag not in known
    ]
    assert unknown == []


@pytest.mark.parametrize(
    ("language", "heading", "example"),
    [
        ("yaml", "Kubernetes", "kubernetes/indexed-job.yaml"),
        ("python", "Ray", "python/train_ray.py"),
        ("python", "Python", "python/train_pytorch.py"),
    ],
)
def test_a_quoted_example_is_in_its_file(language, heading, example):
    (block,) = blocks(language, heading)
    source = (EXAMPLES / example).read_text()
    assert any(textwrap.indent(block.text, " " * depth) in source for depth in range(12))


@pytest.mark.parametrize(
    ("shown", "printed"),
    [("a", "b"), ("a", "a\nb"), ("a\na\n...", "a\nb"), ("rank 1, pid 7", "rank 2, pid 7")],
)
def test_other_output_than_is_shown_is_noticed(shown, printed):
    with pytest.raises(AssertionError, match="the manual"):
        assert_shown(shown, printed)
