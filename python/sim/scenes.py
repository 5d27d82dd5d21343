"""What the table looks like, and how it is filmed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scene:
    fps: int = 10
    width: int = 256
    height: int = 256
    # The front camera's distance from the table's middle in metres, and its azimuth and elevation in degrees.
    view: tuple[float, float, float] = (0.46, 180, -42)
    cube: str = "red"
    target: str = "blue"
    arm: tuple[float, float, float] = (1, 1, 0)
    # The table's darkest and lightest RGB. With these come clutter, changing light and sensor noise.
    wood: tuple[tuple[int, int, int], tuple[int, int, int]] | None = None
    # Vertices closer than this are merged. Rendering takes as long as there are vertices.
    mesh_cell: float = 0.005


SCENES = {
    "plain": Scene(mesh_cell=0.0015),
    "bare": Scene(),
    "oak": Scene(30, 320, 240, wood=((120, 85, 50), (215, 180, 130))),
    "slate": Scene(
        30,
        320,
        240,
        (0.5, 140, -50),
        "green",
        "purple",
        (0.85, 0.85, 0.85),
        wood=((45, 50, 60), (140, 145, 150)),
    ),
}
