"""`algorithm=mat` and `algorithm=mat_dec`."""

from dataclasses import dataclass
from typing import ClassVar

from omegaconf import MISSING

from ..errors import SettingError, check_choice, check_range
from ..modules import MATPolicy, MultiAgentTransformer, NeighbourEncoder
from ..modules.common.actor_critic import read_action_space
from ..modules.common.padding import IS_PADDING
from ..objectives import MATLoss
from .defaults import NO_CRITIC, OWN_NETWORK
from .encoder_prediction import EncoderPredictionPPO
from .image_inputs import count_encoded_features, create_image_encoder
from .ppo import TeamPPOConfig
from .specs import count_features


class Mat(EncoderPredictionPPO):
    """The Multi-Agent Transformer. It is its own model, and takes no `model` or `critic_model`."""

    loss_class = MATLoss
    decentralised = False

    def create_neighbour_encoder(self, group: str) -> NeighbourEncoder | None:
        if (indices := self.config.position_features) is None:
            return None
        if self.decentralised:
            raise SettingError("mat_dec is decentralised: set algorithm.position_features=null.")
        last_index = count_features(self.observation_spec[group]) - 1
        for index in indices:
            check_range("Each of algorithm.position_features", index, 0, last_index)
        return NeighbourEncoder(indices)

    def create_network(self, group: str) -> MultiAgentTransformer:
        config, neighbours = self.config, self.create_neighbour_encoder(group)
        n_actions, continuous = read_action_space(self.action_spec[group, "action"])
        return MultiAgentTransformer(
            count_encoded_features(self, group) + (neighbours.output_size if neighbours else 0),
            n_actions,
            continuous=continuous,
            embed_dim=config.embed_dim,
            n_blocks=config.n_blocks,
            n_heads=config.n_heads,
            n_agent_ids=len(self.group_map[group]) if config.agent_ids else 0,
            decentralised=self.decentralised,
        )

    def create_policy(self, group: str) -> MATPolicy:
        check_choice("algorithm.agent_order", self.config.agent_order, ("fixed", "shuffled"))
        if self.has_rnn:
            raise SettingError("MAT does not support a recurrent model. Leave `model` unset.")
        if not self.experiment_config.share_policy_params:
            raise SettingError(
                "MAT's agents share their weights: set experiment.share_policy_params=true. For "
                "agent-specific behaviour, set algorithm.agent_ids=true."
            )
        if self.config.agent_ids and IS_PADDING in self.experiment.test_env.observation_spec[group]:
            raise SettingError(
                "algorithm.agent_ids=true fits one team size, but the listed tasks have several."
            )
        network, shuffle = self.create_network(group), self.config.agent_order == "shuffled"
        options = self.get_policy_options(group)
        options["neighbour_encoder"] = self.create_neighbour_encoder(group)
        encoder = create_image_encoder(self, group)
        return MATPolicy(network, shuffle_agents=shuffle, image_encoder=encoder, **options)


class MatDec(Mat):
    """MAT's encoder as the critic, and an MLP that acts on each agent's own observation."""

    decentralised = True


@dataclass
class MatConfig(TeamPPOConfig):
    """The options are explained in `conf/shared/transformer.yaml`."""

    yaml_files: ClassVar[tuple[str, ...]] = ("shared/ppo", "shared/transformer")
    unused_models: ClassVar[dict[str, str]] = {"model": OWN_NETWORK, "critic_model": NO_CRITIC}

    embed_dim: int = MISSING
    n_blocks: int = MISSING
    n_heads: int = MISSING
    agent_ids: bool = MISSING
    agent_order: str = MISSING
    position_features: list[int] | None = None
    # The weights of the auxiliary losses of `EncoderPredictionLoss`.
    teammate_coef: float | None = None
    next_encoding_coef: float | None = None

    @staticmethod
    def associated_class() -> type[Mat]:
        return Mat


@dataclass
class MatDecConfig(MatConfig):
    @staticmethod
    def associated_class() -> type[Mat]:
        return MatDec
