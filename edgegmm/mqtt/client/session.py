"""One connection's lifetime: synchronizes the broker's retained messages, and handles incoming ones."""

import logging
import math
import time

from edgegmm.mqtt.client.backoff import TopicBackoff
from edgegmm.mqtt.client.connection import MAX_INCOMING_PACKET_BYTES, Connection
from edgegmm.mqtt.client.duplicate_instance import DuplicateInstanceDetector
from edgegmm.mqtt.client.errors import describe_missing_echo, describe_subscription_refusal
from edgegmm.mqtt.client.send_queue import HEADER_BYTES, SendQueue
from edgegmm.mqtt.commands import CommandHandler
from edgegmm.mqtt.discovery import is_device_topic
from edgegmm.mqtt.outbox.queue import Outbox
from edgegmm.mqtt.privacy import PrivacyGuard
from edgegmm.mqtt.retained_state import ANNOUNCED_KEY, RetainedState, RetainedTopics
from edgegmm.mqtt.topics import COMMAND_SUFFIXES, ONLINE, Message

log = logging.getLogger(__name__)

RETRY_SECONDS = 10.0
MIN_RESEND_INTERVAL_SECONDS = 1.0
SUBSCRIBE_DELAY_SECONDS = 3.0  # for Home Assistant to subscribe to the topics of a discovered device
BIRTH_WINDOW_SECONDS = 60.0  # a birth message this soon after connecting shows that Home Assistant shared the outage
THUMBNAIL_CHECK_SECONDS = 2.0  # for the broker to deliver its retained thumbnails
CLEAR_TIMEOUT_SECONDS = 1.0


class Session:
    def __init__(
        self,
        connection: Connection,
        state: RetainedState,
        outbox: Outbox,
        privacy: PrivacyGuard,
        commands: CommandHandler,
        backoff: TopicBackoff,
    ) -> None:
        self.connection = connection
        self.send_queue = SendQueue(connection, outbox, state, privacy, backoff)
        self.start_time = time.monotonic()
        self._state = state
        self._outbox = outbox
        self._privacy = privacy
        self._commands = commands
        self._backoff = backoff
        self._topics = state.topics
        self._duplicates = DuplicateInstanceDetector(self._topics, connection.client_id)
        self._subscription_error: str | None = None
        self._echo_error: str | None = None
        self._online_echo_received = False
        self._is_clearing = False
        self._retry_time = self.start_time + RETRY_SECONDS
        self._resend_time = math.inf
        self._last_resend_time = -math.inf
        self._repeat_time = math.inf
        self._thumbnail_check_time = math.inf
        self._broker_thumbnails: dict[str, bytes] = {}  # by watched path: what the broker retains, or empty
        homeassistant = state.settings.homeassistant
        self._birth_topic = f"{homeassistant.discovery_prefix}/status" if homeassistant else None
        topics = [*self._topics.commands, self._topics.status, self._topics.instance, self._birth_topic]
        connection.subscribe(filter(None, topics))
        self._watch_thumbnails(list(state.thumbnails))
        self.apply_settings([*state.list_messages(), self._duplicates.build_announcement()])

    @property
    def deadline(self) -> float:
        """The monotonic time at which `process` has work that cannot wait for the next keepalive."""
        retry_time = self._retry_time if self.send_queue.is_idle and self._backoff.get_errors() else math.inf
        return min(
            retry_time, self._resend_time, self._repeat_time, self._thumbnail_check_time, self.send_queue.deadline
        )

    @property
    def error(self) -> str | None:
        topic_error = next(iter(self._backoff.get_errors().values()), None)
        return topic_error or self._duplicates.error or self._subscription_error or self._echo_error

    def apply_settings(self, changes: list[Message]) -> None:
        """Clear the topics and entities that are no longer configured, then send `changes`."""
        announced: RetainedTopics = self._outbox.metadata.get(ANNOUNCED_KEY, {})
        self.send_queue.enqueue(self._state.build_removals(announced))
        current = {topic: announced.get(topic, {}) | keys for topic, keys in self._state.retained_topics.items()}
        self._outbox.metadata[ANNOUNCED_KEY] = announced | current
        self._is_clearing = True
        self._watch_thumbnails(self._privacy.list_unverified_paths())
        self._send_states(changes)

    def process(self) -> None:
        """Handle what was received and what is due, and send what is queued."""
        now = time.monotonic()
        received, self.connection.received = self.connection.received, []
        for message in received:
            self._handle_message(message, now)
        while self.connection.refused_subscriptions:
            self._subscription_error = describe_subscription_refusal(self.connection.refused_subscriptions.pop())
            log.warning("MQTT: %s", self._subscription_error)
        if now >= self._resend_time:
            self._resend_time = math.inf
            self._last_resend_time = now
            self._send_states([*self._state.list_messages(), *self._state.list_stats_messages()])
        if now >= self._repeat_time:
            self._repeat_time = math.inf
            self.send_queue.enqueue(item for item in self._state.list_messages() if not is_device_topic(item.topic))
        if now >= self._thumbnail_check_time:
            self._check_thumbnails(now)
        self.send_queue.send_pending()
        if self.send_queue.is_idle and self._is_clearing:
            self._is_clearing = False
            # A topic whose removal was refused stays announced, so that a later connection tries again.
            announced: RetainedTopics = self._outbox.metadata[ANNOUNCED_KEY]
            refused = {topic: keys for topic, keys in announced.items() if self._backoff.is_suspect(topic)}
            self._outbox.metadata[ANNOUNCED_KEY] = refused | self._state.retained_topics
        if self.send_queue.is_idle and now >= self._retry_time:
            self._retry_refused(now)

    def clear_thumbnails(self) -> None:
        """Delete the retained thumbnails, blocking for up to `CLEAR_TIMEOUT_SECONDS`. Abort the session afterwards."""
        connection = self.connection
        deadline = time.monotonic() + CLEAR_TIMEOUT_SECONDS
        topics = [topic for topic in self._outbox.metadata.get(ANNOUNCED_KEY, {}) if topic.endswith("/thumbnail")]
        for topic in topics:
            packet_id = connection.publish(Message(topic, b"", retain=True))
            while packet_id not in dict(connection.acknowledged):
                connection.acknowledged.clear()
                if connection.disconnect_reason is not None or time.monotonic() >= deadline:
                    log.warning("MQTT: the previous broker did not confirm the removal of its retained thumbnails")
                    return
                connection.poll_network(deadline - time.monotonic())

    def _send_states(self, messages: list[Message]) -> None:
        self.send_queue.enqueue(messages)
        # Without retained messages, Home Assistant misses the states that directly follow a discovery message.
        if not self.connection.retain_available and any(is_device_topic(message.topic) for message in messages):
            self._repeat_time = time.monotonic() + SUBSCRIBE_DELAY_SECONDS

    def _handle_message(self, message: Message, now: float) -> None:
        is_live_online = message.payload == ONLINE and not message.retain
        path = message.topic.removeprefix(self._topics.resolve_path(""))
        if message.topic == self._topics.instance:
            self.send_queue.enqueue(self._duplicates.handle_announcement(message))
        elif message.topic == self._topics.status:
            # After the echo of `online`, any other value is an earlier connection's will or another daemon's status.
            if message.payload != ONLINE and self._online_echo_received and self._state.is_online:
                self._schedule_resend(now)
            self._online_echo_received |= is_live_online
        elif message.topic == self._birth_topic:
            if is_live_online:
                self._schedule_resend(now)
                if now < self.start_time + BIRTH_WINDOW_SECONDS:  # it was not subscribed when the backlog was sent
                    self.send_queue.enqueue(self.send_queue.outage_events)
                self.send_queue.outage_events.clear()
        elif message.topic.endswith(COMMAND_SUFFIXES):
            self.send_queue.enqueue(self._commands.handle_command(message))
        elif path in self._broker_thumbnails:
            self._broker_thumbnails[path] = message.payload

    def _schedule_resend(self, now: float) -> None:
        self._resend_time = max(now, self._last_resend_time + MIN_RESEND_INTERVAL_SECONDS)

    def _watch_thumbnails(self, paths: list[str]) -> None:
        """Subscribe briefly, to learn what the broker retains at `paths`."""
        if new_paths := [path for path in paths if path not in self._broker_thumbnails]:
            self._broker_thumbnails |= dict.fromkeys(new_paths, b"")
            self.connection.subscribe(map(self._topics.resolve_path, new_paths))
            self._thumbnail_check_time = time.monotonic() + THUMBNAIL_CHECK_SECONDS

    def _check_thumbnails(self, now: float) -> None:
        """Restore a thumbnail that the broker lost, and clear one that may show a privacy area.

        One that the broker still has is not sent again, since automations trigger on each.
        """
        if not self.send_queue.is_idle or self.connection.is_subscribing:
            self._thumbnail_check_time = now + THUMBNAIL_CHECK_SECONDS
            return
        self._thumbnail_check_time = math.inf
        self.connection.unsubscribe(list(map(self._topics.resolve_path, self._broker_thumbnails)))
        queued_paths = {entry.path for entry in self._outbox.thumbnails}
        unverified_paths = self._privacy.list_unverified_paths()
        for path, retained in self._broker_thumbnails.items():
            if path in queued_paths:
                continue
            if jpeg := self._state.thumbnails.get(path):
                if jpeg != retained and self._can_read_back(path, jpeg):
                    self.send_queue.enqueue([self._outbox.add_entry(path, "thumbnail", jpeg)])
            elif retained and path in unverified_paths:
                self.send_queue.enqueue([self._privacy.clear_thumbnail(path)])
            if path in unverified_paths:
                self._privacy.mark_verified(path)
        self._broker_thumbnails.clear()

    def _can_read_back(self, path: str, jpeg: bytes) -> bool:
        """Return whether the broker would have delivered `jpeg` if it had retained it."""
        packet_size = HEADER_BYTES + len(self._topics.resolve_path(path).encode()) + len(jpeg)
        is_readable = self._duplicates.echo_received and packet_size <= MAX_INCOMING_PACKET_BYTES
        return self.connection.retain_available and is_readable

    def _retry_refused(self, now: float) -> None:
        self._retry_time = now + RETRY_SECONDS
        # MQTT 3.1.1 cannot report a denied PUBLISH, and mosquitto does not report denied reading.
        self._echo_error = None if self._duplicates.echo_received else describe_missing_echo(self._topics)
        if self.error:
            log.warning("MQTT: %s", self.error)
        if self._echo_error or self._duplicates.error:
            self.send_queue.enqueue([self._duplicates.build_announcement()])
        self.send_queue.requeue_refused()
        self.send_queue.send_pending()
