"""An output file is written completely or not at all."""

import os
from contextlib import suppress

import pytest

from explorer.core import host
from explorer.io import output_files


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out").write_bytes(b"earlier")
    with suppress(KeyboardInterrupt), output_files.open_atomic(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert {found.name: found.read_bytes() for found in tmp_path.iterdir()} == {"out": b"earlier"}


@pytest.mark.skipif(os.name != "posix", reason="It needs symbolic links and POSIX permissions.")
@pytest.mark.parametrize("write", [output_files.write, host.write_cache])
def test_links_and_permissions_are_kept(tmp_path, write):
    (target := tmp_path / "target").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(target)
    write(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (True, b"new", 0o600)
