"""torchrun, of this Python. With -m, a file in the working folder could hide a module."""


def main(*words: str) -> None:
    from torch.distributed import run

    run.main(words)
