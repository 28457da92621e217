// Entry point of the overview: each camera's live picture and state.

import { getJson, sendRequest, startPolling } from "./api.js";
import { describeFailure, showBanner, showDaemonBanners } from "./banners.js";
import { createElement, getElement, renderRows, setText } from "./dom.js";
import { createTimeElement } from "./format.js";

const STATE_INTERVAL_MS = 1500;
const PICTURE_INTERVAL_MS = 1000;
const PICTURE_WIDTH = 480;

const list = getElement("cameras");

/** Returns [label, tone]. */
function describeState({ enabled, online, detect, tamper, motion, occupancy }) {
  if (!enabled) return ["Disabled", ""];
  if (!online) return ["Offline", "fault"];
  if (tamper) return ["Tampered", "fault"];
  if (!detect) return ["Off", ""];
  if (motion) return ["Motion", "motion"];
  return [occupancy ? "Occupied" : "Still", ""];
}

function createCameraCard(name) {
  const query = new URLSearchParams({ camera: name });
  const canvas = createElement("canvas", { role: "img", ariaLabel: `Tune ${name}` });
  const notice = createElement("p");
  const state = createElement("span", { className: "state" });
  const details = createElement("small");
  const card = createElement(
    "li",
    { className: "card" },
    createElement("a", { className: "media", href: `./?${query}` }, canvas, notice),
    createElement(
      "div",
      { className: "facts" },
      createElement("div", {}, createElement("b", {}, name), details),
      state,
      createElement("a", { href: `history?${query}` }, "History"),
    ),
  );
  let isLive = false;
  let displayedTag = "";

  card.showCamera = (camera) => {
    const [label, tone] = describeState(camera);
    setText(state, label);
    state.dataset.tone = tone;
    card.classList.toggle("active", camera.motion);
    const lastEvent = camera.last_event && `Last event ${createTimeElement(camera.last_event).textContent}`;
    setText(details, [lastEvent, ...camera.zones].filter(Boolean).join(" · "));
    isLive = camera.online;
    setText(notice, isLive || !camera.enabled ? "" : (camera.notice ?? "Waiting for the camera."));
    if (isLive) return;
    canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    displayedTag = "";
  };

  card.updatePicture = async () => {
    const { top, bottom } = card.getBoundingClientRect();
    if (!isLive || bottom < 0 || top > innerHeight) return;
    const response = await sendRequest("picture", { camera: name, width: PICTURE_WIDTH, tint: 0, shown: displayedTag });
    if (response.status === 204) return;
    const image = await createImageBitmap(await response.blob());
    if (isLive) {
      Object.assign(canvas, { width: image.width, height: image.height });
      canvas.getContext("2d").drawImage(image, 0, 0);
      displayedTag = response.headers.get("Picture-Tag");
    }
    image.close();
  };
  return card;
}

async function updatePictures() {
  for (const card of [...list.children]) await card.updatePicture().catch(() => {}); // `updateStates` shows the cause
}

async function updateStates() {
  let overview;
  try {
    overview = await getJson("overview");
  } catch (error) {
    list.inert = true;
    return showBanner("connection-banner", describeFailure(error));
  }
  list.inert = false;
  showDaemonBanners(overview);
  const isFirstUpdate = !list.children.length;
  const names = overview.cameras.map(({ name }) => name);
  renderRows(list, names, createCameraCard);
  overview.cameras.forEach((camera, index) => list.children[index].showCamera(camera));
  if (isFirstUpdate) updatePicturesNow();
}

const updatePicturesNow = startPolling(updatePictures, () => PICTURE_INTERVAL_MS);
startPolling(updateStates, () => STATE_INTERVAL_MS);
