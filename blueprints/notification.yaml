blueprint:
  name: edgegmm notification with a picture
  description: >-
    Notifies a phone as soon as an event starts. When the camera finds a better picture, it replaces the picture in that
    notification without a second alert.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    event_entity:
      name: Event
      description: The camera's Event entity, such as event.drive_event.
      selector:
        entity:
          filter: {integration: mqtt, domain: event, device_class: motion}
    image_entity:
      name: Thumbnail
      description: The same camera's Thumbnail entity, such as image.drive_thumbnail.
      selector:
        entity:
          filter: {integration: mqtt, domain: image}
    notify_action:
      name: Notify action
      description: The phone's action, such as notify.mobile_app_phone, or that of a notify group.
      selector:
        text:
    message:
      name: Message
      default: Motion detected
      selector:
        text:

mode: queued
max: 1000 # an outage's events arrive together
variables:
  image_entity: !input image_entity
  event_type: "{{ trigger.to_state.attributes.event_type | default if trigger.to_state else '' }}"
  tag: "edgegmm-{{ trigger.to_state.attributes.id | default if trigger.to_state else '' }}"
triggers:
  - trigger: state
    entity_id: !input event_entity
    not_from: unavailable # coming back online is no event
    not_to: unavailable
conditions:
  - "{{ trigger.from_state is not none and trigger.to_state is not none }}" # not the entity's creation or removal
  - "{{ event_type == 'start' or 'thumbnail' in trigger.to_state.attributes.changes | default([]) }}"
actions:
  - action: !input notify_action
    data:
      message: !input message
      data:
        tag: "{{ tag }}" # a notification replaces the one with the same tag
        # The query differs for each picture, so that the phone cannot show a cached one.
        image: "/api/image_proxy/{{ image_entity }}?v={{ tag }}-{{ trigger.to_state.attributes.sequence }}"
        alert_once: true # Android
        ttl: 0
        priority: high
        push: # iOS
          interruption-level: "{{ 'active' if event_type == 'start' else 'passive' }}"
