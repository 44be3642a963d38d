import json
from pathlib import Path

import pytest

from toolrail import SetupError
from toolrail.testing.recordings import load_recording
from toolrail.testing.recordings.files import load_recordings, save_recording

VERSION_1 = Path(__file__).with_name("version_1.json")
TEXT = VERSION_1.read_text()


def test_version_1_is_read_whole_and_written_in_todays_version(tmp_path):
    save_recording(load_recording(VERSION_1), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == TEXT.replace('recording": 1', 'recording": 3')


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "r.json").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert load_recording(tmp_path / "r.json") == load_recording(VERSION_1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('recording": 1', 'recording": 4, "new_field": 0', "format version 4.*Upgrade"),
        ('recording": 1', 'recording": "1"', "a whole number"),
        ('"toolrail_recording": 1,', "", "is not a recording"),
        ('"outcome": "error"', '"outcome": "eror"', r"`turns\[0\].replies\[0\].calls\[0\].outcome` must be"),
        ('"gated"', '"gatd"', r"calls\[0\].gatd` is not valid"),
        ('"id": 2', '"id": 1', "two calls have the id 1"),
        ('"call": 7', '"call": 70', "about call 70"),
        ('"agent": "support",', '"agent": "a", "agent": "b",', "'agent' is given twice"),
        ('"agent": "support",', '"agent": "support"', "line 4: this is not JSON"),
        ('"amount": 20', '"amount": NaN', "NaN is not a JSON value"),
        pytest.param('"amount": 20', '"amount": ' + "[" * 99 + "]" * 99, "nested too deeply", id="deep"),
        pytest.param('"amount": 20', '"amount": ' + "[" * 10**5, "nested too deeply", id="very deep"),
    ],
)
def test_a_malformed_recording_is_refused_with_the_cause(tmp_path, old, new, cause):
    (tmp_path / "r.json").write_text(TEXT.replace(old, new, 1))
    with pytest.raises(SetupError, match=f"r.json.*{cause}"):
        load_recording(tmp_path / "r.json")


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(SetupError, match=r"holds no \.json file"):
        load_recordings([tmp_path])
    with pytest.raises(SetupError, match="cannot be read"):
        load_recordings([tmp_path / "missing.json"])
    (tmp_path / "r.json").write_text(json.dumps({"toolrail_recording": 1, "turns": []}))
    with pytest.raises(SetupError, match="`turns` must have at least 1"):
        load_recordings([tmp_path])
