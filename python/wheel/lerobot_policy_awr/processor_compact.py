"""LeRobot's pipelines only rename and batch here. The policy has its own statistics."""

from typing import Any

from lerobot.processor import AddBatchDimensionProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines

from lerobot_policy_awr.configuration_compact import CompactConfig


def make_compact_pre_post_processors(
    config: CompactConfig, preprocessor_overrides: dict[str, Any] | None = None, **_: Any
) -> tuple[Any, Any]:
    rename = RenameObservationsProcessorStep(
        **(preprocessor_overrides or {}).get("rename_observations_processor", {})
    )
    return make_policy_processor_pipelines([rename, AddBatchDimensionProcessorStep()], [])


make_compact_pre_post_processors_from_pretrained = make_compact_pre_post_processors
