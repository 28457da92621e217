"""The order of messages on one connection, and the handling of those that the broker refuses."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from edgegmm.mqtt.client.backoff import TopicBackoff
from edgegmm.mqtt.client.connection import Connection
from edgegmm.mqtt.client.errors import describe_disconnects, describe_oversize, describe_refusal
from edgegmm.mqtt.discovery import is_device_topic
from edgegmm.mqtt.outbox.queue import Outbox
from edgegmm.mqtt.outbox.store import Entry
from edgegmm.mqtt.privacy import PrivacyGuard
from edgegmm.mqtt.retained_state import RetainedState
from edgegmm.mqtt.topics import ON, Message, Snapshot
from edgegmm.payloads import shrink_event
lazy from edgegmm.mqtt.jpeg import shrink_jpeg

log = logging.getLogger(__name__)

HEADER_BYTES = 10  # the most that a PUBLISH packet adds to its topic and payload
PACKET_TOO_LARGE = 0x95
MESSAGE_REFUSALS = (0x87, 0x90, 0x99)  # DISCONNECT: not authorized, topic name invalid, payload format invalid
MAX_EVENT_DELAY_SECONDS = 1.0  # for the event's write, and for the acknowledgement of its thumbnail
REFUSAL_WINDOW_SECONDS = 2.0  # a disconnect this soon after a refusal is its consequence
PREFETCH_COUNT = 32
MAX_OUTAGE_EVENTS = 1000
SHRINK_DIVISOR = 3

type Item = Message | Entry


@dataclass(frozen=True, slots=True)
class _Packet:
    item: Item
    topic: str
    payload: bytes
    send_time: float  # monotonic
    is_isolated: bool  # nothing sent before it was unacknowledged, so a disconnect can be attributed to it


class SendQueue:
    """Sends in order, with three exceptions.

    States overtake an outbox backlog, `ON` overtakes a message that is waiting, and discovery goes last while the
    broker is refusing it.
    """

    def __init__(
        self, connection: Connection, outbox: Outbox, state: RetainedState, privacy: PrivacyGuard, backoff: TopicBackoff
    ) -> None:
        self.deadline = math.inf  # monotonic time at which a waiting event is sent regardless
        self.max_event_delay = MAX_EVENT_DELAY_SECONDS
        self.outage_events: deque[Message] = deque(maxlen=MAX_OUTAGE_EVENTS)  # delivered; begun before this connection
        self._outage_event_ids = {entry.event_id for entry in outbox if entry.is_event}
        self._connection = connection
        self._outbox = outbox
        self._state = state
        self._privacy = privacy
        self._backoff = backoff
        self._live: deque[Item] = deque()
        self._backlog: deque[Item] = deque(outbox)
        self._last: deque[Item] = deque()
        self._in_flight: dict[int, _Packet] = {}  # by packet id, in the order sent
        self._held_topics: set[str] = set()  # an entry was skipped, so later ones must wait for `requeue_refused`
        self._max_delivered_size = 0
        self._last_refusal: tuple[str, float] | None = None  # topic and monotonic time
        self._is_discovery_refused = any(map(backoff.has_failed, filter(is_device_topic, state.retained_topics)))

    @property
    def is_idle(self) -> bool:
        return not (self._live or self._backlog or self._last or self._in_flight)

    def enqueue(self, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Entry):
                (self._backlog or self._live).append(item)
            else:
                (self._last if self._is_discovery_refused and is_device_topic(item.topic) else self._live).append(item)

    def discard_snapshots(self, predicate: Callable[[str], bool]) -> None:
        """Remove the queued snapshots whose topic satisfies `predicate`."""
        self._live = deque(item for item in self._live if not (isinstance(item, Snapshot) and predicate(item.topic)))

    def requeue_refused(self) -> None:
        """Queue the refused states and the whole outbox again. Call only while `is_idle`."""
        errors = self._backoff.get_errors()
        self.enqueue(message for message in self._state.list_messages() if message.topic in errors)
        self._held_topics.clear()
        self._backlog.extend(self._outbox)

    def send_pending(self) -> None:
        """Process acknowledgements, then publish as much as the connection's window allows."""
        self.deadline = math.inf
        while self._connection.acknowledged:
            packet_id, reason = self._connection.acknowledged.pop(0)
            if packet := self._in_flight.pop(packet_id, None):
                if reason.is_failure:
                    self._handle_refusal(packet, describe_refusal(packet.topic, reason), reason.value)
                else:
                    self._handle_delivery(packet)
        while self._has_capacity() and (queue := self._live or self._backlog or self._last):
            item = queue[0]
            topic = self._get_topic(item)
            if self._skip_if_undeliverable(item, topic):
                queue.popleft()
            elif self._is_waiting(queue, topic):
                self._send_sensors_on()
                return
            else:
                self._publish(queue.popleft(), topic)

    def attribute_disconnect(self) -> bool:
        """Record which message may have caused the disconnect. Return whether the next connection will differ."""
        packets = list(self._in_flight.values())
        reason = self._connection.disconnect_reason
        has_new_suspect = not all(self._backoff.is_suspect(packet.topic) for packet in packets)
        for packet in packets:
            self._backoff.mark_suspect(packet.topic)
        if self._last_refusal and time.monotonic() < self._last_refusal[1] + REFUSAL_WINDOW_SECONDS:
            self._backoff.extend_backoff(self._last_refusal[0])
            return True
        if not packets or reason is None or self._connection.is_subscribing:
            return has_new_suspect
        packet = packets[0]
        if len(packets) == 1 and reason.value in (*MESSAGE_REFUSALS, PACKET_TOO_LARGE):
            self._handle_refusal(packet, describe_refusal(packet.topic, reason), reason.value)
        elif not packet.is_isolated:
            return has_new_suspect
        elif self._backoff.count_disconnect(packet.topic):
            self._handle_refusal(packet, describe_disconnects(packet.topic, len(packet.payload)), None)
        if self._backoff.is_suspended(packet.topic):
            self._backoff.extend_backoff(packet.topic)
        return True

    def _has_capacity(self) -> bool:
        return self._connection.disconnect_reason is None and len(self._in_flight) < self._connection.window

    def _has_unacknowledged(self) -> bool:
        return bool(self._in_flight) or self._connection.is_subscribing

    def _get_topic(self, item: Item) -> str:
        return item.topic if isinstance(item, Message) else self._state.topics.resolve_path(item.path)

    def _skip_if_undeliverable(self, item: Item, topic: str) -> bool:
        if isinstance(item, Message):
            return self._backoff.is_suspended(topic)
        if item in self._outbox and (topic in self._held_topics or self._backoff.is_suspended(topic)):
            self._hold_entry(item, topic)
            return True
        return item not in self._outbox

    def _hold_entry(self, entry: Entry, topic: str) -> None:
        """Leave `entry` in the outbox for a retry, unless it is a thumbnail that is denied on purpose."""
        if entry.is_thumbnail and (reason := self._backoff.get_discard_reason(topic)):
            self._outbox.drop_entries([entry], reason)
        else:
            self._held_topics.add(topic)
            self._outbox.release_payload(entry)

    def _is_waiting(self, queue: deque[Item], topic: str) -> bool:
        """Return whether the head of `queue` must wait for the disk or for an acknowledgement."""
        item = queue[0]
        if isinstance(item, Entry) and item.payload is None:
            self._outbox.request_payloads(item for item in islice(queue, PREFETCH_COUNT) if isinstance(item, Entry))
            return True
        # Isolation identifies the cause of a disconnect, and keeps an `end` behind its `start` if an ACL changes.
        if self._backoff.is_suspect(topic) and self._has_unacknowledged():
            return True
        if not isinstance(item, Entry) or not item.is_event:
            return False
        # A thumbnail larger than any delivered may be refused and sent again, and should still precede its event.
        start_times = [
            packet.send_time
            for packet in self._in_flight.values()
            if len(packet.payload) > self._max_delivered_size
            if isinstance(packet.item, Entry) and packet.item.is_thumbnail and packet.item.event_id == item.event_id
        ]
        if not self._outbox.is_saved(item) and not self._outbox.store.error:
            start_times.append(item.created_time)
        deadline = max(start_times, default=-math.inf) + self.max_event_delay
        if time.monotonic() >= deadline:
            return False
        self.deadline = deadline
        return True

    def _send_sensors_on(self) -> None:
        """Send each queued `ON` that follows no other queued message on its topic."""
        earlier_topics = set()
        for item in [item for item in self._live if isinstance(item, Message)]:
            is_first = item.topic not in earlier_topics and not self._backoff.is_suspect(item.topic)
            if item.payload == ON and is_first and self._has_capacity():
                self._live.remove(item)
                self._publish(item, item.topic)
            else:
                earlier_topics.add(item.topic)

    def _publish(self, item: Item, topic: str) -> None:
        max_bytes = self._connection.max_packet_size - HEADER_BYTES - len(topic.encode())
        if isinstance(item, Snapshot):
            message = self._fit_snapshot(item, max_bytes)
        else:
            message = item if isinstance(item, Message) else self._build_message(item, topic, max_bytes)
        if message is None:
            return
        if len(message.payload) > max_bytes:
            error = describe_oversize(topic, len(message.payload), self._connection.max_packet_size)
            self._backoff.suspend_topic(topic, error)
            if isinstance(item, Entry):
                self._hold_entry(item, topic)
            return
        packet = _Packet(item, topic, message.payload, time.monotonic(), not self._has_unacknowledged())
        self._in_flight[self._connection.publish(message)] = packet

    def _fit_snapshot(self, snapshot: Snapshot, max_bytes: int) -> Message | None:
        target_bytes = min(max_bytes, self._backoff.get_max_payload_size(snapshot.topic) or max_bytes)
        if len(snapshot.payload) <= target_bytes:
            return snapshot
        if jpeg := shrink_jpeg(snapshot.payload, target_bytes):
            return Message(snapshot.topic, jpeg)
        log.warning("Dropped a snapshot for %s: it does not fit in %d bytes", snapshot.topic, target_bytes)
        return None

    def _build_message(self, entry: Entry, topic: str, max_bytes: int) -> Message | None:
        """Return `entry` as a message, reduced towards `max_bytes`. Drop a thumbnail that cannot be sent."""
        payload = entry.payload or b""
        target_bytes = min(max_bytes, self._backoff.get_max_payload_size(topic) or max_bytes)
        if entry.is_event and not entry.is_crossing:
            return Message(topic, shrink_event(shrink_event(payload, "objects", target_bytes), "zones", max_bytes))
        if not entry.is_thumbnail:
            return Message(topic, payload, retain=entry.kind == "clear")
        jpeg = self._privacy.mask_thumbnail(entry)
        if jpeg and len(jpeg) > target_bytes:
            jpeg = shrink_jpeg(jpeg, target_bytes)
        if jpeg is None:
            self._outbox.drop_entries([entry], f"a thumbnail for {topic} does not fit in {target_bytes} bytes")
            return None
        # A removed camera's last thumbnail must not stay on the broker.
        return Message(topic, jpeg, retain=topic in self._state.retained_topics)

    def _handle_delivery(self, packet: _Packet) -> None:
        self._last_refusal = None
        self._max_delivered_size = max(self._max_delivered_size, len(packet.payload))
        self._backoff.record_delivery(packet.topic)
        entry = packet.item
        if isinstance(entry, Entry) and entry in self._outbox:
            self._outbox.remove_entry(entry)
            if entry.is_event and entry.event_id in self._outage_event_ids:
                self.outage_events.append(Message(packet.topic, packet.payload))
            if entry.is_thumbnail and packet.topic in self._state.retained_topics:
                self._state.thumbnails[entry.path] = packet.payload

    def _handle_refusal(self, packet: _Packet, error: str, reason_code: int | None) -> None:
        """Retry with a smaller payload if size may be the cause, or else suspend the topic."""
        item = packet.item
        topic = packet.topic
        if isinstance(item, Snapshot):  # never sent again, so a lasting error could not be cleared
            log.warning("MQTT: %s", error)
            if reason_code in (PACKET_TOO_LARGE, None):
                self._backoff.limit_payload_size(topic, len(packet.payload) // SHRINK_DIVISOR + 1, None)
            else:
                self._backoff.suspend_topic(topic, None)
            self._last_refusal = topic, time.monotonic()
            return
        if isinstance(item, Entry) and reason_code in (PACKET_TOO_LARGE, None):
            # An event loses its objects only if the broker names the size, or after a whole backoff period.
            is_size_likely = reason_code is not None or self._backoff.has_backed_off(topic)
            has_objects = item.is_event and not item.is_crossing
            can_shrink_event = has_objects and is_size_likely and not self._backoff.get_max_payload_size(topic)
            if item.is_thumbnail or can_shrink_event:
                self._backoff.limit_payload_size(topic, len(packet.payload) // SHRINK_DIVISOR + 1, error)
                self._live.appendleft(item)
                return
        is_removal = isinstance(item, Message) and not item.payload  # of a topic that is no longer this daemon's
        # If `status` is refused too, the ACL is probably wrong as a whole, and thumbnails wait for its repair.
        is_deliberate = self._state.topics.status not in self._backoff.get_errors()
        self._backoff.suspend_topic(topic, None if is_removal else error, discards_thumbnails=is_deliberate)
        self._last_refusal = topic, time.monotonic()
        if isinstance(item, Entry):
            self._hold_entry(item, topic)
