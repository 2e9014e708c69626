"""Times every feature, and prints Markdown tables. From the checkout, on an idle Linux machine:

python -m benchmarks [SECTION ...]
"""

import argparse
import logging

from . import networks, simulators, storage, training
from .timing import measure_reference_rate, pin_to_one_core

SECTIONS = {
    "training": training.benchmark_algorithms,
    "families": training.benchmark_task_families,
    "task_list": training.benchmark_task_list,
    "transformers": training.benchmark_transformers,
    "cores": training.benchmark_core_count,
    "ranks": training.benchmark_ranks,
    "time_to_return": training.benchmark_time_to_return,
    "start_up": training.benchmark_start_up,
    "batch_size": training.benchmark_batch_size,
    "update": networks.benchmark_update,
    "acting": networks.benchmark_acting,
    "team_size": networks.benchmark_team_size,
    "curiosity": networks.benchmark_bonuses,
    "simulator": simulators.benchmark_simulators,
    "checkpoints": storage.benchmark_checkpoints,
    "memory": storage.benchmark_resident_memory,
    "leaderboard": storage.benchmark_leaderboard,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown_names := sorted(set(names) - set(SECTIONS)):
        parser.error(f"Unknown SECTION {unknown_names}. Valid values: {', '.join(SECTIONS)}.")
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    with pin_to_one_core():
        print(f"R = {measure_reference_rate()} steps/s")
        for name in names:
            SECTIONS[name]()


if __name__ == "__main__":
    main()
