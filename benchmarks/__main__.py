"""Write a benchmark's table and plot into OUT. Repeating the command resumes it."""

import argparse
from pathlib import Path

import torch

from benchmarks.context import BenchmarkContext
from benchmarks.curves import FinishedSearch, run_searches, validate_searches
from benchmarks.experiments import EXPERIMENTS
from benchmarks.headline import run_headline, train_peer
from benchmarks.peers import NANO_SCALES, PEERS, PeerBudget
from rankcut.model.guard import guard_ultralytics
from rankcut.runtimes import DeploymentTarget


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for name in ("weights", "data", "out"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--row", choices=["headline", *EXPERIMENTS], default="headline")
    parser.add_argument("--device")
    headline = parser.add_argument_group("headline options")
    headline.add_argument("--runtime", choices=["openvino", "onnxruntime"], default="openvino")
    headline.add_argument(
        "--nano", type=Path, help="the next smaller model: a peer, and the start of more searches"
    )
    headline.add_argument("--seeds", type=int, default=1, help="searches from each model")
    headline.add_argument("--peers", nargs="*", choices=PEERS, help="by default, all")
    headline.add_argument(
        "--allow",
        nargs=2,
        type=float,
        metavar=("SECONDS", "FLOPS"),
        help="each peer's CPU seconds and fraction of the FLOPs; by default, the first search's",
    )
    headline.add_argument(
        "--finished",
        nargs=2,
        metavar=("RUN", "SECONDS"),
        action="append",
        default=[],
        help="a finished search and its CPU seconds, instead of new searches; repeatable",
    )
    headline.add_argument(
        "--only", choices=PEERS, help="train only this peer, to spread the peers over processes"
    )
    arguments = parser.parse_args()
    if arguments.only and not arguments.allow:
        parser.error("--only requires --allow")
    if arguments.peers is None:
        arguments.peers = [name for name in PEERS if arguments.nano or name not in NANO_SCALES]
    if not arguments.nano and NANO_SCALES.keys() & {arguments.only, *arguments.peers}:
        parser.error("the nano peers require --nano")
    return arguments


def run_benchmark(arguments: argparse.Namespace) -> None:
    device = arguments.device
    if arguments.row == "headline":
        torch.set_num_threads(1)  # so that seconds are CPU time
        device = device or "cpu"
    context = BenchmarkContext(
        arguments.weights, arguments.data, arguments.out, device, arguments.nano
    )
    budget = PeerBudget(*arguments.allow) if arguments.allow else None
    if arguments.only:
        print(train_peer(context, arguments.only, budget))
        return
    if arguments.row == "headline":
        target = DeploymentTarget(arguments.runtime, "int8")
        searches = [
            FinishedSearch(Path(run), float(seconds)) for run, seconds in arguments.finished
        ]
        validate_searches(context, searches, target)
        searches = searches or run_searches(context, target, arguments.seeds)
        name = f"headline-{arguments.runtime}"
        markdown = run_headline(context, target, searches, arguments.peers, budget)
    else:
        name = arguments.row
        markdown = EXPERIMENTS[name](context)
    (arguments.out / f"{name}.md").write_text(markdown + "\n")
    print(markdown)


if __name__ == "__main__":
    with guard_ultralytics():  # which also gives the peers torch's thread count
        run_benchmark(parse_arguments())
