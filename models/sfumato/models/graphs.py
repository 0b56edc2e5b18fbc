"""The graphs of a bundle: the steps that the pipeline runs, built from the trained networks.

Export turns each into ONNX, and the torch back end runs them as they are.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sfumato.models import refinement
from sfumato.models.composing import composing_graphs
from sfumato.models.detector import STRIDES, Detector
from sfumato.models.disennet import DisenNet, Disentangler, matcher_view
from sfumato.models.encoder import Encoder
from sfumato.models.generator import LATENT_SIZE, StyleGenerator
from sfumato.models.graph import Graph, Shapes
from sfumato.models.mapper import TRUNCATION, LatentMapper, mix_styles
from sfumato.models.parser import MASK_SIZE, PARSER_SIZE, Parser, layout_of
from sfumato.models.san import Ensemble
from sfumato.models.shaper import SERVED_SHARE
from sfumato.models.space import BAND, IdentitySpace
from sfumato.models.traits import LOOKS, OFFERED_TRUNCATION, SPANS, Traits
from sfumato.models.verifier import VIEW_SIZE, Verifier
from sfumato.models.youth import Youth, understudies

_CROP = (3, 256, 256)
_WIDE = (3, PARSER_SIZE, PARSER_SIZE)


class Detect(Graph):
    def __init__(self, detector: Detector) -> None:
        outputs = tuple(f"map{stride}" for stride in STRIDES)
        super().__init__({"image": (3, "height", "width")}, outputs, detector=detector)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.detector.search(image))


class Verify(Graph):
    def __init__(self, verifier: Verifier, judged: bool) -> None:
        super().__init__({"view": (3, VIEW_SIZE, VIEW_SIZE)}, ("reading",), verifier=verifier)
        self.judged = judged

    def forward(self, view: Tensor) -> tuple[Tensor, ...]:
        return (self.verifier(view, self.judged),)


class Encode(Graph):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__({"face": (3, 112, 112)}, ("embedding",), encoder=encoder)

    def forward(self, face: Tensor) -> tuple[Tensor, ...]:
        return (self.encoder(face),)


class EncodeSecond(Graph):
    def __init__(self, encoder2: Encoder) -> None:
        super().__init__({"face": (3, 112, 112)}, ("second",), encoder2=encoder2)

    def forward(self, face: Tensor) -> tuple[Tensor, ...]:
        second = self.encoder2(face)
        return (second / second.norm(dim=1, keepdim=True),)


class Parse(Graph):
    def __init__(self, parser: Parser) -> None:
        gestures = ("front",) if parser.config["gestures"] else ()
        super().__init__({"crop": _WIDE}, ("layout", "pose", *gestures), parser=parser)

    def forward(self, crop: Tensor) -> tuple[Tensor, ...]:
        if "front" in self.outputs:
            logits, pose, front = self.parser.watch(crop)
            return layout_of(logits), pose, front.sigmoid()
        logits, pose = self.parser(crop)
        return layout_of(logits), pose


class Map(Graph):
    def __init__(self, mapper: LatentMapper, generator: StyleGenerator) -> None:
        layout = (mapper.config["classes"], MASK_SIZE, MASK_SIZE)
        styles = (generator.style_count, LATENT_SIZE)
        inputs: Shapes = {"layout": layout, "pose": (2,), "styles": styles}
        super().__init__(inputs, ("mixed",), mapper=mapper, generator=generator)

    def forward(self, layout: Tensor, pose: Tensor, styles: Tensor) -> tuple[Tensor, ...]:
        return (self.mapper.steer(layout, pose, styles, self.generator),)


class Style(Graph):
    """A look in its own layout."""

    def __init__(self, generator: StyleGenerator) -> None:
        super().__init__({"look": (LATENT_SIZE,)}, ("styles",), generator=generator)

    def forward(self, look: Tensor) -> tuple[Tensor, ...]:
        style = self.generator.style(look, TRUNCATION)
        return (mix_styles(style, style, self.generator.style_count),)


class StyleAdult(Graph):
    """As `Style`, with another look in the place of a child."""

    def __init__(self, generator: StyleGenerator, youth: Youth) -> None:
        super().__init__({"look": (LATENT_SIZE,)}, ("styles",), generator=generator, youth=youth)

    def forward(self, look: Tensor) -> tuple[Tensor, ...]:
        looks = understudies(look)
        styles = self.generator.style(looks.flatten(0, 1), TRUNCATION)
        style = self.youth(styles.reshape(-1, *looks.shape[1:]))
        return (mix_styles(style, style, self.generator.style_count),)


class Offer(Graph):
    """Looks to choose from: one style for each, with its traits and flaws."""

    def __init__(self, generator: StyleGenerator, traits: Traits) -> None:
        inputs: Shapes = {"look": (LOOKS, LATENT_SIZE), "shares": (LOOKS, SPANS)}
        super().__init__(inputs, ("shifted", "traits", "flaws"), generator=generator, traits=traits)

    def forward(self, look: Tensor, shares: Tensor) -> tuple[Tensor, ...]:
        styles = self.generator.style(look.flatten(0, 1), OFFERED_TRUNCATION)
        return self.traits(styles.reshape(-1, LOOKS, LATENT_SIZE), shares)


class ReadTraits(Graph):
    def __init__(self, traits: Traits, encoder: Encoder, parser: Parser) -> None:
        inputs: Shapes = {"face": (3, 112, 112), "crop": _WIDE}
        super().__init__(inputs, ("traits",), traits=traits, encoder=encoder, parser=parser)

    def forward(self, face: Tensor, crop: Tensor) -> tuple[Tensor, ...]:
        return (self.traits.of_face(self.encoder.middle(face), crop, self.parser(crop)[0]),)


class Shape(Graph):
    def __init__(self, disennet: DisenNet, generator: StyleGenerator) -> None:
        inputs: Shapes = {
            "embedding": (disennet.config["embedding_size"],),
            "styles": (generator.style_count, LATENT_SIZE),
        }
        super().__init__(inputs, ("shaped",), disennet=disennet)

    def forward(self, embedding: Tensor, styles: Tensor) -> tuple[Tensor, ...]:
        shaper = self.disennet.shaper
        steps = shaper.steps(self.disennet.centre(embedding), styles)
        return (shaper.moved(styles, SERVED_SHARE * steps),)


class Generate(Graph):
    def __init__(self, generator: StyleGenerator) -> None:
        super().__init__(
            {"styles": (generator.style_count, LATENT_SIZE)}, ("virtual",), generator=generator
        )

    def forward(self, styles: Tensor) -> tuple[Tensor, ...]:
        return (self.generator(styles).clamp(-1, 1),)


def _attribute_shapes(disennet: Disentangler) -> Shapes:
    levels = disennet.attributes(torch.zeros(1, *_CROP).to(next(disennet.parameters())))
    shapes: Shapes = {"own_embedding": (disennet.config["embedding_size"] + disennet.second_size,)}
    return shapes | {f"level{index}": tuple(level.shape[1:]) for index, level in enumerate(levels)}


def _own_embedding(graph: Graph, crop: Tensor) -> Tensor:
    view = matcher_view(crop)
    if not graph.disennet.second_size:
        return graph.encoder(view)
    return torch.cat([graph.encoder(view), F.normalize(graph.encoder2(view))], 1)


class Describe(Graph):
    """All that DisenNet needs of a face apart from its pixels. A track keeps this."""

    def __init__(self, disennet: Disentangler, **encoders: Encoder) -> None:
        super().__init__(
            {"crop": _CROP}, tuple(_attribute_shapes(disennet)), disennet=disennet, **encoders
        )

    def forward(self, crop: Tensor) -> tuple[Tensor, ...]:
        return _own_embedding(self, crop), *self.disennet.attributes(crop)


class Blend(Graph):
    """The paper's privacy-utility trade: attributes part way from real to virtual."""

    def __init__(self, disennet: Disentangler, **encoders: Encoder) -> None:
        inputs: Shapes = {"real": _CROP, "virtual": _CROP, "strength": (1, 1, 1)}
        super().__init__(
            inputs, ("crop", *_attribute_shapes(disennet)), disennet=disennet, **encoders
        )

    def forward(self, real: Tensor, virtual: Tensor, strength: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(
            [real, *self.disennet.attributes(real)],
            [virtual, *self.disennet.attributes(virtual)],
            strict=True,
        )
        crop, *levels = (start + strength * (end - start) for start, end in pairs)
        return crop, _own_embedding(self, crop), *levels


def _force(disennet: Disentangler) -> Shapes:
    """Scales its fields. Stored bundles without a shaper have no such input."""
    return {"force": (1, 1, 1)} if disennet.config.get("style_axes") else {}


class Hide(Graph):
    """`change` is the mean difference from `crop`, or NaN if anything on the way was not finite."""

    def __init__(self, disennet: Disentangler) -> None:
        inputs: Shapes = {"embedding": (disennet.config["embedding_size"],)}
        if disennet.second_size:
            inputs["second"] = (disennet.second_size,)
        inputs |= {"crop": _CROP} | _attribute_shapes(disennet) | _force(disennet)
        super().__init__(inputs, ("protected", "change"), disennet=disennet)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        count = list(self.inputs).index("crop")
        embedding, (crop, own_embedding, *levels) = torch.cat(inputs[:count], 1), inputs[count:]
        force = [levels.pop()] if "force" in self.inputs else []
        protected = self.disennet(embedding, crop, own_embedding, levels, *force)
        return protected, _change(protected, crop, embedding, *inputs[count + 1 :])


def _change(protected: Tensor, crop: Tensor, *inputs: Tensor) -> Tensor:
    change = (protected - crop).abs().mean((1, 2, 3))
    # A runtime's ReLU may turn NaN into 0, so the inputs are checked apart.
    for part in inputs:
        mean = part.flatten(1).mean(1)
        change = change + (mean - mean)
    return change


class Refine(Graph):
    """DisenNet with `more` added to its fields, and the `slope` along which that should grow.

    Each encoder judges the result through its own one of `views`.
    """

    def __init__(
        self, disennet: DisenNet, encoder: Encoder, encoder2: Encoder, space: IdentitySpace
    ) -> None:
        inputs: Shapes = {
            "embedding": (space.config["first"],),
            "second": (space.config["second"],),
            "more": (4, refinement.CELLS, refinement.CELLS),
            "views": (2, 2, 2, 3),
            "crop": _CROP,
        }
        parts = {"disennet": disennet, "encoder": encoder, "encoder2": encoder2, "space": space}
        outputs = "protected", "change", "slope"
        super().__init__(inputs | _attribute_shapes(disennet) | _force(disennet), outputs, **parts)

    def forward(
        self,
        embedding: Tensor,
        second: Tensor,
        more: Tensor,
        views: Tensor,
        crop: Tensor,
        own_embedding: Tensor,
        *rest: Tensor,
    ) -> tuple[Tensor, ...]:
        disennet, (mean, mean2) = self.disennet, self.space.apart(self.space.mean)
        levels, both = list(rest), torch.cat([embedding, second], 1)
        force = levels.pop() if "force" in self.inputs else 1
        flow, shade = disennet.fields(both, own_embedding, levels, force)
        protected = disennet.paint(crop, *refinement.added(disennet, flow, shade, more))
        slope = refinement.pixel_slope(self.encoder, mean, embedding, protected, views[:, 0])
        slope = slope + refinement.pixel_slope(self.encoder2, mean2, second, protected, views[:, 1])
        change = _change(protected, crop, embedding, second, more, own_embedding, *rest)
        return protected, change, refinement.field_slope(disennet, protected, slope)


class Turn(Graph):
    def __init__(self, space: IdentitySpace) -> None:
        inputs: Shapes = {
            "embedding": (space.config["first"],),
            "second": (space.config["second"],),
            "turn": (space.config["bands"], BAND, BAND),
        }
        super().__init__(inputs, ("turned", "turned_second"), space=space)

    def forward(self, embedding: Tensor, second: Tensor, turn: Tensor) -> tuple[Tensor, ...]:
        return self.space(embedding, second, turn)


class Estimate(Graph):
    def __init__(self, san: Ensemble, encoder: Encoder) -> None:
        super().__init__({"face": (3, 112, 112)}, ("labels",), san=san, encoder=encoder)

    def forward(self, face: Tensor) -> tuple[Tensor, ...]:
        return (torch.sigmoid(self.san.estimator(self.encoder.middle(face))),)


class Neutralise(Graph):
    """A unit embedding, moved so that women's and men's have the same mean."""

    def __init__(self, san: Ensemble) -> None:
        sizes = san.config["embedding_size"], san.config["attributes"]
        super().__init__({"embedding": sizes[:1], "labels": sizes[1:]}, ("neutral",), san=san)

    def forward(self, embedding: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        return (embedding - (labels[:, :1] - 0.5) * self.san.gender_gap,)


class Perturb(Graph):
    """One SAN member. `change` is its mean difference from `crop` at full strength, or NaN."""

    def __init__(self, san: Ensemble, member: int) -> None:
        inputs: Shapes = {
            "crop": _CROP,
            "labels": (san.config["attributes"],),
            "strength": (1, 1, 1),
        }
        super().__init__(inputs, ("protected", "change"), san=san)
        self.member = member

    def forward(self, crop: Tensor, labels: Tensor, strength: Tensor) -> tuple[Tensor, ...]:
        difference = self.san(crop, labels, self.member) - crop
        return crop + strength * difference, difference.abs().mean((1, 2, 3))


def build_graphs(networks: Mapping[str, Any]) -> dict[str, Graph]:
    """Every graph of a bundle, from its networks by name. Those that it asks for are optional.

    What cannot be built for finding or composing is lent by the default bundle as this one loads.
    """
    encoder, parser, disennet = networks["encoder"], networks["parser"], networks["disennet"]
    encoders = {"encoder": encoder}
    if disennet.second_size:
        encoders["encoder2"] = networks["encoder2"]
    graphs: dict[str, Graph] = {
        "encoder": Encode(encoder),
        "parser": Parse(parser),
        "styles": Style(networks["generator"]),
        "mapper": Map(networks["mapper"], networks["generator"]),
        "generator": Generate(networks["generator"]),
        "attributes": Describe(disennet, **encoders),
        "blend": Blend(disennet, **encoders),
        "disennet": Hide(disennet),
    }
    if "scene_parser" in networks:
        graphs["scene_parser"] = Parse(parser := networks["scene_parser"])
    if "mesh" in networks and parser.config["gestures"]:
        graphs |= composing_graphs(networks["mesh"], parser)
    if verifier := networks.get("verifier"):
        graphs["detector"] = Detect(networks["detector"])
        graphs |= {"locator": Verify(verifier, False), "verifier": Verify(verifier, True)}
    if youth := networks.get("youth"):
        graphs["adult"] = StyleAdult(networks["generator"], youth)
    if traits := networks.get("traits"):
        graphs["looks"] = Offer(networks["generator"], traits)
        graphs["traits"] = ReadTraits(traits, encoder, parser)
    if disennet.config.get("style_axes"):
        graphs["shaper"] = Shape(disennet, networks["generator"])
    if space := networks.get("space"):
        graphs["encoder2"] = EncodeSecond(networks["encoder2"])
        graphs["pseudonym"] = Turn(space)
        graphs["refine"] = Refine(disennet, encoder, networks["encoder2"], space)
    if san := networks.get("san"):
        graphs |= {"labels": Estimate(san, encoder), "neutral": Neutralise(san)}
        graphs |= {f"san{member}": Perturb(san, member) for member in range(san.members)}
    return {name: graph.eval() for name, graph in graphs.items()}
