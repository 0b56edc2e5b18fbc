"""The identity hider paper's measures of how alike two pictures, or two parsing maps, are."""

from collections.abc import Callable

import cv2
import numpy as np

PictureDistance = Callable[[np.ndarray, np.ndarray], float]


def ssim(first_rgb: np.ndarray, second_rgb: np.ndarray) -> float:
    """Wang et al.'s index of two uint8 pictures: an 11 px Gaussian window, channels averaged."""

    def local_mean(values: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(values, (11, 11), 1.5)[5:-5, 5:-5]

    x, y = first_rgb.astype(np.float32) / 255, second_rgb.astype(np.float32) / 255
    mean_x, mean_y = local_mean(x), local_mean(y)
    cross, power = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = local_mean(x * y) - cross, local_mean(x * x + y * y) - power
    luminance = (2 * cross + 0.01**2) / (power + 0.01**2)
    return float(np.mean(luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)))


def pixel_errors(first_rgb: np.ndarray, second_rgb: np.ndarray) -> dict[str, float]:
    """MAE and RMSE of two uint8 pictures, on a scale from 0 to 1."""
    error = cv2.absdiff(first_rgb, second_rgb).astype(np.float32) / 255
    return {"mae": float(error.mean()), "rmse": float(np.sqrt(np.mean(error**2)))}


def parsing_agreement(original: np.ndarray, protected: np.ndarray) -> dict[str, float]:
    """PA, MPA, MIoU and FWIoU of two label maps, with the original as the truth."""
    classes = int(max(original.max(), protected.max())) + 1
    cells = original.ravel().astype(np.intp) * classes + protected.ravel()
    confusion = np.bincount(cells, minlength=classes**2).reshape(classes, classes)
    agreed, true = confusion.diagonal(), confusion.sum(1)
    union = true + confusion.sum(0) - agreed
    iou = agreed / np.maximum(union, 1)
    return {
        "pa": float(agreed.sum() / true.sum()),
        "mpa": float(np.mean(agreed[true > 0] / true[true > 0])),
        "miou": float(iou[union > 0].mean()),
        "fwiou": float(iou @ true / true.sum()),
    }


def open_lpips() -> PictureDistance:
    """AlexNet LPIPS of two uint8 pictures. Raises ImportError without the `lpips` package."""
    import lpips
    import torch

    network = lpips.LPIPS(net="alex", verbose=False)

    @torch.inference_mode()
    def distance(first_rgb: np.ndarray, second_rgb: np.ndarray) -> float:
        both = torch.from_numpy(np.stack([first_rgb, second_rgb])).permute(0, 3, 1, 2) / 127.5 - 1
        return float(network(both[:1], both[1:]))

    return distance
