"""How the pictures that a bundle's graphs take are framed."""

import numpy as np

CROP_SIZE = 256
MATCHER_SIZE = 112
PARSER_SIZE = 128
MASK_SIZE = 64
MESH_SIZE = 192
TOP, LEFT, WINDOW = 72, 48, 160  # The part of a crop that the compact DisenNet can change.
FIELD_CELLS = 40  # Refinement adds to its flow's x and y, its gain and its contrast on this grid.
HEAD_VIEW = 1.6  # A crop this much wider than the aligned one holds the hair too.
PATCH_VIEW, PATCH_MIDDLE = 1.3, -0.09  # A fitted head's picture, and its height in the crop.
FRONT_CELLS = 128  # Of the map of what is in front of a face.
ARCFACE_XY = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)
