"""`algorithm=transmix`: value decomposition with a transformer as the mixer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from benchmarl.algorithms import Qmix, QmixConfig
from omegaconf import MISSING
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModule
from torchrl.objectives import LossModule

from ..errors import SettingError
from ..modules import Recurrent, TemporalMixer, TransformerMixer
from ..modules.common.masked_reductions import read_bootstrap_mask
from ..modules.memory.recurrent import AGENT_STATE
from ..objectives import TransMixLoss
from .defaults import YamlDefaults, read_default_values
from .specs import count_features


class Transmix(Qmix):
    """The authors' mixer and loss, or with `monotonic` set, our mixer in BenchMARL's QMIX."""

    def __init__(
        self,
        n_blocks: int,
        n_heads: int,
        monotonic: bool | None,
        causal: bool,
        dropout: float,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.monotonic = monotonic
        self.sizes: dict[str, Any] = {"n_blocks": n_blocks, "n_heads": n_heads}
        self.sizes["embed_dim"] = self.mixing_embed_dim
        self.temporal_options: dict[str, Any] = {"causal": causal, "dropout": dropout}
        if monotonic is None:
            self.has_rnn = True  # the replay buffer then holds chunks, whatever the model
            return
        for name, value in self.temporal_options.items():
            if value != read_default_values(TransmixConfig)[name]:
                raise SettingError(
                    f"algorithm.{name} has no effect with algorithm.monotonic={monotonic}: it "
                    "applies to the authors' mixer, algorithm.monotonic=null."
                )

    def _get_loss(
        self, group: str, policy_for_loss: TensorDictModule, continuous: bool
    ) -> tuple[LossModule, bool]:
        if self.monotonic is not None:
            return super()._get_loss(group, policy_for_loss, continuous)
        observation_spec, state = self.observation_spec[group], self.state_spec
        history_keys = [(group, key) for key in observation_spec.keys(True, True)]
        history_size = count_features(observation_spec)
        for module in policy_for_loss.modules():
            if isinstance(module, Recurrent) and (size := module.n_state_outputs):
                history_keys, history_size = [(group, AGENT_STATE)], size
        mixer = TemporalMixer(
            len(self.group_map[group]),
            history_size,
            0 if state is None else count_features(state),
            **self.sizes,
            **self.temporal_options,
        )
        loss = TransMixLoss(
            policy_for_loss,
            mixer.to(self.device),
            history_keys=history_keys,
            state_keys=[] if state is None else list(state.keys(True, True)),
            group=group,
            gamma=self.experiment_config.gamma,
            loss_function=self.loss_function,
            delay_value=self.delay_value,
        )
        return loss, self.delay_value

    def get_mixer(self, group: str) -> TensorDictModule:
        observation_spec, state = self.observation_spec[group], self.state_spec
        observation_keys = [(group, key) for key in observation_spec.keys(True, True)]
        state_keys = [] if state is None else list(state.keys(True, True))
        if len(observation_keys) > 1 or len(state_keys) > 1:
            raise SettingError(
                f"transmix supports one observation entry for each group and one state entry, not "
                f"{observation_keys} and {state_keys}."
            )
        arguments = {(group, "chosen_action_value"): "q", observation_keys[0]: "observation"}
        arguments |= dict.fromkeys(state_keys, "state")
        if (group, "mask") in self.experiment.test_env.observation_spec.keys(True, True):
            arguments[group, "mask"] = "alive"
        sizes = count_features(observation_spec), 0 if state is None else count_features(state)
        mixer = TransformerMixer(*sizes, **self.sizes, monotonic=bool(self.monotonic)).to(
            self.device
        )
        return TensorDictModule(mixer, arguments, ["chosen_action_value"], out_to_in_map=False)

    def process_batch(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        keys = ((group, name) for name in ("mask", "done", "terminated"))
        if (valid := read_bootstrap_mask(batch, *keys)) is not None:
            key = "next", group, "mask"  # read by the target mixer
            batch = batch.copy().set(key, valid.view_as(batch[key]))
        return super().process_batch(group, batch)


@dataclass
class TransmixConfig(YamlDefaults, QmixConfig):
    """The options are explained in `conf/shared/transmix.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = ("shared/transmix",)

    n_blocks: int = MISSING
    n_heads: int = MISSING
    monotonic: bool | None = MISSING
    causal: bool = MISSING
    dropout: float = MISSING

    @staticmethod
    def associated_class() -> type[Transmix]:
        return Transmix
