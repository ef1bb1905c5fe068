// The open clip: its streams side by side, its sound and its fields.

import { address, ask, unlessAborted } from "./api.js";
import { $, button, counted, element, text } from "./dom.js";
import { Frames } from "./frames.js";
import { openNeighbour } from "./grid.js";
import { Playback } from "./playback.js";
import { NO_CLIP, clipOf, currentView, go } from "./view.js";

const MAX_SOUND_DRIFT_SECONDS = 0.2;
const STILL_MILLISECONDS = 200; // before a frame goes into the URL, since browsers limit how often that changes

let playback = null;
let firstFrame = 0; // of the open row, in its whole video
let urlTimer = null;
let isFreshlyOpened = false; // no click has begun in the player yet

export async function showPlayer(view, signal) {
  reset();
  if (!view.row_id) {
    $("player").close();
    return;
  }
  if (!$("player").open) {
    $("player").showModal();
    $("player").focus(); // and not its first button
    isFreshlyOpened = true;
  }
  $("key").textContent = `row_id ${view.row_id}`;
  const clip = clipOf(view);
  const details = await ask("details", clip, signal);
  showDetails(clip, details, signal);
  showMedia(clip, details.media, signal).catch(unlessAborted(showPlayerError));
  $("screens").hidden = !details.media.length;
  if (!details.media.length) return;
  if (details.has_audio) $("audio").src = address("sound", clip);
  const frames = new Frames(clip, signal);
  if (!details.frames) {
    $("audio").hidden = false;
    $("audio").controls = true;
    $("audio").load();
    $("screens").className = "of-audio";
    const [waveform] = await frames.load({ first: 0 }, 1);
    showStreams(waveform.streams);
    return;
  }
  const show = (frame, droppedFrames) => showFrame(details, frame, droppedFrames);
  playback = new Playback(frames, details, { show, fail: showPlayerError });
  playback.speed = Number($("speed").value);
  const moves = details.frames > 1 && details.seconds > 0;
  $("controls").hidden = details.frames < 2;
  $("play").disabled = !moves;
  $("sound-label").hidden = !details.has_audio;
  $("seek").max = details.frames - 1;
  firstFrame = details.first_frame;
  if (moves && !view.frame) playback.play();
  else playback.pauseAt((Math.floor(view.frame) || 0) - firstFrame);
  showState();
}

export function showPlayerError(message) {
  Object.assign($("player-trouble"), { hidden: false, textContent: message });
  if (playback) showState();
}

function reset() {
  playback?.stop();
  playback = null;
  clearTimeout(urlTimer);
  for (const id of ["screens", "media", "labels", "facts", "dropped", "fields", "clock"]) $(id).replaceChildren();
  $("screens").className = "";
  $("player-trouble").hidden = $("controls").hidden = $("audio").hidden = true;
  $("audio").controls = false;
  $("audio").removeAttribute("src");
  $("audio").load(); // which ends its download
}

function showDetails(clip, details, signal) {
  $("key").textContent = details.key;
  $("labels").replaceChildren(...details.labels.map((name) => text("span", "label", name)));
  $("facts").textContent = `${details.facts}. row_id ${clip.row_id}.`;
  const showWhole = () =>
    ask("details", { ...clip, whole: 1 }, signal).then(
      (whole) => showDetails(clip, whole, signal),
      unlessAborted(showPlayerError),
    );
  const pairs = details.fields.flatMap(({ name, text: shown, characters_left_out: leftOut }) => {
    const value = text("dd", "", shown);
    if (leftOut) value.append("\u2026", button("link", showWhole, `Show ${counted(leftOut, "more character")}`));
    return [element("dt", "", name), value];
  });
  $("fields").replaceChildren(...pairs);
}

// A button for each of the row's media, if it has several.
async function showMedia(clip, names, signal) {
  if (names.length < 2) return;
  const buttons = names.map((name, medium) => {
    const choose = () => go({ medium: medium || "", frame: "" }, { replace: true });
    const made = button("", choose, element("span", "thumbnails"), text("span", "", name));
    return Object.assign(made, { ariaPressed: String(medium === Number(clip.medium)) });
  });
  $("media").replaceChildren(...buttons);
  for (const [medium, made] of buttons.entries()) {
    const { thumbnails } = await ask("thumbnails", { ...clip, medium }, signal);
    made.firstChild.append(Object.assign(element("img"), { src: thumbnails[0], alt: "" }));
  }
}

// Numbers and times count in the whole video, also for a row that is a span of it.
function showFrame(details, frame, droppedFrames) {
  showStreams(frame.streams);
  const seconds = (details.start_seconds + frame.start).toFixed(2);
  $("clock").textContent = `frame ${details.first_frame + frame.index}, ${seconds} s`;
  $("dropped").textContent = droppedFrames ? `${counted(droppedFrames, "frame")} passed over to keep time.` : "";
  showState();
}

function showStreams(streams) {
  if (!$("screens").children.length) {
    $("screens").append(...streams.map(() => element("figure", "", element("img"), element("figcaption"))));
    $("screens").style.setProperty("--columns", Math.ceil(Math.sqrt(streams.length)));
  }
  streams.forEach(({ name, note, is_raw: isRaw, picture }, place) => {
    const [image, caption] = $("screens").children[place].children;
    Object.assign(image, { alt: name, hidden: !picture, className: isRaw ? "raw" : "" });
    if (picture) image.src = picture;
    caption.textContent = note ? `${name}: ${note}` : name;
    caption.hidden = streams.length === 1 && Boolean(picture) && !isRaw && !$("screens").className;
  });
}

function showState() {
  $("play").textContent = playback.isPlaying ? "Pause" : "Play";
  $("seek").value = playback.index;
  followWithSound();
}

function followWithSound() {
  const [audio, seconds] = [$("audio"), playback.seconds];
  if (seconds === null || !$("sound").checked || $("sound-label").hidden) {
    audio.pause();
    return;
  }
  audio.playbackRate = Number($("speed").value);
  const isSettled = !audio.seeking && audio.readyState >= audio.HAVE_FUTURE_DATA;
  if (isSettled && Math.abs(audio.currentTime - seconds) > MAX_SOUND_DRIFT_SECONDS) audio.currentTime = seconds;
  // A pause may interrupt this, and `onerror` reports what else goes wrong.
  if (audio.paused) audio.play().catch(() => {});
}

function pauseAt(index) {
  playback.pauseAt(index);
  showState();
  putInUrl(firstFrame + playback.index);
}

function putInUrl(frame) {
  clearTimeout(urlTimer);
  urlTimer = setTimeout(() => go({ frame }, { replace: true }), STILL_MILLISECONDS);
}

function playOrPause() {
  if (!playback) {
    if ($("audio").controls && $("audio").paused) $("audio").play().catch(() => {}); // `onerror` reports it
    else $("audio").pause();
  } else if (playback.isPlaying) {
    pauseAt(playback.index);
  } else if (!$("play").disabled) {
    playback.play();
    showState();
    putInUrl("");
  }
}

function close() {
  go(NO_CLIP);
}

// In turn, so that each of several quick presses starts from where the last one led.
let moving = Promise.resolve();
function toNeighbour(way) {
  moving = moving.then(() => currentView().row_id && openNeighbour(way)).catch(unlessAborted(showPlayerError));
}

$("play").onclick = playOrPause;
$("step-back").onclick = () => pauseAt(playback.index - 1);
$("step-on").onclick = () => pauseAt(playback.index + 1);
$("seek").oninput = () => pauseAt(Number($("seek").value));
$("speed").onchange = () => (playback.speed = Number($("speed").value));
$("sound").onchange = followWithSound;
$("audio").onerror = () => showPlayerError("The sound cannot be played. `lmdbvid verify` checks the pack.");
$("previous-clip").onclick = () => toNeighbour("previous");
$("next-clip").onclick = () => toNeighbour("next");
$("close").onclick = close;
$("player").onclose = () => {
  const wasEscape = !$("player").open && currentView().row_id;
  if (wasEscape) close();
};
$("player").onmousedown = ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = $("player").getBoundingClientRect();
  const isOnBackdrop = clientX < left || clientX > right || clientY < top || clientY > bottom;
  if (target === $("player") && isOnBackdrop) close();
};

// The second half of a double click on a card lands on the player, and is not meant for it.
function ignoreTheOpeningClick(event) {
  if (event.detail < 2) isFreshlyOpened = false;
  if (!isFreshlyOpened) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}
for (const type of ["mousedown", "click"]) $("player").addEventListener(type, ignoreTheOpeningClick, { capture: true });

// These keys mean the same whichever control has the focus. Enter presses a button, and Up and Down set the speed.
addEventListener("keydown", (event) => {
  if (!$("player").open || event.ctrlKey || event.metaKey || event.altKey || event.target === $("audio")) return;
  const [key, step] = [event.key.toLowerCase(), event.shiftKey ? 10 : 1];
  if (key === "n" || key === "p") toNeighbour(key === "n" ? "next" : "previous");
  else if (key === " ") playOrPause();
  else if (key === "arrowleft" && playback) pauseAt(playback.index - step);
  else if (key === "arrowright" && playback) pauseAt(playback.index + step);
  else return;
  event.preventDefault();
  $("player").focus(); // or a control would answer the key's release
});
