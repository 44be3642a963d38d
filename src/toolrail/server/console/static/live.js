// Keeps a page current. The server renders it again, and the children of each [data-list] are matched by id.
// A child that has data-keep before and after holds what a person is typing, and is never replaced.

const OFFLINE = "The service cannot be reached.";

const main = document.querySelector("main");
const sources = new WeakMap(); // an element's markup as the server sent it
const updates = new EventTarget(); // "asking", "changing", "replaced", "changed" and "current"
let latestRefresh = 0;
let latestShown = 0; // an answer counts unless a newer one has come first, however many are asked for

const announce = (name, detail) => updates.dispatchEvent(new CustomEvent(name, { detail }));
const pageOf = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const noticeOf = (page) => page.getElementById("notice")?.textContent ?? OFFLINE;

function remember(element) {
  for (const item of [element, ...element.querySelectorAll("[data-list] > *")]) sources.set(item, item.outerHTML);
  return element;
}

function replace(held, fresh) {
  const hadFocus = held.contains(document.activeElement);
  const opened = [...held.querySelectorAll("details[open][id]")].map((details) => details.id);
  announce("replaced", { held, fresh });
  held.replaceWith(fresh);
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (hadFocus) fresh.focus({ preventScroll: true });
  return fresh;
}

function sync(list, freshList) {
  const wanted = new Set([...freshList.children].map((child) => child.id));
  const held = new Map([...list.children].map((child) => [child.id, child]));
  for (const [id, child] of held) if (!wanted.has(id)) child.remove();
  let next = null;
  for (const child of [...freshList.children].reverse()) {
    let element = held.get(child.id);
    const copy = () => remember(document.importNode(child, true));
    const isKept = element && "keep" in element.dataset && "keep" in child.dataset;
    if (!element) element = list.insertBefore(copy(), next);
    else if (!isKept && sources.get(element) !== child.outerHTML) element = replace(element, copy());
    if (element.nextElementSibling !== next) list.insertBefore(element, next);
    next = element;
  }
}

function show(page) {
  announce("changing");
  document.title = page.title;
  main.dataset.version = page.querySelector("main").dataset.version;
  for (const list of document.querySelectorAll("[data-list]")) {
    const fresh = page.getElementById(list.id);
    if (fresh && list.isConnected) sync(list, fresh);
  }
  announce("changed");
}

function showErased(page) {
  main.querySelectorAll("[data-draft]").forEach(dropDraft);
  main.replaceChildren(...page.querySelector("main").children);
}

async function refresh() {
  const turn = ++latestRefresh;
  const askedAt = performance.now();
  const headers = { "Toolrail-Version": main.dataset.version ?? "" };
  announce("asking", headers);
  let trouble = "";
  try {
    const response = await ask(main.dataset.source, { headers });
    const page = await pageOf(response);
    if (turn < latestShown || ending.signal.aborted) return;
    latestShown = turn;
    if (response.status === 200) show(page);
    if (response.ok) announce("current", askedAt);
    else trouble = noticeOf(page);
    // A 404 without our notice comes from a proxy, and says nothing about the conversation.
    if ([403, 404].includes(response.status) && page.getElementById("notice")) showErased(page);
  } catch {
    trouble = OFFLINE;
  }
  if (turn !== latestRefresh || ending.signal.aborted) return;
  const connection = document.getElementById("connection");
  connection.hidden = !trouble;
  connection.textContent = trouble && `This page is not being updated. ${trouble}`;
}

async function poll() {
  while (!ending.signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, main.dataset.every * (document.hidden ? 5000 : 1000)));
    await refresh();
  }
}

if (session) {
  remember(main);
  poll();
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());
}
