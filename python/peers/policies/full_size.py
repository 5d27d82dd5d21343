"""The default SmolVLA on two 640x480 cameras, at LeRobot's fastest, and the work that it does."""

from peers.compiled import compile_tower
from peers.peak import has_bf16, weights
from peers.policies.robot import Robot
from peers.policies.smolvla import SmolVla

CAMERAS = {"observation.images.wrist": (3, 480, 640), "observation.images.front": (3, 480, 640)}


def full_size(episodes: list[int]) -> SmolVla:
    # PyTorch emulates bf16 on other CPUs, more slowly than it runs f32.
    peer = SmolVla(Robot.make(episodes, images=1, cameras=CAMERAS), {}, f32=not has_bf16())
    compile_tower(peer.policy.model.vlm_with_expert.vlm.model.vision_model)
    return peer


def work(peer: SmolVla) -> tuple[int, int, int]:
    """One sample's multiply-adds in the tower, in the language model, and in one pass of the expert."""
    both, task = peer.policy.model.vlm_with_expert, len(peer.task_tokens()[0])
    return (
        len(CAMERAS) * 1024 * weights(both.vlm.model.vision_model.encoder),
        (len(CAMERAS) * 64 + task) * weights(both.vlm.model.text_model.layers[:-1]),
        peer.policy.config.chunk_size * weights(both.lm_expert.layers),
    )
