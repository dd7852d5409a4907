"""The upload and download widgets, with the browser's messages sent by hand."""

import os

import pytest

from explorer.core.errors import ExplorerError
from explorer.ui.widgets import file_transfer
from explorer.ui.widgets.file_transfer import Download, Upload
from tests.ui.browserless import downloads, listen, upload


@pytest.fixture
def files():
    return []


@pytest.fixture
def widget(files):
    widget = Upload("Open", files.append, "Use gpu-explorer run.", limit=3 * file_transfer.CHUNK)
    yield widget
    widget.close()


@pytest.mark.parametrize("size", [1, file_transfer.CHUNK, 2 * file_transfer.CHUNK + 1])
def test_a_file_arrives_whole_in_a_private_folder_that_goes_with_the_widget(widget, files, size):
    content = os.urandom(size)
    upload(widget, "Weights.MTX.gz", content)
    (file,) = files
    assert (file.name, file.size, file.path.read_bytes()) == ("Weights.MTX.gz", size, content)
    assert file.path.name.endswith(".mtx.gz")
    assert os.name != "posix" or file.path.parent.stat().st_mode & 0o077 == 0
    widget.close()
    assert not file.path.parent.exists()


@pytest.mark.parametrize("name", ["../../up.npy", "C:\\up\\x.npy", "<b>x</b>.npy", "a:b.npy", "x.n/py", "x.npy\n"])
def test_the_users_name_for_a_file_is_never_a_path(widget, files, name):
    upload(widget, "plain", b"1")
    upload(widget, name, b"2")
    assert files[1].name == name
    assert files[1].path.parent == files[0].path.parent
    assert files[1].path.name[32:] == (".npy" if name.endswith(".npy") else "")


def test_the_limit_holds_whatever_the_browser_says(widget, files):
    upload(widget, "big.npy", b"", size=widget.limit + 1)
    assert "big.npy is too large" in widget.message
    assert "gpu-explorer run" in widget.message
    upload(widget, "short.npy", b"12", size=3)
    assert "could not be read to its end" in widget.message
    upload(widget, "next.npy", b"1")
    assert ([file.name for file in files], widget.message) == (["next.npy"], "")
    assert list(files[0].path.parent.iterdir()) == [files[0].path]
    assert file_transfer.LIMIT >= 200 << 20


def test_a_rejected_file_is_removed_and_the_reason_shown(files):
    def reject(file):
        files.append(file)
        raise ExplorerError("It holds no matrix.")

    widget = Upload("Open", reject, "")
    upload(widget, "notes.txt", b"words")
    assert widget.message == "It holds no matrix."
    assert not files[0].path.exists()
    widget.close()


def test_a_download_comes_in_chunks_and_leaves_no_scratch_file(tmp_path):
    content, path, widget = os.urandom(2 * file_transfer.CHUNK + 5), tmp_path / "scratch", Download()
    path.write_bytes(content)
    sent = listen(widget)
    widget.save("out.npy", path)
    widget.save("empty.csv", b"")
    assert downloads(widget, sent) == {"out.npy": content, "empty.csv": b""}
    assert not path.exists()
