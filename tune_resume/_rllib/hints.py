"""RLlib's types, for annotations only. At run time each is `object`, since importing RLlib takes seconds."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gymnasium import Env
    from ray.rllib import Policy, RolloutWorker
    from ray.rllib.algorithms import Algorithm, AlgorithmConfig
    from ray.rllib.connectors.connector_v2 import ConnectorV2
    from ray.rllib.core.learner import Learner
    from ray.rllib.core.rl_module import RLModule, RLModuleSpec
    from ray.rllib.env.env_runner import EnvRunner
    from ray.rllib.env.env_runner_group import EnvRunnerGroup
    from ray.rllib.evaluation.metrics import RolloutMetrics
    from ray.rllib.utils.metrics.learner_info import LearnerInfoBuilder
    from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
    from ray.rllib.utils.metrics.stats import ItemStats
    from ray.rllib.utils.replay_buffers import ReplayBuffer
    from ray.rllib.utils.typing import EpisodeType, ModelWeights, ResultDict, StateDict, TensorStructType
    from ray.tune import Trainable
    from torch import Tensor

__all__ = [
    "Algorithm", "AlgorithmConfig", "ConnectorV2", "Env", "EnvRunner", "EnvRunnerGroup", "EpisodeType",
    "ItemStats", "Learner", "LearnerInfoBuilder", "MetricsLogger", "ModelWeights", "Policy", "RLModule",
    "RLModuleSpec", "ReplayBuffer", "ResultDict", "RolloutMetrics", "RolloutWorker", "StateDict", "Tensor",
    "TensorStructType", "Trainable",
]  # fmt: skip

if not TYPE_CHECKING:
    globals().update(dict.fromkeys(__all__, object))
