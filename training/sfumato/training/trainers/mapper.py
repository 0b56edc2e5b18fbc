"""Trains the latent mapper: regression on generated faces first, then the paper's losses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.mapper import Mapper, mix_styles
from sfumato.models.network import Network
from sfumato.models.parser import POSE_UNIT_DEGREES, Parser
from sfumato.training.generated import free_faces, load_generator, random_styles
from sfumato.training.loop import Trainer
from sfumato.training.losses import ohem_cross_entropy
from sfumato.training.photos import Photos
from sfumato.training.pictures import colour_classes, to_batch
from sfumato.training.ridge import Ridge
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap
from sfumato.training.virtual import aligned_crops, read_layouts

_REGRESSION_SHARE = 0.08
_FOLLOW = (0.88, 1.0)  # Of yaw and pitch. The linear fit overshoots on strongly turned heads.


class MapperTrainer(Trainer):
    network: Mapper

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        self.photos = Photos(settings)
        self.generator = load_generator(settings)
        self.parser = Parser.load(settings.trained("parser")).to(settings.device)
        self.styles, faces = free_faces(settings, self.generator)
        self.layouts, self.poses = read_layouts(self.parser, faces, settings.device)
        self.network = Mapper(self.parser.config["classes"], tempered=True)
        self.network.mean_style.copy_(self.generator.mean_style)
        self.optimisers = [Soap(self.network.parameters(), 1e-3)]

    def adopt(self, stored: Network) -> None:
        """An untempered checkpoint has no mean style, and keeps the generator's."""
        self.network.load_state_dict(self.network.state_dict() | stored.state_dict())

    def _regression(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Generated faces come with their styles, so this needs no pass through the generator."""
        chosen = rng.integers(len(self.styles), size=96)
        styles = self.styles[chosen]
        code = self.network.code(self.layouts[chosen].float(), self.poses[chosen])
        # Whitened codes stop the outline from repeating the pose or drifting in scale.
        spread = torch.cov(code.T)[2:] - torch.eye(code.shape[1]).to(code)[2:]
        return {
            "style": 10
            * F.mse_loss(self.network.directions(code), styles)
            / self.styles.var(0).mean(),
            "own code": F.mse_loss(self.network.own_code(styles), code),
            "whiten": spread.square().mean(),
        }

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Tensor, ...]:
        crops = aligned_crops(self.photos, rng.integers(len(self.photos), size=count))
        layouts, poses = read_layouts(self.parser, crops, self.settings.device)
        looks = random_styles(self.generator, count, int(rng.integers(2**62)))
        # Untempered, or the losses would learn to undo the tempering.
        coarse = self.network.swap(self.network.code(layouts.float(), poses), looks)
        virtual = self.generator(mix_styles(coarse, looks, self.generator.style_count))
        return to_batch(crops), layouts.byte().argmax(1), poses, coarse, virtual

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        losses = self._regression(rng)
        if progress < _REGRESSION_SHARE:
            return losses
        _, labels, poses, coarse, virtual = self._draw(rng, self.settings.batch or 4)
        logits, pose = self.parser(F.avg_pool2d(virtual, 2))
        return losses | {
            "parsing": 0.3 * ohem_cross_entropy(logits, labels),
            "pose": 2 * F.smooth_l1_loss(pose, poses) / POSE_UNIT_DEGREES,
            "mean latent": (coarse - self.generator.mean_style).square().mean(),
        }

    def finish(self) -> dict[str, float]:
        """Make the pose alone turn the head, by least squares on the generated faces.

        Trained on matching pairs, the mapper reads most of the pose from the layout. But a track
        keeps its first layout as the head turns, and the `both` mode never uses the real one.
        """
        poses = self.poses / POSE_UNIT_DEGREES
        x, y = self.styles - self.styles.mean(0), poses - poses.mean(0)
        read = Ridge(x, 0.03).fit(y).T
        turn = x.T @ y @ torch.linalg.pinv(read @ x.T @ y)
        follow = torch.tensor(_FOLLOW).to(x)
        directions, own = self.network.directions.weight, self.network.own_code
        directions -= turn @ (read @ directions)
        directions[:, :2] = turn * follow
        own.weight[:2] = read / follow[:, None]
        own.bias[:2] = (poses.mean(0) - read @ self.styles.mean(0)) / follow
        return {"pose fit, degrees": POSE_UNIT_DEGREES * (x @ read.T - y).abs().mean().item()}

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        crops, labels, _, _, virtual = self._draw(rng, 8)
        return [crops, colour_classes(labels), virtual]
