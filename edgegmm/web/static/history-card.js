// One stored event: its picture, which a tap replaces with its clip, and its download and delete buttons.

import { buildUrl, HttpError, postJson, sendRequest } from "./api.js";
import { createElement, setText, showToast } from "./dom.js";
import { describeEvent } from "./format.js";

function buildFileName({ camera, started_at }, suffix) {
  const localTime = new Date(started_at * 1000).toLocaleString("sv"); // this locale writes ISO 8601
  return `${camera} ${localTime.replaceAll(":", "-")}.${suffix}`;
}

function describeCrossings(crossings) {
  const groups = Map.groupBy(crossings, ({ line, direction }) => `${line} ${direction}`);
  return [...groups].map(([label, { length }]) => (length > 1 ? `${label} ×${length}` : label));
}

/** A video element does not tell a refusal from a codec that the browser lacks. */
async function explainPlaybackError(id) {
  try {
    await sendRequest("history/clip", { id }, { headers: { Range: "bytes=0-0" } });
    return "This browser cannot play the camera's codec. Download the clip instead.";
  } catch (error) {
    return error instanceof HttpError ? error.message : "The daemon does not answer.";
  }
}

/** The card is updated in place by its `showEvent`, so that a clip keeps playing. */
export function createHistoryCard(id, onDeleted) {
  const image = createElement("img", { alt: "Thumbnail", loading: "lazy" });
  const notice = createElement("p");
  const playButton = createElement("button", { className: "play", ariaLabel: "Play the clip" });
  const enlarge = createElement("a", { className: "enlarge", target: "_blank" }, "Full size");
  const media = createElement("div", { className: "media" }, image, notice, playButton, enlarge);
  const time = createElement("time");
  const cameraName = createElement("span");
  const details = createElement("small");
  const download = createElement("a", {}, "Download");
  const deleteButton = createElement("button", {}, "Delete");
  const caption = createElement("div", {}, createElement("b", {}, time), cameraName, details);
  const facts = createElement("div", { className: "facts" }, caption, download, deleteButton);
  const card = createElement("li", { className: "card" }, media, facts);
  card.dataset.id = id;
  let clipUrl = null;
  let video = null;

  function removeVideo() {
    video?.remove();
    video?.removeAttribute("src");
    video?.load(); // releases its connection; a browser allows only six
    video = null;
    playButton.hidden = !clipUrl;
  }

  playButton.onclick = () => {
    for (const other of card.parentElement.children) other.removeVideo?.();
    video = createElement("video", { controls: true, autoplay: true, muted: true, playsInline: true, src: clipUrl });
    video.onerror = async () => {
      removeVideo();
      showToast(await explainPlaybackError(id));
    };
    playButton.hidden = true;
    media.append(video);
  };

  deleteButton.onclick = () => {
    if (!confirm(`Delete the event of ${time.textContent}${cameraName.textContent}, with its picture and clip?`)) return;
    removeVideo();
    postJson("history/delete", { id }).then(onDeleted, (error) => showToast(`Not deleted: ${error.message}`));
  };

  card.removeVideo = removeVideo;
  card.showEvent = (event) => {
    // A tag changes with the privacy areas, which must also apply to what is already displayed.
    const getUrl = (kind) => event[kind] && buildUrl(`history/${kind}`, { id, tag: event[kind] });
    const thumbnailUrl = getUrl("thumbnail");
    if (!thumbnailUrl) image.removeAttribute("src");
    else if (image.src !== thumbnailUrl) image.src = thumbnailUrl;
    image.hidden = enlarge.hidden = !thumbnailUrl;
    enlarge.href = thumbnailUrl ?? "";
    if (clipUrl !== getUrl("clip") || !video) {
      clipUrl = getUrl("clip");
      removeVideo();
    }
    setText(notice, event.withheld ? "Hidden while the camera is disabled." : thumbnailUrl ? "" : "No picture.");

    const date = new Date(event.started_at * 1000);
    time.dateTime = date.toISOString();
    setText(time, date.toLocaleTimeString());
    setText(cameraName, ` · ${event.camera}`);
    setText(details, [describeEvent(event), ...describeCrossings(event.crossings)].join(" · "));
    card.classList.toggle("active", !event.reason);
    deleteButton.disabled = !event.reason;
    download.hidden = !clipUrl && !thumbnailUrl;
    download.href = clipUrl ?? thumbnailUrl ?? "";
    download.download = buildFileName(event, clipUrl ? "mp4" : "jpg");
  };
  return card;
}
