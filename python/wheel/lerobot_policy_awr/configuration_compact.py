"""What LeRobot reads from a `compact` policy's config.json and from `--policy.*` options."""

import json
from dataclasses import dataclass, field, make_dataclass
from typing import Any, NoReturn

from lerobot.configs import PreTrainedConfig

from awr_native import rust

TRAINING = "LeRobot can run a compact policy, but not train one; use `awr train`"


def stored_field(name: str, default: Any) -> tuple[str, Any, Any]:
    kind = Any if default is None or isinstance(default, list) else type(default)
    return name, kind, field(default_factory=lambda: default)


# LeRobot refuses a key that it has no field for, and the Rust code knows which there are.
Stored: Any = make_dataclass(
    "Stored",
    [stored_field(*it) for keys in json.loads(rust.stored_keys()) for it in keys.items() if it[0] != "type"],
    bases=(PreTrainedConfig,),
)


@PreTrainedConfig.register_subclass("compact")
@dataclass
class CompactConfig(Stored):
    format_version: int = 1
    # Frames would only have to come back from a GPU.
    device: str | None = "cpu"
    # The furthest that a joint's target moves in a second, in the robot's units.
    max_speed: float = 120.0
    seed: int = 0

    observation_delta_indices = None
    reward_delta_indices = None

    @property
    def action_delta_indices(self) -> list[int]:
        return list(range(self.chunk_size))

    def validate_features(self) -> None:
        """The Rust code checks them as it loads the policy."""

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(TRAINING)

    def get_scheduler_preset(self) -> None:
        return None
