"""Whatever becomes of the checks, selftest ends in time and writes one report."""

import json
import re
import signal
import sys

import pytest
from lab import eventually


def script(host, text):
    (host.folder / "python").write_text(f"#!/bin/sh\n{text}\n")
    (host.folder / "python").chmod(0o755)
    return host.folder / "python"


def test_without_pytorch_it_does_what_it_can_and_does_not_pass(rankwire, host):
    process = host.start(rankwire, "selftest", "--json", env={"PYTHON_EXEC": sys.executable})
    report = json.loads(process.exits(125, "the report is in").stdout)
    (file,) = host.folder.glob("rankwire-selftest-solo-*.json")
    assert json.loads(file.read_text()) == report
    assert (report["schema"], report["result"]) == (1, "unfinished")
    results = {(check["part"], check["subject"]): check for check in report["checks"]}
    assert results["topology", "lscpu"]["result"] == "passed"
    for part in "collectives", "hang":
        assert re.search("not installed.*PYTHON_EXEC", results[part, "all"]["detail"])
    version = host.start(rankwire, "--version").exits(0).stdout
    assert report["version"] in version
    assert (report["commit"] or "") in version


def test_copies_that_begin_in_one_second_each_have_a_report(rankwire, host):
    copies = [host.start(rankwire, "selftest", env={"PYTHON_EXEC": "/absent"}) for _ in range(3)]
    for copy in copies:
        copy.exits(125, "the report is in")
    assert len(list(host.folder.glob("rankwire-selftest-*.json"))) == 3


def test_without_python(selftest):
    selftest(125, PYTHON_EXEC="/absent").has("selftest", "the rest", "unfinished", "PYTHON_EXEC")


@pytest.mark.parametrize("key", ["open-sesame", "open-sesame\r\n", "open-sesame\nand more"])
def test_a_python_that_ends_early_is_quoted_as_text_and_without_secrets(selftest, host, key):
    python = script(host, r'printf "noise\n\033[2J\377 refused: %s\n" "$API_KEY" | head -2; exit 1')
    outcome = selftest(125, PYTHON_EXEC=python, API_KEY=key)
    outcome.has("selftest", "the rest", "unfinished", r"early: \x1b[2J\xff refused: (withheld)")
    assert "\033" not in outcome.process.stdout


def test_a_runtimes_last_words_may_be_any_bytes(selftest, host):
    (host.folder / "torch.py").write_text(
        r"import os; os.write(2, b'\0\xff at ' + os.environb[b'HTTPS_PROXY']); os.abort()"
    )
    outcome = selftest(125, "--only=devices", PYTHONPATH=host.folder, HTTPS_PROXY="http://me:pw@p")
    outcome.has("devices", "PyTorch", "unfinished", "ended with status 134")
    assert outcome.checks["devices", "PyTorch"]["output"] == "\ufffd\ufffd at (withheld)"


def test_a_driver_that_hangs_is_given_up_at_the_timeout(selftest, machine, host):
    outcome = selftest(125, "--timeout=2", **machine("cuda"), STAND_IN="hang")
    assert "--timeout" in outcome.report["checks"][0]["detail"]
    assert host.is_left_empty()


@pytest.mark.slow
def test_so_is_a_python_that_keeps_no_deadline(selftest, host):
    python = script(host, "trap '' TERM; sleep 600 & sleep 600")
    outcome = selftest(125, "--timeout=1", PYTHON_EXEC=python)
    outcome.has("selftest", "the rest", "unfinished", "did not answer in time")
    assert host.is_left_empty()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal(rankwire, host, number):
    python = script(host, "touch started; sleep 600")
    process = host.start(rankwire, "selftest", "--report=r", env={"PYTHON_EXEC": str(python)})
    eventually((host.folder / "started").exists, "its Python")
    process.signal(number)
    process.exits(128 + number)
    assert f"{number.name} came" in (host.folder / "r").read_text()
    assert host.is_left_empty()


@pytest.mark.parametrize("file", ["train.py", "absent/report.json"])
def test_a_file_that_cannot_be_new_is_refused_before_the_test(rankwire, host, file):
    (host.folder / "train.py").write_text("mine")
    process = host.start(rankwire, "selftest", "--report", file).exits(125, "a new file")
    assert "testing" not in process.stderr
    assert (host.folder / "train.py").read_text() == "mine"


@pytest.mark.parametrize("parts", ["device", "devices,", ""])
def test_an_unknown_part(rankwire, host, parts):
    host.start(rankwire, "selftest", f"--only={parts}").exits(2, "must be some of devices, masks")
    assert not list(host.folder.glob("*.json"))
