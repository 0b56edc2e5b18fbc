import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sfumato.pipeline import geometry as g
from sfumato.pipeline.track.looks import look_noise, look_seed

seeded = settings(derandomize=True, deadline=None)
similarities = st.builds(
    lambda x, y, degrees, scale: cv2.getRotationMatrix2D((x, y), degrees, scale),
    st.floats(-999, 999),
    st.floats(-999, 999),
    st.floats(-180, 180),
    st.floats(0.1, 10),
)
sizes = st.tuples(st.integers(1, 50), st.integers(1, 50))


@seeded
@given(similarities)
def test_a_similarity_is_recovered_and_inverted(transform):
    moved = g.move_points(g.FFHQ_XY, transform)
    np.testing.assert_allclose(g.fit_similarity(g.FFHQ_XY, moved), transform, atol=1e-6)
    np.testing.assert_allclose(g.chain(transform, g.invert(transform)), np.eye(2, 3), atol=1e-6)


@seeded
@given(similarities)
def test_a_face_lands_on_the_template_wherever_it_was(transform):
    moved = g.move_points(g.FFHQ_XY, transform)
    np.testing.assert_allclose(g.move_points(moved, g.crop_transform(moved)), g.FFHQ_XY, atol=2)


@seeded
@given(sizes, st.sampled_from([0, 90, 180, 270]))
def test_a_quarter_turn_is_exact_and_clockwise(size, degrees):
    picture = np.random.default_rng(0).integers(256, size=size[::-1], dtype=np.uint8)
    turned = cv2.warpAffine(picture, *g.quarter_turn(size, degrees))
    np.testing.assert_array_equal(turned, np.rot90(picture, -degrees // 90))


@seeded
@given(st.tuples(*[st.floats(-99, 99)] * 2, *[st.floats(0, 99)] * 2), sizes, st.floats(1, 3))
def test_a_clipped_box_lies_inside_the_picture(box, size, growth):
    x, y, width, height = g.clip_box(np.array(box), size, growth)
    assert 0 <= x <= x + width <= size[0] and 0 <= y <= y + height <= size[1]


def test_looks_are_gaussian_unambiguous_and_never_change():
    assert look_seed(b"s", "ab", "c") != look_seed(b"s", "a", "bc") != look_seed(b"t", "a", "bc")
    noise = look_noise(look_seed(b"s", "key"))
    assert abs(noise.mean()) < 0.15 and 0.9 < noise.std() < 1.1
    # Enrolled faces depend on these values.
    np.testing.assert_allclose(noise[:2], [-0.89164, 1.5503], atol=1e-5)
