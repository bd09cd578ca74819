"""What Trainer and Fabric make of accelerator="xpu". No tensor can be put there, so training itself
is in train_on_cpu.py."""

import importlib
import os
import pickle
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import rankwire.lightning
from rankwire.lightning import RankwireEnvironment, XPUAccelerator, _strategies, trainer_arguments

PACKAGES = {
    "lightning.pytorch": "Trainer",
    "pytorch_lightning": "Trainer",
    "lightning.fabric": "Fabric",
    "lightning_fabric": "Fabric",
}


@pytest.fixture(params=PACKAGES)
def copy(request):
    package, name = importlib.import_module(request.param), PACKAGES[request.param]
    return SimpleNamespace(
        make=getattr(package, name),
        is_trainer=name == "Trainer",
        strategies=package.strategies,
        plugins=package.plugins,
    )


def precision_of(made):
    return getattr(made.strategy, "precision_plugin", None) or made.strategy.precision


def test_without_xpu_nothing_else_changes(copy):
    assert type(copy.make().strategy) is copy.strategies.SingleDeviceStrategy
    assert type(copy.make(devices=2, strategy="ddp").strategy) is copy.strategies.DDPStrategy
    with pytest.raises(rankwire.Error, match="Install the XPU build of PyTorch"):
        copy.make(accelerator="xpu")


@pytest.mark.parametrize(
    ("arguments", "device"),
    [
        ({"accelerator": "xpu", "devices": 1}, "xpu:0"),
        ({"accelerator": "xpu", "devices": [3]}, "xpu:3"),
        ({"accelerator": XPUAccelerator(), "devices": "7,"}, "xpu:7"),
        ({"accelerator": "gpu", "devices": 1}, "xpu:0"),
        ({"devices": "1"}, "xpu:0"),
    ],
)
def test_one_device_is_not_the_cpu(xpu, copy, arguments, device):
    strategy = copy.make(**arguments).strategy
    strategy.setup_environment()
    assert strategy.root_device == torch.device(device)
    assert xpu.current == strategy.root_device.index


def test_a_strategy_on_the_cpu_is_refused(xpu, copy):
    with pytest.raises(rankwire.Error, match="would train on cpu"):
        copy.make(accelerator="xpu", devices=1, strategy=copy.strategies.SingleDeviceStrategy())


def test_devices(xpu):
    for devices in ("auto", -1, "-1", 12):
        assert XPUAccelerator.parse_devices(devices) == list(range(12))
    assert XPUAccelerator.parse_devices("5, 2") == XPUAccelerator.parse_devices((5, 2)) == [5, 2]
    for devices in (13, 0, -2, 10**12, [12], [1, 1], [-1], [], "", "a", "1,b", 1.0, True, [True]):
        with pytest.raises(rankwire.Error, match="does not fit the 12 xpu devices"):
            XPUAccelerator.parse_devices(devices)


def test_stats_and_teardown(xpu):
    stats = XPUAccelerator().get_device_stats(torch.device("xpu:2"))
    assert stats == {"allocated_bytes.all.current": 1002}
    XPUAccelerator().teardown()
    torch.xpu.empty_cache.assert_called_once_with()


def test_ddp(xccl, copy, monkeypatch):
    wrap = mock.create_autospec(_strategies.DistributedDataParallel)
    monkeypatch.setattr(_strategies, "DistributedDataParallel", wrap)
    strategy = copy.make(
        accelerator="xpu", devices=[4], strategy="ddp_find_unused_parameters_true"
    ).strategy
    strategy.setup_environment()
    assert xccl == {
        "backend": "cpu:gloo,xpu:xccl",
        "device_id": torch.device("xpu:4"),
        "current": 4,
    }
    assert (os.environ["CCL_LOCAL_RANK"], os.environ["CCL_LOCAL_SIZE"]) == ("0", "1")

    layer = torch.nn.Linear(1, 1)
    (strategy._setup_model if copy.is_trainer else strategy.setup_module)(layer)
    wrap.assert_called_once_with(layer, device_ids=[4], find_unused_parameters=True)
    torch.xpu.stream.assert_called_once_with(torch.xpu.Stream.return_value)


@pytest.mark.parametrize("variable", ["RANKWIRE_NO_TUNING", "RANKWIRE_UNTUNED"])
def test_no_tuning_tells_oneccl_nothing(xccl, copy, variable):
    os.environ[variable] = "1"
    copy.make(accelerator="xpu", devices=[4], strategy="ddp").strategy.setup_environment()
    assert xccl["backend"] == "cpu:gloo,xpu:xccl"
    assert [name for name in os.environ if name.startswith("CCL_")] == []


def test_fsdp(xccl, copy, monkeypatch):
    from torch.distributed import device_mesh, fsdp

    mesh = mock.create_autospec(device_mesh.init_device_mesh)
    monkeypatch.setattr(device_mesh, "init_device_mesh", mesh)
    strategy = copy.strategies.FSDPStrategy(device_mesh=(1, 1))
    assert copy.make(accelerator="xpu", devices=[2], strategy=strategy).strategy is strategy
    strategy.setup_environment()
    mesh.assert_called_once_with("xpu", (1, 1))
    with (strategy.model_sharded_context if copy.is_trainer else strategy.module_sharded_context)():
        arguments = fsdp.wrap._ConfigAutoWrap.kwargs
    assert arguments["device_id"] == torch.device("xpu:2")
    assert arguments["device_mesh"] is mesh.return_value


@pytest.mark.parametrize("strategy", ["auto", "fsdp"])
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
def test_mixed_precision(xpu, copy, monkeypatch, strategy, precision):
    autocast = mock.create_autospec(torch.autocast)
    monkeypatch.setattr(torch, "autocast", autocast)
    plugin = precision_of(copy.make(accelerator="xpu", strategy=strategy, precision=precision))
    with plugin.forward_context():
        assert autocast.call_args.args[0] == "xpu"
    if precision == "16-mixed":
        assert (plugin.scaler._device, plugin.scaler.is_enabled()) == ("xpu", True)


def test_a_precision_for_cuda_is_refused(xpu, copy):
    with pytest.raises(rankwire.Error, match="autocasts on cuda"):
        copy.make(accelerator="xpu", plugins=[copy.plugins.MixedPrecision("bf16-mixed", "cuda")])


def test_a_users_subclass_keeps_the_last_word(xpu, copy):
    class Own(copy.strategies.DDPStrategy):
        def setup_environment(self):
            return "own"

    strategy = copy.make(accelerator="xpu", strategy=Own()).strategy
    assert isinstance(strategy, Own)
    assert isinstance(strategy, _strategies.Collectives)
    assert strategy.setup_environment() == "own"


def test_it_can_be_sent_to_a_spawned_process(xpu, copy):
    made = copy.make(accelerator="xpu", devices=2, strategy="ddp_spawn", precision="bf16-mixed")
    assert type(pickle.loads(pickle.dumps(made.strategy))) is type(made.strategy)
    assert type(pickle.loads(pickle.dumps(made)).strategy) is type(made.strategy)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_random_state(xpu, package):
    isolate_rng = importlib.import_module(f"{package}.utilities.seed").isolate_rng
    with isolate_rng():
        torch.xpu.get_rng_state_all.assert_not_called()
    xpu.current, xpu.generator = 0, 7
    with isolate_rng():
        xpu.generator = 8
    assert xpu.generator == 7


def test_the_helper_finds_the_hardware(xccl, copy):
    made = copy.make(**trainer_arguments(assigned_device=9))
    assert isinstance(made.accelerator, XPUAccelerator)
    assert made.strategy.root_device == xccl["device_id"] == torch.device("xpu:9")


def test_a_rank_that_sees_only_its_own_device(xpu, copy):
    """As under srun --gpus-per-task, and on the second of two unequal hosts."""
    os.environ.update(RANK="4", WORLD_SIZE="5", LOCAL_RANK="1", LOCAL_WORLD_SIZE="2")
    plugins = [RankwireEnvironment(rankwire.whoami(assigned_device=0))]
    strategy = copy.make(accelerator="xpu", devices=[0], num_nodes=2, plugins=plugins).strategy
    assert strategy.root_device == torch.device("xpu:0")
    assert strategy.distributed_sampler_kwargs == {"num_replicas": 5, "rank": 4}
    with pytest.raises(rankwire.Error, match="placed this rank on xpu:0"):
        copy.make(accelerator="cpu", plugins=plugins)
    with pytest.raises(rankwire.Error, match="neither start others"):
        copy.make(accelerator="xpu", strategy="ddp_spawn", plugins=plugins)


def test_other_accelerators_strategies_are_not_asked_for_a_device(copy):
    class LikeXLA(copy.strategies.DDPStrategy):
        root_device = property(lambda self: pytest.fail("there is none before the launch"))

    assert type(copy.make(accelerator="cpu", devices=2, strategy=LikeXLA()).strategy) is LikeXLA


def test_fewer_devices_than_local_ranks(xpu, copy):
    os.environ["LOCAL_RANK"] = "2"
    with pytest.raises(rankwire.Error, match="local rank 2, but devices= gives only 2"):
        copy.make(accelerator="xpu", devices=2)


def test_a_notebook_is_not_forked_unasked(xpu, copy, monkeypatch):
    made = copy.make(accelerator="xpu")
    assert len(made.strategy.parallel_devices) == 12
    connector = made._accelerator_connector if copy.is_trainer else made._connector
    monkeypatch.setattr(f"{connector._home}._IS_INTERACTIVE", True)
    assert type(copy.make(accelerator="xpu").strategy) is copy.strategies.SingleDeviceStrategy
    assert len(copy.make(accelerator="xpu", devices=2).strategy.parallel_devices) == 2


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_the_batch_size_finder_knows_when_memory_is_out(xpu, monkeypatch, package):
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)  # called on every machine
    finder = importlib.import_module(f"{package}.tuner.batch_size_scaling")
    for kind in ("XPU", "CUDA"):
        assert finder.is_oom_error(torch.OutOfMemoryError(f"{kind} out of memory. Tried to"))
    assert not finder.is_oom_error(RuntimeError("XPU is lost"))
    xpu.current = 0
    finder.garbage_collection_cuda()
    torch.xpu.empty_cache.assert_called_once_with()
