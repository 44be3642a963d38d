// Pages work without this. It keeps them current, and sends forms without leaving the page.
// Markup only ever comes from the server's templates; anything else is set as text.

const POLL_MS = 2000;
const LINGER_MS = 6000;
const OFFLINE = "The service cannot be reached.";

const main = document.querySelector("main");
const sources = new WeakMap(); // an element's markup as the server sent it
let streaming = false;
let latestRefresh = 0;

// Live pages

function adopt(root) {
  for (const item of [root, ...root.querySelectorAll("[data-list] > *")]) sources.set(item, item.outerHTML);
  for (const time of root.querySelectorAll("time")) {
    const format = time.dataset.show === "clock"
      ? { timeStyle: "medium", hourCycle: "h23" }
      : { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, format);
  }
  return root;
}

// Children are matched by id. One with data-keep holds what a person is typing, and is never replaced.
function sync(list, fresh) {
  const wanted = new Map([...fresh.children].map((child) => [child.id, child]));
  for (const child of [...list.children].filter((child) => !wanted.has(child.id))) {
    if ("keep" in child.dataset) close(child, "No longer waiting: it was decided elsewhere, or has expired.");
    else child.remove();
  }
  let next = null;
  for (const child of [...wanted.values()].reverse()) {
    let held = document.getElementById(child.id);
    if (!held || (!("keep" in held.dataset) && sources.get(held) !== child.outerHTML)) {
      held?.remove();
      held = list.insertBefore(adopt(document.importNode(child, true)), next);
    }
    next = held;
  }
}

async function refresh() {
  const turn = ++latestRefresh;
  const connection = document.getElementById("connection");
  let trouble = "";
  try {
    const response = await fetch(location.href, { headers: { "Toolrail-Version": main.dataset.version } });
    const page = await pageOf(response);
    if (turn !== latestRefresh || streaming) return;
    if (!response.ok) trouble = noticeOf(page);
    else if (response.status === 200) show(page);
  } catch {
    trouble = OFFLINE;
  }
  connection.hidden = !trouble;
  connection.textContent = trouble && `This page is not being updated. ${trouble}`;
}

function show(page) {
  document.title = page.title;
  main.dataset.version = page.querySelector("main").dataset.version;
  for (const list of document.querySelectorAll("[data-list]")) {
    const fresh = page.getElementById(list.id);
    if (fresh) sync(list, fresh);
  }
}

async function poll() {
  if (!streaming) await refresh();
  setTimeout(poll, document.hidden ? 5 * POLL_MS : POLL_MS);
}

const pageOf = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const noticeOf = (page) => page.getElementById("notice")?.textContent ?? OFFLINE;
const post = (form, fields, options) => fetch(form.action, { method: "POST", body: new URLSearchParams(fields), ...options });

// The inbox

// A card stays for a while, and as long as the pointer is on the list, so that another one's Approve
// button does not slide under a click.
function close(card, text) {
  if (card.classList.contains("closed") || card.ariaBusy) return;
  card.classList.add("closed");
  if (card.contains(document.activeElement)) card.focus({ preventScroll: true });
  card.querySelector("fieldset").inert = true;
  say(card, text);
  const timer = setInterval(() => {
    if (matchMedia("(hover: hover)").matches && card.parentElement.matches(":hover")) return;
    if (card.contains(document.activeElement)) (card.nextElementSibling ?? main).focus({ preventScroll: true });
    card.remove();
    clearInterval(timer);
  }, LINGER_MS);
}

function say(place, text, failed = false) {
  const outcome = place.querySelector(".outcome");
  outcome.textContent = text;
  outcome.classList.toggle("cause", failed);
}

async function decide(form, button) {
  const card = form.closest("article");
  if (card.ariaBusy) return;
  card.ariaBusy = "true";
  const response = await post(form, new FormData(form, button), { redirect: "manual" }).catch(() => null);
  const trouble = !response ? OFFLINE : response.type === "opaqueredirect" ? "" : noticeOf(await pageOf(response));
  card.ariaBusy = null;
  if (response?.status === 409) return close(card, trouble);
  if (trouble) return say(card, trouble, true);
  card.focus({ preventScroll: true });
  close(card, `${button.dataset.done}.`);
  await refresh();
}

// The chat

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

// Stands in for a message until the next refresh brings the stored one.
function draft(className, text) {
  const line = Object.assign(document.createElement("p"), { className: "text", textContent: text });
  const item = Object.assign(document.createElement("li"), { className });
  item.append(line);
  document.getElementById("messages").append(item);
  return line;
}

async function follow(form, response) {
  const reply = draft("assistant", "");
  const activity = draft("aside", "Working…");
  for await (const event of eventsOf(response)) {
    if (event.kind === "text") reply.textContent += event.text;
    if (event.kind === "gap") reply.textContent = "";
    if (event.kind === "discard") {
      const kept = [...reply.textContent];
      reply.textContent = kept.slice(0, kept.length - event.characters).join("");
    }
    if (event.kind === "call_started") activity.textContent = `Running ${event.name}…`;
    if (event.kind === "call_slow" || event.kind === "progress") activity.textContent = event.text;
    if (event.kind === "error") say(form, event.error.message, true);
    form.scrollIntoView({ block: "nearest" });
  }
}

async function chat(form) {
  if (streaming) return;
  streaming = true;
  say(form, "");
  const { message, message_id } = form.elements;
  history.replaceState(null, "", form.dataset.address);
  try {
    const response = await post(form, new FormData(form), { headers: { Accept: "text/event-stream" } });
    if (!response.ok) return say(form, noticeOf(await pageOf(response)), true);
    document.getElementById("intro")?.remove();
    draft("user", message.value);
    message.value = "";
    message_id.value = `msg_${crypto.getRandomValues(new Uint32Array(4)).join("")}`;
    await follow(form, response);
  } catch {
    say(form, OFFLINE, true);
  } finally {
    streaming = false;
    main.dataset.version = "";
    await refresh();
    form.scrollIntoView({ block: "nearest" });
  }
}

// Wiring

function signInFromLink() {
  const form = document.getElementById("sign-in");
  if (!form || !location.hash.startsWith("#trl_")) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const handle = form.matches("[data-decide]") ? decide : form.matches("#compose") ? chat : null;
  if (!handle) return;
  event.preventDefault();
  handle(form, event.submitter);
});

// Plain Approve takes Claude's arguments, so it is off while other ones are being typed.
document.addEventListener("toggle", ({ target }) => {
  const actions = target.closest(".actions");
  if (actions) actions.querySelector("button").disabled = actions.matches(":has(details[open])");
}, true);

document.querySelector("#compose textarea")?.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

addEventListener("hashchange", signInFromLink);
signInFromLink();
adopt(main);
if (main.dataset.version) setTimeout(poll, POLL_MS);
