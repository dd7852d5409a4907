"""Tells a file's format from its first bytes, since names often mislead."""

import re
import zipfile

from explorer.io.matrices.base import Unreadable
from explorer.io.matrices.input_file import InputFile

_PICKLE = "it is a Python pickle, which could run code and is never opened. Save the array with numpy.save."
_ARCHIVE = "it is an archive. Unpack it first."
_REJECTED = {
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\xd0\xcf\x11\xe0": "it is an old or password-protected workbook. Save it as a plain .xlsx or CSV.",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar": _ARCHIVE,
    rb"PAR1|ARROW1": "it is a Parquet or Arrow table. Save it as .npy or CSV.",
    rb"RD[XA]\d\n|X\n\0\0": "it is in R's own format. Save the matrix with write.csv.",
    rb"Octave-1-[LB]": "it is in Octave's binary format. Save it with save -v7.",
    rb"ID3[\x02-\x04]|fLaC|OggS": "it is compressed audio. Convert it to WAV.",
    rb"\x89PNG|\xff\xd8\xff|%PDF-": "it is a picture or a document. Save the numbers as .npy or CSV.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "it is a web page or XML. If it was downloaded, fetch the raw file.",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the data with git lfs pull.",
}
_BINARY = {
    rb"\x93NUMPY": "numpy_files",
    rb"\x89HDF\r\n\x1a\n|MATLAB 7\.3 MAT|MATLAB.{118}(\0\x02IM|\x02\0MI)": "hdf5",
    rb"MATLAB 5\.0 MAT|.{124}(\0\x01IM|\x01\0MI)": "matlab",
    rb"(RIFF|RIFX|RF64)....WAVE": "wav",
}


def identify(source: InputFile) -> str:
    """The name of the module that reads this file. Each has `entries(source)`."""
    start, suffix = source.open().read(512), source.path.suffix.lower()
    if not start:
        raise Unreadable("it is empty. Save it again.")
    for mark, reason in _REJECTED.items():
        if re.match(mark, start, re.DOTALL):
            raise Unreadable(reason)
    binary = next((module for mark, module in _BINARY.items() if re.match(mark, start, re.DOTALL)), None)
    zipped = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    if source.gzipped and (binary or zipped):
        raise Unreadable("only text tables and Matrix Market are read through gzip. Unpack it first.")
    if zipped:
        return _zipped(source)
    if binary:
        return binary
    if suffix == ".mat" and (start.startswith(b"MATLAB") or b"\0" in start[:4]):  # version 4 has no signature
        return "matlab"
    if suffix in (".npy", ".npz", ".xlsx", ".wav") and not start.isascii():
        raise Unreadable(f"it does not begin as a {suffix} file does, so it is damaged or misnamed. Save it again.")
    return _textual(source)


def _zipped(source: InputFile) -> str:
    with zipfile.ZipFile(source.path) as archive:
        names = archive.namelist()
    if "xl/workbook.xml" in names:
        return "xlsx"
    if any(name.endswith(".npy") for name in names) or not names:
        return "numpy_files"
    if any(name.endswith(".pkl") for name in names):
        raise Unreadable(_PICKLE)
    if "content.xml" in names or "xl/workbook.bin" in names:
        raise Unreadable("it is an OpenDocument or binary workbook. Save it as .xlsx or CSV.")
    raise Unreadable(_ARCHIVE)


def _textual(source: InputFile) -> str:
    _, lines = next(source.blocks(), (1, []))
    start = "\n".join(lines[:20])
    if re.match(r"\s*%+MatrixMarket", start, re.IGNORECASE):
        return "mtx"
    if re.search(r"^[#%] name: .*\n[#%] type: ", start, re.MULTILINE):
        return "octave"
    if source.path.name.lower().endswith((".mtx", ".mtx.gz")):
        # As a table, a list of coordinates would pass for a matrix of three columns.
        raise Unreadable("its first line is not '%%MatrixMarket …'. Restore it, or name a plain table .txt.")
    return "text"
