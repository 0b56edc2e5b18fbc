"""Model-labels face crops with MediaPipe's face mesh, person segmenter and hand tracker.

MediaPipe's pins clash with ours, so this file runs alone, in another environment:
`python mediapipe_labeller.py CROPS.npy LABELS.npz`. It imports nothing from Sfumato.
"""

import sys
from typing import Any

import cv2
import numpy as np

_NOSE = [
    168,
    193,
    122,
    196,
    236,
    198,
    209,
    129,
    98,
    97,
    2,
    326,
    327,
    358,
    429,
    420,
    456,
    419,
    351,
    417,
]


_PALM = [0, 1, 2, 5, 9, 13, 17]


def _hand(size: int, points_xy: np.ndarray) -> np.ndarray:
    """A little thinner than the hand, so that all of it is hand."""
    mask, joints = np.zeros((size, size), np.uint8), points_xy.round().astype(np.int32)
    knuckles, palm = (np.linalg.norm(points_xy[a] - points_xy[b]) for a, b in ((5, 17), (0, 9)))
    width = max(2, round(max(0.3 * knuckles, 0.2 * palm)))
    hull = cv2.convexHull(joints[_PALM])
    cv2.fillConvexPoly(mask, hull, (1,))
    cv2.polylines(mask, [hull], True, (1,), round(1.3 * width))
    cv2.polylines(mask, list(joints[1:].reshape(5, 4, 2)), False, (1,), width)
    return mask > 0


def _paint(labels: np.ndarray, points_xy: np.ndarray, label: int) -> None:
    hull = cv2.convexHull(np.round(points_xy * 16).astype(np.int32))
    cv2.fillConvexPoly(labels, hull, (label,), shift=4)


def _pose(points: np.ndarray) -> np.ndarray:
    """Yaw and pitch in degrees, from the normal of the plane through temples, brow and chin."""
    x, y, z = np.cross(points[454] - points[234], points[152] - points[10])
    return np.degrees([np.arctan2(-x, z), np.arctan2(-y, np.hypot(x, z))])


def _parts(mesh: Any) -> list[tuple[list[int], int]]:
    outlines = [
        (mesh.FACEMESH_FACE_OVAL, 1),
        (mesh.FACEMESH_LEFT_EYEBROW, 2),
        (mesh.FACEMESH_RIGHT_EYEBROW, 2),
        (mesh.FACEMESH_LEFT_EYE, 3),
        (mesh.FACEMESH_RIGHT_EYE, 3),
        (mesh.FACEMESH_LIPS, 5),
    ]
    return [(np.unique(list(edges)).tolist(), label) for edges, label in outlines] + [(_NOSE, 4)]


def main(crops_path: str, labels_path: str) -> None:
    from mediapipe import solutions

    crops = np.load(crops_path, "r")
    size = crops.shape[1]
    labels = np.zeros(crops.shape[:3], np.uint8)
    poses = np.full((len(crops), 2), np.nan, np.float32)
    hands = np.zeros(crops.shape[:3], bool)
    parts = _parts(solutions.face_mesh)
    with (
        solutions.face_mesh.FaceMesh(static_image_mode=True, refine_landmarks=True) as mesher,
        solutions.selfie_segmentation.SelfieSegmentation(model_selection=0) as segmenter,
        solutions.hands.Hands(static_image_mode=True, min_detection_confidence=0.6) as tracker,
    ):
        for index, crop in enumerate(crops):
            for hand in tracker.process(crop).multi_hand_landmarks or ():
                hands[index] |= _hand(size, np.array([(p.x, p.y) for p in hand.landmark]) * size)
            meshes = mesher.process(crop).multi_face_landmarks
            if not meshes:
                continue
            points = np.array([(p.x, p.y, p.z) for p in meshes[0].landmark]) * size
            if np.abs(points[168, :2] / size - 0.5).max() > 0.12:
                continue  # The mesh is on a bystander.
            labels[index][segmenter.process(crop).segmentation_mask > 0.5] = 6
            for indices, label in parts:
                _paint(labels[index], points[indices, :2] - 0.5, label)
            poses[index] = _pose(points)
    np.savez_compressed(labels_path, labels=labels, poses=poses, hands=hands)


if __name__ == "__main__":
    main(*sys.argv[1:])
