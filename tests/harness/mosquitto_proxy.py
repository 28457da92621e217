"""A proxy that gives mosquitto the behaviour of other brokers: MQTT 3.1.1 only, or disconnecting on a PUBLISH."""

import select
import socket
import socketserver
import struct
import threading
from contextlib import suppress

from tests.harness.mosquitto import HOST

TIMEOUT_SECONDS = 60
PUBLISH = 3
PUBACK = 4
SUBSCRIBE = 8
SUBACK = 9
UNSUPPORTED_VERSION = b"\x20\x02\x00\x01"


class BrokerProxy(socketserver.ThreadingTCPServer):
    """Relays MQTT packets in order.

    `v5_response` answers a v5 CONNECT: "refuse", "close" or "ignore"; None relays it. `filter_publish(topic, size)`
    returns a false value to relay a PUBLISH, or how to end the connection: "reset", or the DISCONNECT reason code. With
    `sends_puback`, a PUBACK with that code comes first.
    """

    daemon_threads = True

    def __init__(self, broker_port, v5_response=None, filter_publish=lambda topic, size: None, sends_puback=False):
        super().__init__((HOST, 0), None)
        self.port = self.server_address[1]
        self.filter_publish = filter_publish
        self.rejected_topics = []
        self._broker_port = broker_port
        self._v5_response = v5_response
        self._sends_puback = sends_puback

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _address):
        client.settimeout(TIMEOUT_SECONDS)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            _, connect_packet, body = _read_packet(client)
            if self._v5_response and body.startswith(b"\0\4MQTT\5"):
                if self._v5_response == "refuse":
                    client.sendall(UNSUPPORTED_VERSION)
                elif self._v5_response == "ignore":
                    client.recv(1)
                return
            with socket.create_connection((HOST, self._broker_port), TIMEOUT_SECONDS) as broker:
                broker.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                broker.sendall(connect_packet)
                self._relay_packets(client, broker)

    def _relay_packets(self, client, broker):
        pending_ack_count = 0
        rejection = None  # carried out once the broker has acknowledged the earlier packets
        while not rejection or pending_ack_count:
            readable = select.select([broker] if rejection else [client, broker], [], [], TIMEOUT_SECONDS)[0]
            if not readable:
                return
            packet_type, packet, body = _read_packet(readable[0])
            if readable[0] is broker:
                pending_ack_count -= packet_type in (PUBACK, SUBACK)
                client.sendall(packet)
                continue
            if packet_type == PUBLISH:
                topic_end = 2 + int.from_bytes(body[:2])
                topic = body[2:topic_end].decode()
                if rejection := self.filter_publish(topic, len(packet)):
                    self.rejected_topics.append(topic)
                    packet_id = body[topic_end : topic_end + 2]
                    continue
            pending_ack_count += packet_type in (PUBLISH, SUBSCRIBE)
            broker.sendall(packet)
        if rejection == "reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
            return
        puback = b"\x40\x04" + packet_id + bytes([rejection, 0]) if self._sends_puback else b""
        client.sendall(puback + bytes([0xE0, 2, rejection, 0]))
        client.shutdown(socket.SHUT_WR)
        while client.recv(65536):
            pass


def _read_packet(sock):
    """Return the packet's type, its bytes and its body."""
    header = _read_exactly(sock, 2)
    while header[-1] & 0x80:
        header += _read_exactly(sock, 1)
    body = _read_exactly(sock, sum((byte & 0x7F) << 7 * index for index, byte in enumerate(header[1:])))
    return header[0] >> 4, header + body, body


def _read_exactly(sock, size):
    data = b""
    while len(data) < size:
        if not (chunk := sock.recv(size - len(data))):
            raise ConnectionResetError
        data += chunk
    return data
