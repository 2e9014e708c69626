"""Writes a run's policy in PyTorch's `.pt2` format or in ONNX."""

import importlib.util
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torchrl.envs.utils import ExplorationType, set_exploration_type

from ...errors import SettingError, wrap_errors
from ...kernels.ops import plain_pytorch
from ...utils.file_io import write_atomically
from ..experiment import Experiment
from ..process import rng_state
from ..saved_runs import check_single_task, open_saved_experiment
from .policy_function import PolicyFunction
from .tracing import Tensors, create_program

FORMAT_VERSION = 1
METADATA_KEY = "marl_curiosity.json"

Metadata = dict[str, Any]


def _write_pt2(file: BinaryIO, program: ExportedProgram, metadata: Metadata) -> None:
    torch.export.save(program, file, extra_files={METADATA_KEY: json.dumps(metadata)})


def _write_onnx(file: BinaryIO, program: ExportedProgram, metadata: Metadata) -> None:
    from .onnx_conversion import convert_to_onnx  # imports the extra's packages

    names = list(metadata["inputs"]), list(metadata["outputs"])
    file.write(convert_to_onnx(program, *names, {METADATA_KEY: json.dumps(metadata)}))


_WRITERS = {".pt2": _write_pt2, ".onnx": _write_onnx}


def _check_output_file(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise SettingError(f"The output file {path} must have the suffix .pt2 or .onnx.")
    if path.suffix.lower() == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise SettingError(
            'Writing .onnx requires the extra onnx. In the checkout: pip install -e ".[onnx]"'
        )


def _describe_tensors(tensors: Tensors, names: Iterable[str]) -> Metadata:
    return {
        name: {
            "shape": ["batch", *tensors[name].shape[1:]],
            "dtype": str(tensors[name].dtype).removeprefix("torch."),
        }
        for name in names
    }


@torch.no_grad()
def trace_policy(experiment: Experiment, is_greedy: bool) -> tuple[ExportedProgram, Metadata]:
    """The experiment's policy as a program, and a description of its inputs and outputs."""
    env, mode = experiment.test_env, "DETERMINISTIC" if is_greedy else "RANDOM"
    with plain_pytorch(), set_exploration_type(ExplorationType[mode]):
        function = PolicyFunction(experiment.policy, env.reset().reshape(-1), env.action_keys)
        inputs = function.get_example_inputs()
        outputs = function(inputs)
        try:
            program, input_names, output_names = create_program(function, inputs)
        except GuardOnDataDependentSymNode as error:
            raise ValueError(
                "its control flow or a tensor's shape depends on the values of its inputs"
            ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has local paths
    return program, {
        "format_version": FORMAT_VERSION,
        "algorithm": experiment.algorithm_name,
        "task": f"{experiment.environment_name}/{experiment.task_name}",
        "actions": "greedy" if is_greedy else "sampled",
        "agents": experiment.group_map,
        "inputs": _describe_tensors(inputs, input_names),
        "outputs": _describe_tensors(outputs, output_names),
    }


def export_policy(
    run_dir: str | Path, out: str | Path, overrides: Iterable[str] = (), *, greedy: bool = True
) -> Metadata:
    """Write the run's latest policy to a file, and return the metadata that is stored with it.

    Args:
        run_dir: the run directory, or a parent that contains no other run.
        out: a `.pt2` or `.onnx` file.
        overrides: may name another task, such as `"task=rware/small-8ag"`.
        greedy: whether the exported policy takes greedy actions, or samples them.
    """
    path = Path(out).expanduser()
    _check_output_file(path)
    with (
        rng_state.preserve_rng_state(),
        open_saved_experiment(run_dir, overrides) as experiment,
        wrap_errors(f"export the policy of {experiment.algorithm_name} to {path.name}"),
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # PyTorch's own
    ):
        check_single_task(experiment.task)
        program, metadata = trace_policy(experiment, greedy)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, lambda file: _WRITERS[path.suffix.lower()](file, program, metadata))
    return metadata
