import pytest
import shapely
from shapely import affinity

from hairpin.maps.scene import EdgeKind


@pytest.fixture(scope="session")
def shapes():
    return Shapes


class Shapes:
    """Cars and obstacles in Shapely, which is the independent answer to questions of geometry."""

    @staticmethod
    def box(x, y, heading, length, width):
        box = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
        return affinity.translate(affinity.rotate(box, heading, (0, 0), use_radians=True), x, y)

    @staticmethod
    def barriers(scene):
        lines = [edge.points for edge in scene.edges if edge.kind == EdgeKind.BARRIER]
        return shapely.MultiLineString(lines)

    @staticmethod
    def cones(scene):
        bases = [Shapes.box(c.x, c.y, 0, 2 * c.radius, 2 * c.radius) for c in scene.cones]
        return shapely.union_all(bases)
