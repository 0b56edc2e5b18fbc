// Asks the agent for its state a few times a second. Its words only ever go in as text.

const POLL_MS = 250;
const RETRY_MS = 2000;
const PATIENCE_MS = 10000;

const find = (selector, within = document) => within.querySelector(selector);
const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const isFaulty = (camera) => camera.troubles.some((trouble) => trouble.is_fault);

function ask(path) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  return fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
}

// Text that has not changed is left alone, so that it can be selected and copied.
function write(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  for (const name of ["good", "warn", "bad"]) element.classList.toggle(name, name === tone);
}

// Gives each item a child of `parent`, made from a template and kept for as long as its key is.
function showEach(parent, template, items, keyOf, show) {
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  items.forEach((item, index) => {
    const key = keyOf(item);
    const child = old.get(key) ?? find(template).content.firstElementChild.cloneNode(true);
    old.delete(key);
    child.dataset.key = key;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    show(child, item);
  });
  for (const child of old.values()) child.remove();
}

// An <img> cannot send a token, so pictures are fetched. A slow link skips frames.
async function showPicture(image, path) {
  image.wanted = path;
  if (!path) image.hidden = true;
  if (!path || image.busy || (image.shown === path && !image.hidden)) return;
  image.busy = true;
  let url;
  try {
    const answer = await ask(path);
    if (!answer.ok) return;
    image.src = url = URL.createObjectURL(await answer.blob());
    await image.decode();
    image.shown = path;
    image.hidden = !image.wanted;
  } catch {
    image.hidden = true;
  } finally {
    if (url) URL.revokeObjectURL(url);
    image.busy = false;
  }
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

function showTrouble(item, trouble) {
  write(find("b", item), `${trouble.state}:`, trouble.is_fault ? "bad" : "warn");
  write(find("span", item), trouble.cause);
}

function showCamera(tile, camera) {
  const { troubles, webhook } = camera;
  const tone = isFaulty(camera) ? "bad" : troubles.length ? "warn" : "good";
  const states = troubles.map((trouble) => trouble.state);
  tile.classList.toggle("faulty", isFaulty(camera));
  write(find("h2", tile), camera.name);
  write(find(".mode", tile), camera.mode);
  write(find(".state", tile), states.join(", ") || "ok", tone);
  showEach(find(".troubles", tile), "#trouble", troubles, (each) => each.state, showTrouble);
  write(find(".blank", tile), camera.withheld ? `Status only\n${camera.withheld}` : "No picture");
  showPicture(find("img", tile), camera.frame);
  write(find(".rate", tile), camera.frames_per_s.toFixed(1));
  write(find(".delay", tile), camera.delay_s === null ? "none" : duration(camera.delay_s));
  write(find(".lost", tile), camera.frames_lost.toLocaleString(), camera.frames_lost && "warn");
  const gaps = camera.gaps ? `${camera.gaps} (${duration(camera.gaps_s)})` : "0";
  write(find(".gaps", tile), gaps, camera.gaps && "warn");
  const counts = Object.entries(webhook ?? {}).map(([fate, n]) => `${n.toLocaleString()} ${fate}`);
  write(find(".webhook", tile), webhook ? `Webhook: ${counts.join(", ")}` : "");
}

function showVisit(card, visit) {
  const [first, last] = [new Date(visit.first_seen), new Date(visit.last_seen)];
  const today = first.toDateString() === new Date().toDateString();
  const time = today ? first.toLocaleTimeString() : first.toLocaleString();
  write(find("b", card), visit.camera);
  write(find("time", card), time);
  write(find("span", card), visit.final ? `for ${duration((last - first) / 1000)}` : "still there");
  showPicture(find("img", card), visit.crop);
}

function showWall({ cameras, visits }) {
  const [faulty, all] = [cameras.filter(isFaulty).length, counted(cameras.length, "camera")];
  if (faulty) write(find("#summary"), `Faults on ${faulty} of ${all}`, "bad");
  else write(find("#summary"), `${all}, no faults`, "good");
  showEach(find("#cameras"), "#camera", cameras, (camera) => camera.name, showCamera);
  showEach(find("#visits"), "#visit", visits, (visit) => visit.id, showVisit);
  find("#no-visits").hidden = visits.length > 0;
  find("main").hidden = false;
}

// What was last seen must not pass for the present.
function hideWall(why) {
  find("main").hidden = true;
  write(find("#summary"), why, "bad");
}

async function signIn() {
  const form = find("#sign-in");
  hideWall("");
  write(find("#refusal"), sessionStorage.getItem("token") ? "That token is wrong." : "", "bad");
  sessionStorage.removeItem("token");
  form.hidden = false;
  find("#token").focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => resolve(event.preventDefault());
  });
  sessionStorage.setItem("token", find("#token").value.trim());
  form.reset();
  form.hidden = true;
}

for (;;) {
  try {
    const answer = await ask("status");
    if (answer.status === 401) await signIn();
    else showWall(await answer.json());
    await pause(document.hidden ? RETRY_MS : POLL_MS);
  } catch {
    hideWall("The agent does not answer. Trying again.");
    await pause(RETRY_MS);
  }
}
