import subprocess

import pytest

from edgegmm.mqtt.probe import probe_broker
from tests.harness.mosquitto import find_free_port, wait_until
from tests.mqtt.factories import (
    BASE,
    build_expected_sequence,
    get_message_sequence,
    make_settings,
    publish_event,
    wait_for_end,
)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")

    def make_certificate(name, options=""):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.crt {options}"
        subprocess.run(["openssl", *command.split()], cwd=directory, check=True, capture_output=True, timeout=30)

    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
    make_certificate("ca", "-addext keyUsage=keyCertSign")
    make_certificate("broker", f"{signed} -addext subjectAltName=IP:127.0.0.1")
    make_certificate("misnamed", f"{signed} -addext subjectAltName=DNS:other.invalid")
    make_certificate("box", signed)
    make_certificate("stranger")
    return directory


@pytest.fixture
def start_tls_broker(make_broker, certificates):
    def start_tls_broker(name="broker", config=""):
        port = find_free_port()
        files = f"cafile {certificates}/ca.crt\ncertfile {certificates}/{name}.crt\nkeyfile {certificates}/{name}.key"
        return make_broker(config=f"listener {port} 127.0.0.1\n{files}\n{config}"), port

    return start_tls_broker


def make_tls_settings(certificates, certificate=None, key=None):
    files = {"cert_file": certificates / f"{certificate}.crt", "key_file": certificates / f"{key or certificate}.key"}
    return {"ca_file": certificates / "ca.crt"} | (files if certificate else {})


def get_probe_failure(port, tmp_path, **mqtt):
    report = probe_broker(make_settings(port, tmp_path, **mqtt))
    assert not report.ok
    return report.summary


def test_tls_delivers_with_client_certificate(start_tls_broker, certificates, stack, start_publisher):
    broker, port = start_tls_broker(config="require_certificate true")
    subscriber = stack.enter_context(broker.open_subscriber())
    publisher = start_publisher(port, tls=make_tls_settings(certificates, "box"))
    publish_event(publisher, "a", width=1280)
    wait_for_end(subscriber, "a")
    assert get_message_sequence(subscriber) == build_expected_sequence("a")
    subscriber.publish(f"{BASE}/drive/detect/set", "OFF")
    wait_until(lambda: publisher.commands)


def test_tls_verifies_chain_and_host_name(start_tls_broker, certificates, tmp_path):
    assert "not trusted" in get_probe_failure(start_tls_broker()[1], tmp_path, tls=True)
    assert "mismatch" in get_probe_failure(
        start_tls_broker("misnamed")[1], tmp_path, tls=make_tls_settings(certificates)
    )


@pytest.mark.parametrize("certificate", [None, "stranger"])
def test_probe_reports_missing_or_untrusted_client_certificate(start_tls_broker, certificates, tmp_path, certificate):
    _, port = start_tls_broker(config="require_certificate true")
    assert "client certificate" in get_probe_failure(port, tmp_path, tls=make_tls_settings(certificates, certificate))


def test_probe_reports_wrong_tls_port_and_files(start_tls_broker, certificates, tmp_path):
    broker, port = start_tls_broker()
    assert "set mqtt.tls" in get_probe_failure(port, tmp_path)
    assert "is that port for TLS" in get_probe_failure(broker.port, tmp_path, tls=make_tls_settings(certificates))
    assert "a key must match" in get_probe_failure(
        port, tmp_path, tls=make_tls_settings(certificates, "box", "stranger")
    )
    assert "ca_file cannot be read" in get_probe_failure(port, tmp_path, tls={"ca_file": tmp_path / "absent"})


def test_tls_accepts_ca_without_key_usage_and_still_verifies(make_broker, certificates, tmp_path):
    """The commands are those of mosquitto-tls(7): the server certificate has a common name and no extensions."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for command in (
        f"req -new -x509 -days 2 -extensions v3_ca {key} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req -new {key} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True, timeout=30)
    port = find_free_port()
    make_broker(config=f"listener {port} 127.0.0.1\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key")
    tls = {"ca_file": tmp_path / "ca.crt"}
    assert probe_broker(make_settings(port, tmp_path, host="localhost", tls=tls)).ok
    assert "mismatch" in get_probe_failure(port, tmp_path, tls=tls)
    assert "not trusted" in get_probe_failure(port, tmp_path, host="localhost", tls=make_tls_settings(certificates))
