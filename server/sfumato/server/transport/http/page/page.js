// Takes a photo or the webcam's pictures, and the options, to the server.

import * as view from "./view.js";

const { $, element } = view;
const MODES = {
  identity: "A stranger's face, which a recognizer still matches with the real person.",
  pseudonym: "Matches only faces that were protected under the same key.",
  gender: "Hides gender from classifiers. People still recognise the face.",
  both: "A stranger's face that also hides gender from classifiers.",
};
const randomKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
const options = $("options");

let token = "";
let info = null;
let source = null; // { name, file, sample } or { name, video }
let running = new AbortController();

async function call(path, { headers, ...request } = {}) {
  if (token) headers = { ...headers, Authorization: `Bearer ${asHeader(token)}` };
  const response = await fetch(path, { headers, ...request }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    $("sign-in").hidden = false;
    $("token").select();
  }
  const answer = await response.json().catch(() => null);
  throw new Error(answer?.error?.message ?? `the server answered with status ${response.status}`);
}

// A header's characters are sent as one byte each, and the server expects UTF-8.
const asHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function connect() {
  try {
    info = await call("v1/info");
  } catch (error) {
    return view.showError(error.message);
  }
  view.showError("");
  if (!$("sign-in").hidden) $("choose").focus();
  $("sign-in").hidden = true;
  $("server").textContent = `${info.server_version} · bundle ${info.bundle_name} on ${info.backend} ·`;
  for (const input of options.elements.mode) input.disabled = !info.modes.includes(input.value);
  if (!info.modes.includes(chosen("mode"))) options.elements.mode.value = info.modes[0];
  run();
}

const chosen = (name) => options.querySelector(`[name=${name}]:checked`).value;

// A disabled option is left out of the query.
function offerOptions() {
  const mode = chosen("mode");
  const offered = {
    cover: mode === "pseudonym" && chosen("output") === "frame",
    effort: info?.high_effort && ["identity", "pseudonym"].includes(mode) && !source?.video,
  };
  for (const [name, on] of Object.entries(offered)) $(`${name}-choice`).hidden = $(`${name}-choice`).disabled = !on;
  $("about-mode").textContent = MODES[mode];
}

function use(next) {
  source?.video?.srcObject.getTracks().forEach((track) => track.stop());
  source = next;
  $("name").textContent = next?.name ?? "";
  $("webcam").ariaPressed = Boolean(next?.video);
  $("status").ariaLive = next?.video ? "off" : "polite";
  $("samples").querySelectorAll("button").forEach((button, n) => (button.ariaPressed = n === next?.sample));
  run();
}

// Protects the source under the present options, in place of any run that is under way.
async function run() {
  running.abort();
  offerOptions();
  if (!source) return;
  const { signal } = (running = new AbortController());
  view.showScores(null);
  try {
    do await protect(source, signal);
    while (source?.video && !signal.aborted);
  } catch (error) {
    if (signal.aborted) return;
    if (source.video) use(null);
    view.showNoResult();
    view.showError(error.message);
  }
}

async function protect({ file, video, sample }, signal) {
  const query = new URLSearchParams(new FormData(options));
  // Each picture is a still, so without a subject the look would change every time.
  if (video) query.set("subject_id", "webcam");
  const body = file ?? (await snapshot(video));
  const before = await view.original(body);
  signal.throwIfAborted();
  if (file) view.showWaiting(before);
  if (body.size > info?.limits.max_image_bytes) {
    throw new Error(`the file is over this server's limit of ${info.limits.max_image_bytes.toLocaleString()} bytes`);
  }
  const headers = { "X-Sfumato-Key": asHeader($("key").value || randomKey) };
  const startedMs = performance.now();
  const result = await call(`v1/protect?${query}`, { method: "POST", headers, body, signal });
  const roundTripMs = performance.now() - startedMs;
  const after = await view.protectedPictures(result);
  const image = result.frame ?? result.faces[0]?.crop;
  const scores =
    sample !== undefined && image && (await call(`demo/samples/${sample}`, { method: "POST", body: jpeg(image), signal }));
  signal.throwIfAborted();
  view.showResult(before, after, result, roundTripMs);
  view.showScores(scores);
}

async function snapshot(video) {
  if (!video.srcObject.active) throw new Error("the webcam has stopped");
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

const jpeg = (base64) => new Blob([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))], { type: "image/jpeg" });

async function toggleWebcam() {
  if (source?.video) return use(null);
  if (!navigator.mediaDevices) return view.showError("a browser gives the webcam only to HTTPS pages and localhost");
  try {
    const srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: 640, height: 480 } });
    const video = element("video", { srcObject, muted: true, playsInline: true });
    await video.play();
    use({ name: "Webcam", video });
  } catch (error) {
    view.showError(`the webcam did not start: ${error.message}`);
  }
}

function useFile([file]) {
  if (file) use({ name: file.name, file });
}

async function offerSamples() {
  const samples = await call("demo/samples").catch(() => []);
  const buttons = samples.map((base64, sample) => {
    const name = `Generated face ${sample + 1}`;
    const onclick = () => use({ name, file: jpeg(base64), sample });
    return element("button", { onclick }, element("img", { src: view.jpegUrl(base64), alt: name }));
  });
  $("samples").append(...buttons);
  $("samples").hidden = !buttons.length;
  if (!source) buttons[0]?.click();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  connect();
};
options.onchange = run;
options.onsubmit = (event) => event.preventDefault();
$("webcam").onclick = toggleWebcam;
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  useFile(target.files);
  target.value = ""; // so that the same file can be chosen again
};
document.onpaste = (event) => useFile(event.clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  useFile(event.dataTransfer.files);
};

offerOptions();
await connect();
await offerSamples();
