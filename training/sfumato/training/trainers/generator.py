"""Prunes MobileStyleGAN at 64 x 64 and distils the head that replaces its last three blocks."""

import zlib

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from sfumato.models.discriminator import MultiScaleDiscriminator
from sfumato.models.generator import LATENT_SIZE, Generator
from sfumato.training import losses
from sfumato.training.importers.mobile_stylegan import MobileStyleGan, read_mobile_stylegan
from sfumato.training.loop import Trainer
from sfumato.training.pictures import to_batch, to_pictures
from sfumato.training.settings import TrainSettings
from sfumato.training.soap import Soap

_PATCH = 20  # In feature positions, of four pixels each.
_RIM = 2  # Positions at a patch's edge see padding where the whole picture has neighbours.
_ADVERSARIAL = 0.004
_PRUNED = "blocks.3.second.mix"


def _styles(generator: Generator, count: int, noise: torch.Generator) -> Tensor:
    """Mixed styles like those in service: one face's layout with another's look."""
    z = torch.randn(2 * count, LATENT_SIZE, generator=noise).to(generator.mean_style)
    coarse, fine = generator.style(z, 0.75).chunk(2)
    return torch.stack([coarse] * 2 + [fine] * (generator.style_count - 2), 1)


def prune(teacher: MobileStyleGan) -> tuple[Generator, Tensor]:
    """A generator with the teacher's trunk, and which of its last channels were kept."""
    noise = torch.Generator().manual_seed(0)
    generator = Generator().requires_grad_(False)
    generator.mapping.load_state_dict(teacher.mapping.state_dict())
    generator.measure_mean_style()
    styles = _styles(generator, 24, noise)
    following = teacher.trunk.block(4)
    carried = following.up.scale(teacher.trunk(styles[:, :-1]), styles[:, -1]).std((2, 3)).mean(0)
    gain = following.first.modulate(styles[:, -1]).abs().mean(0)
    gain = gain * following.first.spatial.state_dict()["weight"].flatten(1).norm(dim=1)
    gain = gain * following.first.mix.weight.flatten(1).norm(dim=0)
    kept = (carried * gain.repeat(4)).topk(generator.config["kept"]).indices.sort().values

    wanted = generator.trunk.state_dict()
    state = {name: value for name, value in teacher.trunk.state_dict().items() if name in wanted}
    for name in (f"{_PRUNED}.weight", f"{_PRUNED}.bias"):
        state[name] = state[name][kept]
    generator.trunk.load_state_dict(state)
    generator.head.entry.load_state_dict({k: v[kept] for k, v in following.up.state_dict().items()})
    return generator, kept


def kept_channels(generator: Generator, teacher: MobileStyleGan) -> Tensor:
    """The teacher's last channels that a stored generator has. Pruning again may pick others."""
    ours, theirs = (
        network.trunk.state_dict()[f"{_PRUNED}.weight"].flatten(1)
        for network in (generator, teacher)
    )
    return torch.cdist(ours, theirs).argmin(1)


class GeneratorTrainer(Trainer):
    network: Generator

    def __init__(self, settings: TrainSettings) -> None:
        self.settings = settings
        teacher = read_mobile_stylegan(settings.wheel("random-face"))
        if settings.checkpoint("generator").exists():
            self.network = Generator.load(settings.checkpoint("generator")).requires_grad_(False)
            kept = kept_channels(self.network, teacher)
        else:
            self.network, kept = prune(teacher)
        self._render(teacher, kept, settings.samples or 1000)
        head = self.network.head.requires_grad_(True)
        head.entry.requires_grad_(False)
        self.companions = MultiScaleDiscriminator((24, 48, 64), scales=1)
        self.optimisers = [
            Soap([p for p in head.parameters() if p.requires_grad], 2e-3),
            Soap(self.companions.parameters(), 1e-3, betas=(0.5, 0.99)),
        ]

    def _render(self, teacher: MobileStyleGan, kept: Tensor, count: int) -> None:
        """The teacher takes half a second for a face, so each is drawn once and cached."""
        self.styles = _styles(
            self.network, count, torch.Generator().manual_seed(self.settings.seed)
        )
        name = f"{zlib.crc32(kept.numpy().tobytes()):x}-{self.settings.seed}-{count}.npy"
        features_path = self.settings.cache(f"features-{name}")
        pictures_path = self.settings.cache(f"renders-{name}")
        if not pictures_path.exists():
            teacher.to(self.settings.device)
            features = np.lib.format.open_memmap(
                features_path, "w+", np.float16, (count, 64, 64, len(kept))
            )
            pictures = []
            for index in track(range(count), "rendering"):
                styles = self.styles[index : index + 1].to(self.settings.device)
                maps = teacher.trunk(styles[:, :-1])
                features[index] = maps[0, kept].permute(1, 2, 0).half().cpu().numpy()
                pictures.append(
                    to_pictures(F.avg_pool2d(teacher.finish(maps, styles[:, -1], 4), 4))[0]
                )
            features.flush()
            np.save(pictures_path, pictures)
        self.features, self.pictures = np.load(features_path, "r"), np.load(pictures_path, "r")

    def losses(self, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        count, device = self.settings.batch or 16, self.settings.device
        chosen = rng.integers(len(self.styles), size=count)
        # Most patches fall on the face, where people look.
        corners = np.clip(rng.normal((26, 22), 13, (count, 2)), 0, 64 - _PATCH).astype(int)
        spots = list(zip(chosen, *corners.T, strict=True))
        patches = np.stack([self.features[i, y : y + _PATCH, x : x + _PATCH] for i, y, x in spots])
        side = 4 * _PATCH
        wanted = to_batch(
            [self.pictures[i, 4 * y : 4 * y + side, 4 * x : 4 * x + side] for i, y, x in spots],
            device,
        )
        features = torch.from_numpy(patches).to(device).float().permute(0, 3, 1, 2)
        drawn = self.network.head(features, self.styles[chosen, -1].to(device))

        counted = torch.zeros_like(wanted[:, :1])
        for mask, corner in zip(counted, corners, strict=True):
            top, left = 4 * _RIM * (corner > 0)
            bottom, right = side - 4 * _RIM * (corner < 64 - _PATCH)
            mask[:, top:bottom, left:right] = 1
        error = drawn - wanted
        edges = (error.diff(dim=2) * counted[:, :, 1:]).abs().mean() + (
            error.diff(dim=3) * counted[..., 1:]
        ).abs().mean()
        # Matching the strength of local detail keeps texture where its exact phase is unknown.
        texture = (_detail(drawn) - _detail(wanted)) * F.avg_pool2d(counted, 4)
        # Pruning loses some broad colour for good, so the discriminator is shown only detail.
        rim = 4 * _RIM
        fake, real = (4 * _fine(batch)[..., rim:-rim, rim:-rim] for batch in (drawn, wanted))
        contest = losses.adversarial(self.companions, fake, real[: count // 2])
        return contest | {
            "adversarial": _ADVERSARIAL * contest["adversarial"],
            "pixels": 0.5 * (error * counted).abs().mean(),
            "edges": edges,
            "texture": texture.abs().mean(),
        }

    def sheet(self, rng: np.random.Generator) -> list[Tensor]:
        """The teacher, the student on the same styles, and the student on new ones."""
        count, device = min(6, len(self.styles)), self.settings.device
        fresh = _styles(self.network, count, torch.Generator().manual_seed(2**31))
        seen = self.network(self.styles[:count].to(device))
        return [to_batch(self.pictures[:count]), seen, self.network(fresh)]


def _fine(batch: Tensor) -> Tensor:
    return batch - F.interpolate(F.avg_pool2d(batch, 8), scale_factor=8, mode="bilinear")


def _detail(batch: Tensor) -> Tensor:
    grey = batch.mean(1, keepdim=True)
    fine = grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)
    return (F.avg_pool2d(fine.square(), 4) + 1e-5).sqrt()
