// Entry point: polls the selected camera's activity, and passes it to the page's parts.

import { getJson, postJson, startPolling } from "./api.js";
import { showLiveStates } from "./areas.js";
import { createElement, getElement, renderRows, showToast } from "./dom.js";
import "./editor.js";
import { showEvents } from "./events.js";
import { showBoxHint } from "./hints.js";
import { showNearMisses } from "./near-misses.js";
import { showDaemonState, showRequestFailure } from "./status.js";
import { refreshSettings, selectCamera, store } from "./store.js";
import { showSuggestions } from "./suggestions.js";
import { onViewChanged } from "./viewer.js";
import { setConfigError } from "./yaml-panel.js";

const POLL_INTERVAL_MS = 700;

const cameraSelect = getElement("camera");
let requestedCamera = new URLSearchParams(location.search).get("camera");

/** Returns null if another camera was requested meanwhile. */
async function fetchActivity() {
  const camera = requestedCamera;
  const activity = await getJson("activity", { camera: camera ?? "" });
  if (camera !== requestedCamera) return null;
  renderRows(cameraSelect, activity.cameras, (name) => createElement("option", { value: name }, name));
  if (activity.camera !== store.camera) {
    requestedCamera = activity.camera;
    selectCamera(activity.camera);
    showBoxHint(null);
    cameraSelect.value = activity.camera;
    document.title = `${activity.camera ?? "No camera"} · edgegmm`;
  }
  if (activity.camera !== null && activity.revision !== store.settings?.revision) await refreshSettings();
  return activity;
}

async function updateActivity() {
  const activity = await fetchActivity().catch(showRequestFailure);
  if (!activity) return;
  const { camera, revision, config_error, events = [], near_misses = [], suggestions = [], zones = [] } = activity;
  showDaemonState(activity);
  setConfigError(config_error);
  showEvents(camera, events);
  showNearMisses(camera, near_misses, revision);
  showSuggestions(suggestions);
  showLiveStates({ activeZones: zones, occupiedZones: activity.occupied_zones ?? [], lines: activity.lines ?? [] });
}

const updateNow = startPolling(
  () => updateActivity().catch(reportError),
  () => POLL_INTERVAL_MS,
);
onViewChanged(updateNow);

cameraSelect.onchange = () => {
  requestedCamera = cameraSelect.value;
  const url = new URL(location.href);
  url.searchParams.set("camera", requestedCamera);
  history.replaceState(null, "", url.search);
  updateNow();
};

getElement("clear-heat").onclick = () =>
  postJson("clear-heat", { camera: store.camera }).then(updateNow, (error) => showToast(error.message));
