import shutil

import numpy as np
import pytest
from PIL import Image

from sfumato.evaluation import panel
from sfumato.evaluation.evaluation import evaluate
from sfumato.evaluation.judges import Judge
from sfumato.evaluation.protection import protect_photo
from sfumato.evaluation.settings import Settings
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.options import Options
from tests.evaluation import toys
from tests.evaluation.toys import ToyEngine, flip_gender

GENDER = Options(mode="gender", all_members=True)


def figures(engine, data, options=None, **settings):
    settings = {"jpeg": False, "threads": 1, "options": options or Options()} | settings
    return evaluate(engine, Settings(data=data, **settings)).figures


def test_passing_faces_through_matches_perfectly_and_leaks_everything(people, matcher):
    report = figures(ToyEngine(), people, matchers=(matcher,), jpeg=True, controls=True)
    matching, hiding = report["matching"]["green"], report["hiding"]
    for scenario in ("unprotected", "xdr", "adr", "xdr_jpeg", "adr_jpeg"):
        assert matching[scenario]["tar"]["0.001"] == matching[scenario]["rank_1"] == 1
    assert matching["xdr"]["same_photo"]["passing"] == 1
    assert matching["xdr_virtual"]["tar"]["0.01"] < 0.2
    assert min(hiding[variant]["leak"]["mean"] for variant in ("protected", "mirrored")) > 0.9
    assert max(hiding[variant]["leak"]["mean"] for variant in ("virtual", "stranger")) < 0.4
    assert hiding["protected"]["mae"]["mean"] == 0
    assert hiding["protected"]["pa"]["mean"] == 1
    assert hiding["protected"]["yaw_error"]["mean"] == 0 < hiding["stranger"]["yaw_error"]["mean"]
    assert "gives strangers the same map" in report["warnings"][0]


def test_swapping_in_a_stranger_hides_and_does_not_match(people, matcher):
    report = figures(ToyEngine(toys.stranger), people, matchers=(matcher,))
    assert report["hiding"]["protected"]["leak"]["mean"] < 0.4
    for scenario in ("xdr", "adr"):
        assert report["matching"]["green"][scenario]["auc"] < 0.7
        assert report["matching"]["green"][scenario]["at_unprotected_threshold"]["tar"] < 0.2
    assert {"line-up proxy", "LPIPS"} <= report["not_run"].keys()


@pytest.mark.parametrize("kept", [True, False])
def test_a_gallery_of_another_bundle_is_matched_with_its_own_crops_and_ours(people, matcher, kept):
    enroller = ToyEngine(np.copy if kept else lambda c: toys.with_green(c, 255 - c[..., 1]))
    settings = Settings(data=people, options=Options(), matchers=(matcher,), jpeg=False, threads=1)
    found = evaluate(ToyEngine(), settings, enroller=enroller).figures["matching"]["green"]
    assert found["adr_enrolled"]["tar"]["0.001"] == 1
    assert found["across_bundles"]["tar"]["0.001"] == kept


def test_a_group_that_matches_worse_shows_without_any_identity_labels(people, matcher, tmp_path):
    rows = ["file,shade"]
    for number, path in enumerate(sorted(people.glob("*/*"))[:24]):
        shutil.copy(path, tmp_path / f"{number}{path.suffix}")
        red = protect_photo(
            path, ToyEngine(), None, Settings(data=people, options=Options())
        ).before
        rows.append(f"{number}{path.suffix},{'red' if red[128, 128, 0] > 130 else 'plain'}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    loses_red = ToyEngine(lambda crop: toys.stranger(crop) if crop[128, 128, 0] > 130 else crop)
    report = figures(loses_red, tmp_path, matchers=(matcher,))
    scores = report["own_photo"]["green"]
    assert scores["shade: plain"]["mean"] > 0.9 > 0.5 > scores["shade: red"]["mean"]
    assert scores["all"]["faces"] == 24 and "matching" in report["not_run"]


def test_a_crop_is_aligned_afresh_before_it_is_matched(people, matcher):
    report = figures(
        ToyEngine(lambda crop: np.roll(crop, 24, 1)), people, matchers=(matcher,), limit=8
    )
    assert report["matching"]["green"]["xdr"]["tar"]["0.001"] == 1
    assert report["hiding"]["protected"]["leak"]["mean"] > 0.9
    assert report["hiding"]["protected"]["pa"]["mean"] < 0.9


def test_masked_faces_are_misses_and_show_in_their_group(people, matcher):
    masks_men = ToyEngine(lambda crop: None if crop[128, 128, 0] > 130 else crop)
    report = figures(masks_men, people, matchers=(matcher,))
    assert report["coverage"]["outcomes"] == {"protected": 12, "too_turned": 12}
    xdr = report["matching"]["green"]["xdr"]
    assert xdr["tar"]["0.01"] == xdr["auc"] == 0.5
    assert [xdr["groups"][f"gender: {name}"]["tar"] for name in ("female", "male")] == [1, 0]


def test_bad_photos_are_named_and_the_rest_are_scored(people, matcher, tmp_path):
    data = shutil.copytree(people, tmp_path / "data")
    (data / "p00/p00_0001.png").write_text("not a picture")
    Image.new("RGB", (64, 64)).save(data / "p01/p01_0001.png")
    report = figures(ToyEngine(), data, matchers=(matcher,))
    expected = {"p00/p00_0001.png": "unreadable", "p01/p01_0001.png": "not_detected"}
    assert report["coverage"]["failures"] == expected
    assert report["matching"]["green"]["xdr"]["tar"]["0.01"] == pytest.approx(10 / 12)


def test_the_subject_is_the_central_face_and_no_bystander_stands_in(tmp_path):
    Image.fromarray(np.hstack([toys.portrait(n) for n in (0, 1, 2)])).save(tmp_path / "three.png")
    engine, settings = ToyEngine(), Settings(data=tmp_path, options=Options())
    specimen = protect_photo(tmp_path / "three.png", engine, toys.detect, settings)
    assert specimen.after[128, 128, 0] == toys.portrait(1)[128, 128, 0]
    engine.detect = lambda image: toys.detect(image)[::2]
    assert (
        protect_photo(tmp_path / "three.png", engine, toys.detect, settings).outcome
        == "not_detected"
    )


def test_each_photo_is_protected_once_and_each_picture_embedded_once(people, monkeypatch):
    read = []
    counting = Judge("count", lambda view: read.append(view) or np.ones(3))
    monkeypatch.setattr(panel.judges, "open_matcher", lambda *_: counting)
    engine = ToyEngine(flip_gender, members=(flip_gender, toys.stranger))
    figures(engine, people, GENDER, matchers=("count",), limit=6)
    assert (engine.processed, len(read)) == (6, 6 * 3)


def test_the_line_up_picks_out_faces_that_show_and_not_virtual_ones(people, matcher, monkeypatch):
    monkeypatch.setattr(panel, "open_observer", panel.judges.open_matcher)
    probes = figures(ToyEngine(), people, lineup_model=matcher, controls=True)["lineup"]["probes"]
    assert probes["unprotected"]["accuracy"] == probes["protected"]["accuracy"] == 1
    assert probes["virtual"]["accuracy"] < 0.4


def test_gender_is_scored_for_the_keyed_choice_each_member_and_the_best(
    people, classifier, tmp_path
):
    def flip_young(crop):
        return flip_gender(crop) if crop[128, 128, 2] < 111 else crop

    female_high = toys.classifier(tmp_path / "red.onnx", -1)
    engine = ToyEngine(flip_young, members=(np.copy, flip_gender))
    report = figures(engine, people, GENDER, classifiers=(classifier, female_high), augment=True)
    assert list(report["gender"]) == ["red", "red (2)", "red, augmented", "red, augmented (2)"]
    for results in report["gender"].values():
        assert results["unprotected"]["auc"] == results["member_0"]["auc"] == 1
        assert (results["member_1"]["auc"], results["member_1"]["disclosure"]) == (0, 1)
        assert results["best_member"]["auc"] == 0
        assert [rates[0] for rates in results["unprotected"]["roc"].values()] == [0, 1]
        assert results["protected"]["disclosure"] < 0.7


def test_age_retention_measures_the_change_in_years(people, tmp_path):
    estimator = toys.pixel_reader(tmp_path / "blue.onnx", [(2, 64, 56)], 0.5) + ",0..255"
    older = ToyEngine(lambda crop: crop + np.uint8([0, 0, 10]))
    age = figures(older, people, age_estimator=estimator, limit=8)["age"]
    assert (age["mean_change"], age["correlation"]) == pytest.approx((5, 1))
    assert (age["unprotected_error"], age["protected_error"]) == pytest.approx((30, 35))


def test_retraining_undoes_a_flip_and_never_uses_evaluated_people(people, tmp_path):
    reads_red = toys.pixel_reader(tmp_path / "red.onnx", [(0, 64, 56), (0, 50, 50), (0, 70, 70)])
    attackers = toys.write_people(tmp_path / "attackers", range(10, 24))
    engine = ToyEngine(flip_gender)
    attacks = figures(engine, people, matchers=(reads_red,), attack_data=attackers)["attacks"]
    for results in (attacks["picture"], attacks["embedding"]["red"]):
        assert results["unaware"]["auc"] < 0.2
        assert results["retrained"]["auc"] > 0.8
        assert results["retrained"]["training_faces"] == 24


def test_a_judge_or_an_attack_that_fails_on_unprotected_faces_is_flagged(people, tmp_path):
    blind = toys.linear_model(tmp_path / "blind.onnx", np.zeros((3 * 112 * 112, 4)))
    attackers = toys.write_people(tmp_path / "attackers", range(20, 26))
    warnings = figures(ToyEngine(), people, matchers=(blind,), attack_data=attackers)["warnings"]
    assert "blind reaches only AUC 0.500" in warnings[0]
    assert any("attack on blind reaches only AUC 0.500" in warning for warning in warnings)


def test_what_cannot_be_measured_is_refused_before_any_photo_is_protected(
    people, matcher, classifier
):
    engine = ToyEngine()
    for settings, message in [
        ({"options": GENDER}, "offers identity, not gender"),
        ({"matchers": (matcher,), "limit": 2}, "matching needs two people"),
        ({"classifiers": (classifier,), "limit": 2}, "both F and M"),
        ({"lineup_model": "any", "limit": 8}, "needs 8 people"),
        ({"attack_data": people}, "not in the evaluated folder"),
    ]:
        with pytest.raises(InputError, match=message):
            figures(engine, people, **settings)
    assert engine.processed == 0


def test_pseudonyms_are_judged_across_keys_and_after_a_move(engine, portraits, matcher, tmp_path):
    for name, picture in (
        ("a/1", portraits[0]),
        ("a/2", portraits[0][:, ::-1]),
        ("b/1", portraits[3]),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(picture).save(tmp_path / f"{name}.png")
    options = Options(mode="pseudonym", key="a key that is long enough")
    found = figures(engine, tmp_path, options, matchers=(matcher,), rekey=True)
    (scenarios,) = found["matching"].values()
    assert np.isfinite([scenarios[name]["auc"] for name in ("across_keys", "rekeyed")]).all()
