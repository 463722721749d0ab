import pytest

from rra.storage import files


@pytest.mark.parametrize("enter", [files.locked, files.claimed, files.staging])
def test_a_file_in_a_folders_place_is_named_and_kept(enter, tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(NotADirectoryError, match="notes is a file"), enter(path):
        pass
    assert path.read_text() == "mine"
