// Entry point of the history: its filters and pages. The filters are kept in the URL.

import { getJson, startPolling } from "./api.js";
import { describeFailure, showBanner } from "./banners.js";
import { createElement, getElement, renderRows, setText } from "./dom.js";
import { createHistoryCard } from "./history-card.js";

const POLL_INTERVAL_MS = 3000;

const list = getElement("history");
const inputs = { camera: getElement("camera-filter"), zone: getElement("zone-filter"), day: getElement("day-filter") };
const filters = new URLSearchParams(location.search);
let cursors = []; // the `before` of each page up to the displayed one, except the first
let nextCursor = null;

function buildQuery() {
  const query = { camera: filters.get("camera") ?? "", zone: filters.get("zone") ?? "" };
  const day = new Date(`${filters.get("day")}T00:00`); // in the browser's time zone
  if (!Number.isNaN(day.getTime())) {
    query.since = day.getTime() / 1000;
    query.until = day.setHours(24) / 1000; // not always 24 hours later
  }
  if (cursors.length) query.before = cursors.at(-1);
  return query;
}

function showChoices(key, names, allLabel) {
  const selected = filters.get(key) ?? "";
  const createOption = (name) => createElement("option", { value: name }, name || allLabel);
  renderRows(inputs[key], [...new Set(["", ...names, selected])], createOption);
  inputs[key].value = selected;
}

function showEvents(events) {
  const formatDay = ({ started_at }) => new Date(started_at * 1000).toLocaleDateString([], { dateStyle: "full" });
  const rows = [...Map.groupBy(events, formatDay)].flatMap(([day, group]) => [{ day }, ...group]);
  const createHeading = (day) => createElement("li", { className: "day" }, createElement("h2", {}, day));
  renderRows(
    list,
    rows.map(({ day, id }) => ({ day, id })),
    ({ day, id }) => (day ? createHeading(day) : createHistoryCard(id, updateNow)),
  );
  rows.forEach((row, index) => list.children[index].showEvent?.(row));
}

async function updateHistory() {
  const query = buildQuery();
  let page;
  try {
    page = await getJson("history", query);
  } catch (error) {
    return showBanner("connection-banner", describeFailure(error));
  }
  if (JSON.stringify(query) !== JSON.stringify(buildQuery())) return;
  const { status, cameras, zones, events, next } = page;
  showBanner("connection-banner", null);
  showBanner("history-banner", status?.error);
  getElement("history-off").hidden = Boolean(status);
  getElement("history-on").hidden = !status;
  showChoices("camera", cameras, "All cameras");
  showChoices("zone", zones, "All zones");
  showEvents(events);
  const dropped = status?.dropped_events && `${status.dropped_events} events could not be stored`;
  setText(getElement("usage"), [status && `${status.megabytes} MB stored`, dropped].filter(Boolean).join(" · "));
  nextCursor = next;
  getElement("older").disabled = !next;
  getElement("newer").disabled = !cursors.length;
  getElement("pager").hidden = !next && !cursors.length;
}

const updateNow = startPolling(updateHistory, () => POLL_INTERVAL_MS);

function showPage(pageCursors) {
  cursors = pageCursors;
  getElement("older").disabled = true;
  getElement("all-days").disabled = !filters.get("day");
  scrollTo(0, 0);
  updateNow();
}

function setFilter(key, value) {
  if (value) filters.set(key, value);
  else filters.delete(key);
  history.replaceState(null, "", `?${filters}`);
  showPage([]);
}

for (const [key, input] of Object.entries(inputs)) input.onchange = () => setFilter(key, input.value);
inputs.day.value = filters.get("day") ?? "";
getElement("all-days").disabled = !filters.get("day");
getElement("all-days").onclick = () => setFilter("day", (inputs.day.value = ""));
getElement("older").onclick = () => showPage([...cursors, nextCursor]);
getElement("newer").onclick = () => showPage(cursors.slice(0, -1));
