"""The graphs that put a new head in the place of a real one.

Places are in shares of an aligned crop's side, from its middle, with y downwards. The eyes are at
a height of -0.03, the mouth at 0.23 and the chin at about 0.42. Colours are from 0 to 1 inside a
graph, and from -1 to 1 in the pictures that it takes and gives.
"""

from sfumato.models.composing.compose import Compose
from sfumato.models.composing.erase import Erase
from sfumato.models.composing.parsing import Matte, Outline
from sfumato.models.composing.reading import ReadFace
from sfumato.models.graph import Graph
from sfumato.models.mesh import FaceMesh
from sfumato.models.parser import Parser


def composing_graphs(mesh: FaceMesh, parser: Parser) -> dict[str, Graph]:
    """On a CPU a graph's cost follows its pixels, so a small head has smaller ones."""
    return {
        "mesh": ReadFace(mesh),
        "matte": Matte(parser),
        "outline": Outline(parser),
        "erase": Erase(128),
        "erase_small": Erase(64),
        "compose": Compose(256, 208),
        "compose_small": Compose(160, 128),
    }
