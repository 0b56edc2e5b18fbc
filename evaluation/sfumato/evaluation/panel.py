"""Every judge that the settings ask for, opened before any photo is protected."""

from dataclasses import replace

from sfumato.evaluation import expression, judges
from sfumato.evaluation.attacks import PICTURE_FEATURES
from sfumato.evaluation.lineup import open_observer
from sfumato.evaluation.onnx_models import YuNet
from sfumato.evaluation.settings import Settings
from sfumato.evaluation.similarity import open_lpips
from sfumato.evaluation.skin_tone import LIGHTNESS
from sfumato.pipeline.errors import InputError


class Panel:
    def __init__(self, settings: Settings, members: int) -> None:
        threads = settings.threads
        self.detector = YuNet(settings.detector, threads) if settings.detector else None

        shown = (
            "unprotected",
            "protected",
            "jpeg",
            "virtual",
            "single_frame",
            "visit",
            "other_key",
            "rekeyed",
            "enrolled",
            *(f"member {n}" for n in range(members)),
        )
        matchers = [judges.open_matcher(spec, threads) for spec in settings.matchers]
        classifiers = [judges.open_classifier(spec, threads) for spec in settings.classifiers]
        if settings.augment:
            classifiers += [judges.augmented(classifier) for classifier in classifiers]
        self.matchers = judges.named_apart([replace(j, variants=shown) for j in matchers])
        self.classifiers = judges.named_apart([replace(j, variants=shown) for j in classifiers])

        age = settings.age_estimator or (
            judges.DLIB if judges.DLIB in settings.classifiers else None
        )
        self.age = judges.open_age_estimator(age, threads) if age else None
        self.observer = (
            open_observer(settings.lineup_model, threads) if settings.lineup_model else None
        )
        self.expression = expression.open_judge() if settings.expression else None
        self.attack_features = [PICTURE_FEATURES, *self.matchers] if settings.attack_data else []
        try:
            self.lpips = open_lpips() if settings.lpips else None
        except (ImportError, RuntimeError) as error:
            raise InputError(
                f"LPIPS needs the lpips package and a working torchvision: {error}"
            ) from None

    @property
    def judges(self) -> list[judges.Judge]:
        everyone = [
            *self.matchers,
            *self.classifiers,
            self.age,
            self.observer,
            LIGHTNESS,
            self.expression,
            *self.attack_features,
        ]
        return [judge for judge in dict.fromkeys(everyone) if judge]
