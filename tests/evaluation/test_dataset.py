import numpy as np
import pytest

from sfumato.evaluation.dataset import load_dataset
from sfumato.pipeline.errors import InputError

FILES = ["Ana_Paz/Ana_Paz_0001.jpg", "Ana_Paz/Ana_Paz_0002.jpg", "Ana_Paz/Ana_Paz_0010.JPG"]
FILES += ["Zoë/Zoë_0001.png", "Unlisted/Unlisted_0001.jpg"]


@pytest.fixture
def folder(tmp_path):
    for name in [*FILES, "Zoë/._Zoë_0001.png", "Zoë/Thumbs.db", ".trash/old_0001.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_a_folder_for_each_person_pairs_all_their_photos(folder):
    dataset = load_dataset(folder)
    assert sorted(photo.name for photo in dataset.photos) == sorted(FILES)
    assert dataset.mates.tolist() == [[0, 1], [0, 2], [1, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "1\t1\nAna_Paz\t1\t10\nAna_Paz\t1\tZoë\t1\n",
        "\ufeffAna_Paz 1  10 \r\n\r\nAna_Paz\t1 Zoe\u0308 1",
        "name,imagenum1,imagenum2,\nAna_Paz,1,10,\nAna_Paz,1,Zoë,1\n",
        'My pairs;;;\n"Ana_Paz";0001;10;\n;;;\nana_paz;10;1\nAna_Paz;1.0;Zoë;1\n',
    ],
)
def test_a_pair_file_chooses_the_photos_and_the_pairs(folder, text):
    (folder / "pairs.txt").write_bytes(text.encode())
    dataset = load_dataset(folder)
    assert [photo.name for photo in dataset.photos] == [FILES[0], FILES[2], FILES[3]]
    assert (dataset.mates.tolist(), dataset.listed_strangers.tolist()) == ([[0, 1]], [[0, 2]])


@pytest.mark.parametrize(
    "text",
    [
        "file,gender,age\nAna_Paz/Ana_Paz_0001.jpg,F,24.5\nZoë/Zoë_0001.png,M,\n",
        "\ufeffStudy\r\n\r\nAge;File ;GENDER;\r\n24,5;Ana_Paz\\Ana_Paz_0001.jpg;female;\r\n"
        "NA;./Zoe\u0308/Zoe\u0308_0001.png; Male\r\n;;;\r\n",
    ],
)
def test_labels_are_read_however_they_were_saved(folder, text):
    (folder / "labels.csv").write_bytes(text.encode())
    dataset = load_dataset(folder)
    np.testing.assert_equal(dataset.male, [0, np.nan, np.nan, np.nan, 1])
    np.testing.assert_equal(dataset.ages, [24.5] + 4 * [np.nan])
    assert list(dataset.groups) == ["age: 20 to 29", "gender: female", "gender: male"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pairs.txt", b"Ana_Paz 1 2\nAna_Paz 1 3", "line 2: found 0 photos numbered 3"),
        ("pairs.txt", b"Ana_Paz 1 2\nAna_Paz 1", "line 2: expected NAME"),
        ("pairs.txt", b"Ana_Paz 1 two\nAna_Paz 1 2", "line 1: expected NAME"),
        ("pairs.txt", b"Ana_Paz 1 1", "with itself"),
        ("pairs.txt", b"", "has no line"),
        ("pairs.txt", "Ana_Paz 1 2".encode("utf-16"), "save it as UTF-8"),
        ("labels.csv", b"photo,gender\na.jpg,F", "'file' column"),
        ("labels.csv", b"file,gender\na.jpg,1", "line 2: gender '1' is ambiguous"),
        ("labels.csv", b"file,age\na.jpg,young", "line 2: age must be a number"),
        ("labels.csv", b"file,age\na.jpg,24,5", "line 2 has 3 cells"),
        ("labels.csv", b"file,age\na.jpg,24\na.jpg,25", "line 3 gives 'a.jpg' other labels"),
        ("labels.csv", b"file,age\na.jpg,24", "write paths like"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset(folder)


def test_label_rows_for_absent_photos_are_reported(folder):
    (folder / "labels.csv").write_text(f"file,age\n{FILES[0]},24\ngone.jpg,30")
    assert "1 of 2 label rows name no photo" in load_dataset(folder).notes[0]


def test_another_gender_is_a_group_and_is_reported(folder):
    (folder / "labels.csv").write_text(f"file,gender\n{FILES[0]},Non-binary\n{FILES[1]},F.")
    dataset = load_dataset(folder)
    assert list(dataset.groups) == ["gender: female", "gender: non-binary"]
    assert np.isnan(dataset.male[0])
    assert "['non-binary'] are left out" in dataset.notes[0]


def test_a_flat_folder_takes_its_people_from_the_labels(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.jpg").touch()
    (tmp_path / "labels.csv").write_text("file,person\na.jpg,7\nb.jpg,8\nc.jpg,7")
    assert load_dataset(tmp_path).mates.tolist() == [[0, 2]]


def test_a_limit_keeps_whole_pairs(people):
    dataset = load_dataset(people).limited(8)
    assert (len(dataset.photos), len(dataset.mates)) == (8, 4)
    assert all(dataset.photos[a].person == dataset.photos[b].person for a, b in dataset.mates)


def test_lfw_pairs_are_read(shared):
    dataset = load_dataset(shared / "data/lfw-dev")
    assert (len(dataset.photos), len(dataset.mates), len(dataset.listed_strangers)) == (
        807,
        300,
        300,
    )
