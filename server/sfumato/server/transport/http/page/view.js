// Draws results. Whatever comes from a user or the server is set as text, never as markup.

export const $ = (id) => document.getElementById(id);

const CROWD = 12; // With more faces, their numbers would hide the picture.
const REASONS = {
  too_small: "too small",
  too_turned: "turned too far",
  over_cap: "too many faces",
  uncertain: "may be no face",
  poor_view: "too poor to match",
};

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const jpegUrl = (base64) => `data:image/jpeg;base64,${base64}`;
const note = (text) => element("p", {}, text);
const percent = (share) => `${100 * share}%`;

// Decoded before it is shown, so that a webcam's pictures do not flicker.
async function picture(src, alt) {
  const image = element("img", { src, alt });
  await image.decode();
  return image;
}

export async function original(file) {
  const url = URL.createObjectURL(file);
  const shown = await picture(url, "The original").catch(() => note("This browser cannot show that file."));
  URL.revokeObjectURL(url);
  return shown;
}

export async function protectedPictures({ frame, faces }) {
  if (frame) return [await picture(jpegUrl(frame), "The protected frame")];
  const crops = faces.flatMap(({ crop, track }) => (crop ? picture(jpegUrl(crop), `Face ${track}, protected`) : []));
  return crops.length ? Promise.all(crops) : [note("No face was protected, so there is no crop.")];
}

export function showWaiting(before) {
  $("before").replaceChildren(before);
  $("after").ariaBusy = "true";
  $("status").textContent = "Protecting…";
}

export function showResult(before, after, result, roundTripMs) {
  const { faces, timings } = result;
  const boxes = before.matches("img") ? faces.map((face) => box(face, result)) : [];
  $("before").replaceChildren(before, ...boxes);
  $("after").replaceChildren(...after);
  $("after").ariaBusy = "false";
  $("pair").classList.toggle("wide", result.width > result.height);
  $("pair").classList.toggle("crowd", faces.length > CROWD);
  const groups = ["protected", "masked"].map((status) => faces.filter((face) => face.status === status));
  const counts = groups.filter((group) => group.length).map((group) => `${group.length} ${group[0].status}`);
  $("status").textContent = counts.join(", ") || "No face was found";
  $("faces").replaceChildren(...groups.flat().map(faceItem));
  const longest = Math.max(...timings.map((timing) => timing.duration_ms));
  $("timings").replaceChildren(
    ...timings.flatMap(({ stage, duration_ms }) => bar(stage, duration_ms / longest, `${duration_ms.toFixed(1)} ms`)),
  );
  $("total").textContent = `${Math.round(result.server_ms)} ms, or ${Math.round(roundTripMs)} with the network.`;
  $("details").hidden = false;
  showError("");
}

export function showNoResult() {
  $("after").replaceChildren(note("There is no result."));
  $("after").ariaBusy = "false";
  $("status").textContent = "";
  $("details").hidden = true;
}

export function showScores(scores) {
  $("scores").hidden = !scores;
  if (!scores) return;
  const row = (name, score) => bar(name, Math.max(score, 0), score.toFixed(2));
  $("similarity").replaceChildren(...row("The original", scores.own), ...row("A stranger", scores.stranger));
}

export function showError(message) {
  $("error").textContent = message && `${message[0].toUpperCase()}${message.slice(1)}.`;
  $("error").hidden = !message;
}

function box({ box: { x, y, width, height }, status, track }, size) {
  const outline = element("div", { className: `box ${status}`, ariaHidden: "true" }, element("span", {}, track));
  Object.assign(outline.style, {
    left: percent(x / size.width),
    top: percent(y / size.height),
    width: percent(width / size.width),
    height: percent(height / size.height),
  });
  return outline;
}

function faceItem({ status, reason, quality, track }) {
  const detail = reason ? (REASONS[reason] ?? reason.replaceAll("_", " ")) : `quality ${quality.toFixed(2)}`;
  return element(
    "li",
    { value: track },
    element("strong", { className: reason ? "warn" : "good" }, status),
    " ",
    element("span", { className: "faint" }, detail),
  );
}

function bar(name, share, text) {
  const length = element("dd", { className: "bar", ariaHidden: "true" });
  length.style.width = percent(share);
  return [element("dt", {}, name), length, element("dd", {}, text)];
}
