// Sends chat messages, and shows a reply as it streams. What is stored always comes from the server's page,
// so a stream that breaks, loudly or not, loses nothing.

const compose = document.getElementById("compose");
const streams = new Set();
let lastSend = Promise.resolve(); // messages go out in the order in which they were written

const newId = (prefix) => {
  const random = [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0"));
  return `${prefix}_${(Date.now() * 1000).toString(16).padStart(13, "0")}${random.join("")}`;
};
const sending = document.getElementById("sending");

// Scrolls down to the form, but never past the beginning of the answer to the last message.
function scrollToAnswer() {
  const lines = [...document.querySelectorAll(".thread li:is(.user, .assistant, .staff)")].filter((it) => it.offsetParent);
  const answer = lines[lines.findLastIndex((line) => line.matches(".user")) + 1];
  const toForm = compose.getBoundingClientRect().bottom - innerHeight;
  scrollBy(0, Math.max(Math.min(toForm, answer ? answer.getBoundingClientRect().top - 8 : Infinity), 0));
}

async function* eventsOf(reader) {
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

function showDraft(text, activity) {
  if (!compose.isConnected) return; // the session has ended, or the conversation was erased
  if (text !== undefined) document.querySelector("#streamed .text").textContent = text;
  if (activity !== undefined) document.getElementById("activity").textContent = activity;
}

async function follow(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const stream = { reader, since: performance.now() };
  streams.add(stream);
  let text = "";
  try {
    for await (const event of eventsOf(reader)) {
      if (event.kind === "text") text += event.text;
      if (event.kind === "discard") text = [...text].slice(0, Math.max([...text].length - event.characters, 0)).join("");
      if (["gap", "call_started", "call_finished"].includes(event.kind)) text = "";
      showDraft(text.trimStart(), ["call_slow", "progress"].includes(event.kind) ? event.text : undefined);
      if (["accepted", "call_started", "call_finished"].includes(event.kind)) refresh();
      if (event.kind === "text" && compose.getBoundingClientRect().top < innerHeight + 100) scrollToAnswer();
    }
  } catch {
    // The page goes on asking for what is stored.
  }
  await refresh();
  streams.delete(stream);
  showDraft("", "");
}

const asDataUrl = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result), onerror: reject });
  reader.readAsDataURL(file);
});

// What the server does not have yet is a draft of its conversation, by message id, so it outlasts a reload.
function keepUnsent(id, message, key = draftKey(sending)) {
  const save = (kept) => {
    const others = JSON.parse(sessionStorage.getItem(key) ?? "{}");
    if (!ending.signal.aborted) sessionStorage.setItem(key, JSON.stringify({ ...others, [id]: kept }));
  };
  try {
    save(message);
  } catch {
    save({ ...message, files: null }); // there is room for a few megabytes only
  }
}

function markBubble(bubble, text, hasFailed) {
  bubble.querySelector(".status").textContent = text;
  bubble.querySelector(".status").classList.toggle("cause", hasFailed);
  bubble.querySelector(".buttons").hidden = !hasFailed;
}

// A message keeps its id, so sending it again never makes two of it.
async function deliver(bubble, { fields, files }) {
  markBubble(bubble, "Sending…", false);
  try {
    const body = new URLSearchParams(fields);
    for (const [number, file] of (await files).entries()) body.set(`attachment-${number}`, file);
    const headers = { Accept: "text/event-stream" };
    const response = await ask(compose.action, { method: "POST", body, headers, isStream: true });
    if (response.ok) return void follow(response);
    markBubble(bubble, `Not sent. ${noticeOf(await pageOf(response))}`, true);
  } catch {
    markBubble(bubble, "No answer came, so it may not have arrived.", true);
    refresh();
  }
}

const queueMessage = (bubble, message) => (lastSend = lastSend.then(() => deliver(bubble, message)));

function forgetUnsent(bubble) {
  keepUnsent(bubble.dataset.unsent, undefined);
  bubble.remove();
}

function addBubble(id, message) {
  const bubble = document.getElementById("unsent").content.firstElementChild.cloneNode(true);
  bubble.dataset.unsent = id;
  bubble.querySelector(".text").textContent = [message.fields.message, ...message.names].join("\n").trim();
  const [again, discard] = bubble.querySelectorAll("button");
  again.hidden = !message.files;
  again.onclick = () => queueMessage(bubble, message);
  discard.onclick = () => forgetUnsent(bubble);
  return sending.appendChild(bubble);
}

function restoreUnsent() {
  for (const [id, message] of Object.entries(draftOf(sending))) {
    const advice = message.files ? "" : " Its attachments could not be kept: write it again with them.";
    markBubble(addBubble(id, message), `This has not arrived.${advice}`, true);
  }
}

function send() {
  const { message: typed, message_id: idField, attachments } = compose.elements;
  const chosen = [...attachments.files];
  if (!typed.value.trim() && !chosen.length) return;
  switchChat();
  main.dataset.source = main.dataset.source.replace(/stale=[^&]*&/, ""); // that line is about the past now
  history.replaceState(null, "", main.dataset.source);
  const [id, key] = [(idField.value = newId("msg")), draftKey(sending)];
  const fields = Object.fromEntries([...new FormData(compose)].filter(([name]) => name !== "attachments"));
  const message = { fields, names: chosen.map(({ name }) => name), files: Promise.all(chosen.map(asDataUrl)) };
  keepUnsent(id, { ...message, files: chosen.length ? null : [] });
  message.files.then((files) => keepUnsent(id, { ...message, files }, key), () => {});
  queueMessage(addBubble(id, message), message);
  typed.value = attachments.value = "";
  saveDraft(compose);
  scrollToAnswer();
}

// A conversation belongs to one agent and one user, so choosing others starts a new one.
function switchChat() {
  const { agent, user, conversation, shown_agent: shownAgent, shown_user: shownUser } = compose.elements;
  if (agent.value === shownAgent.value && user.value.trim() === shownUser.value) return;
  [shownAgent.value, shownUser.value, conversation.value] = [agent.value, user.value.trim(), newId("console")];
  const chosen = new URLSearchParams({ agent: shownAgent.value, user: shownUser.value });
  document.getElementById("new-chat").search = chosen;
  chosen.set("conversation", conversation.value);
  main.dataset.source = `${location.pathname}?${chosen}`;
  history.replaceState(null, "", main.dataset.source);
  dropDraft(compose); // what is typed moves along
  [compose.dataset.draft, sending.dataset.draft] = [`chat-${conversation.value}`, `unsent-${conversation.value}`];
  saveDraft(compose);
  sending.replaceChildren();
  for (const { reader } of streams) reader.cancel();
  refresh();
}

function tidyChat(askedAt) {
  const stored = new Set([...document.querySelectorAll("[data-message]")].map((line) => line.dataset.message));
  for (const bubble of document.querySelectorAll("[data-unsent]")) if (stored.has(bubble.dataset.unsent)) forgetUnsent(bubble);
  if (document.getElementById("working")) return;
  // The run is over, so a stream that is still open has been dropped without a word.
  for (const { reader, since } of streams) if (since < askedAt) reader.cancel();
}

if (compose) {
  const { message, attachments } = compose.elements;
  let wasAtEnd = false;
  // A new conversation gets its address at once, so that a reload finds its drafts.
  history.replaceState(null, "", main.dataset.source + location.hash);
  restoreUnsent();
  tidyChat(0);
  if (!location.hash) {
    message.focus({ preventScroll: true });
    scrollToAnswer();
  }
  message.required = false;
  attachments.closest("label").hidden = false;
  compose.addEventListener("submit", (event) => {
    event.preventDefault();
    send();
  });
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  });
  document.querySelector(".choice").addEventListener("change", switchChat);
  document.addEventListener("click", ({ target }) => {
    if (!target.matches("[data-sample]")) return;
    message.value = target.textContent;
    message.focus();
  });
  updates.addEventListener("changing", () => (wasAtEnd = compose.getBoundingClientRect().top < innerHeight));
  updates.addEventListener("current", ({ detail: askedAt }) => {
    tidyChat(askedAt);
    if (wasAtEnd) scrollToAnswer();
    wasAtEnd = false;
  });
}
