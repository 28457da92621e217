"""Seeded synthetic video with its ground truth.

scene = Scene(seconds=12, objects=[make_walker(entry_time=6)])
scene.frames()  # or .images(), .render_samples(), .write("visit.mp4")
"""

from tests.synthetic_video.encoding import write_video
from tests.synthetic_video.objects import MovingObject, make_walker
from tests.synthetic_video.scene import Sample, Scene, to_frame

__all__ = ["Scene", "Sample", "MovingObject", "to_frame", "make_walker", "write_video"]
