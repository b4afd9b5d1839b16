from fastsod.support.files import replacing


def test_two_writers_at_once_leave_one_whole_file(tmp_path):
    with replacing(tmp_path / "a") as slow:
        slow.write(b"the slow ")
        with replacing(tmp_path / "a") as quick:
            quick.write(b"the quick one, which is longer")
        slow.write(b"one")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"the slow one"}
