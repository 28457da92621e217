import pytest

from edgegmm.redaction import redact

CAMERA = "cameras:\n  a:\n    source: a.mp4\n"


def test_interpolation_applies_to_any_value(load_config, monkeypatch):
    for name, value in {"WIDTH": "320", "SECRET": "a: #b' ${WIDTH}", "AREA": "0,0,1,0,1,1", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)
    camera = load_config(
        """
        # ${UNSET} in a comment is no value
        cameras:
          ${WIDTH}:
            source: rtsp://camera.example:${WIDTH}/${UNSET:-sub}${EMPTY}
            password: "${SECRET}"
            username: $${WIDTH}
            thumbnail: {width: ${WIDTH}}
            masks: [${AREA}]
        """
    ).cameras["${WIDTH}"]
    assert (camera.source, camera.username) == ("rtsp://camera.example:320/sub", "${WIDTH}")
    assert (camera.password, camera.thumbnail.width) == ("a: #b' ${WIDTH}", 320)
    assert camera.masks == (((0, 0), (1, 0), (1, 1)),)


def test_interpolation_rejects_empty_variable(get_issues, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    for line in ("    fps: ${EMPTY}", "    privacy: ${EMPTY}", "mqtt: {tls: ${EMPTY}}"):
        (result,) = get_issues(CAMERA + line)
        assert result.endswith("${EMPTY} is empty; give it a value")


@pytest.mark.parametrize("content", [b"s3 cret ", b"s3 cret \n", b"\xef\xbb\xbfs3 cret \r\n\r\n"])
def test_password_file_is_read_and_redacted(load_config, tmp_path, content):
    (tmp_path / "pw").write_bytes(content)
    sections = "defaults: {password_file: pw}\nmqtt: {username: box, password_file: pw}\nweb: {password_file: pw}"
    result = load_config(CAMERA + sections)
    assert result.mqtt.password == result.web.password == result.cameras["a"].password == "s3 cret "
    assert "s3 cret" not in redact("said s3 cret !") + repr(result)


@pytest.mark.parametrize("content", [b"", b"user\nhunter2", b"\xffhunter2", b"hunter2" * 1000])
def test_password_file_requires_one_short_line(get_issues, tmp_path, content):
    (tmp_path / "pw").write_bytes(content)
    (result,) = get_issues(CAMERA + "    password_file: pw")
    assert result.startswith(f"4: cameras.a.password_file: {tmp_path}/pw ")
    assert "hunter2" not in result


def test_password_file_excludes_password_except_across_defaults(load_config, get_issues, tmp_path):
    (tmp_path / "pw").write_text("from-file")
    assert "remove one" in get_issues(CAMERA + "    password_file: pw\n    password: typed")[0]
    assert load_config(CAMERA + "    password: typed\ndefaults: {password_file: pw}").cameras["a"].password == "typed"
    assert (
        load_config(CAMERA + "    password_file: pw\ndefaults: {password: typed}").cameras["a"].password == "from-file"
    )


@pytest.mark.parametrize(
    "line", ["password: ${BROKER}", "password_file: BROKER", "password_file: ${CREDENTIALS_DIRECTORY}/BROKER"]
)
def test_interpolation_reads_systemd_credentials(load_config, tmp_path, monkeypatch, line):
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials/BROKER").write_text("from-systemd\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    assert load_config(f"{CAMERA}mqtt:\n  username: box\n  {line}").mqtt.password == "from-systemd"
