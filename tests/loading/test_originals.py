import hashlib

import pytest

from nanochain import InputError
from nanochain.loading.formats import InputFile
from nanochain.loading.originals import Original
from tests.loading.test_folders import zipped


def original_of(path, member=""):
    return Original(str(path), f"docs/{path.name}", hashlib.sha256(path.read_bytes()).hexdigest(), member)


def test_a_file_and_a_member_at_any_depth(write):
    data = zipped({"in.zip": zipped({"x.png": "inner"}), "in.zip/x.png": "outer"})
    path = write("a.zip", data)
    assert original_of(path).read() == data
    assert original_of(path, "in.zip/x.png").read() == b"inner"
    assert original_of(path, "in (2).zip/x.png").run(InputFile.text) == "outer"
    with pytest.raises(InputError, match=r"Cannot find a\.zip/y\.png"):
        original_of(path, "y.png").read()


@pytest.mark.parametrize("use", [Original.read, lambda original: original.run(InputFile.text)])
def test_only_an_unchanged_file_is_given_and_its_path_is_never_shown(write, tmp_path, use):
    path = write("a.txt", "old")
    original = original_of(path)
    write("a.txt", "new")
    with pytest.raises(InputError, match=r"docs/a\.txt has changed") as changed:
        use(original)
    path.unlink()
    with pytest.raises(InputError, match=r"docs/a\.txt is not on this machine") as missing:
        use(original)
    assert str(tmp_path) not in f"{changed.value} {missing.value} {original!r}"
