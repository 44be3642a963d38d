// Sends a decision without leaving the page, and keeps a tap from landing on another card's button.

const SETTLE_MS = 1500;

const cards = () => [...document.querySelectorAll("article.item")];
const requests = () => [...document.querySelectorAll("[data-request]")]; // cards, or the rows of a list
const decisionButtons = () => [...document.querySelectorAll("[data-decide] [name=verdict], [name=answer]")];
const unanswered = new Map(); // when each card's decision was given up on
const settling = new WeakMap();
let places = new Map();

function say(card, text, isTrouble = false) {
  const progress = card.querySelector(".progress");
  progress.textContent = text;
  progress.classList.toggle("cause", isTrouble);
}

// A button that has just moved or appeared takes no tap for a moment: the finger was aiming at something else.
function settle() {
  for (const button of decisionButtons()) {
    const { top, bottom } = button.getBoundingClientRect();
    const hasStayed = Math.abs(top - places.get(button)) < 4;
    if (hasStayed || bottom <= 0 || top > innerHeight) continue;
    button.ariaDisabled = "true";
    clearTimeout(settling.get(button));
    settling.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLE_MS));
  }
}

function notePlaces() {
  places = new Map(decisionButtons().map((button) => [button, button.getBoundingClientRect().top]));
}

function steadily(change) {
  notePlaces();
  change();
  settle();
}

function spelt(control) {
  const { label, on = "yes", off = "no" } = control.dataset;
  if (control.type === "checkbox") return `${label}: ${control.checked ? on : off}`;
  const text = control.options ? control.selectedOptions[0].text : control.value || "no value";
  return `${label}: ${text.length > 40 ? `${text.slice(0, 40)}…` : text}`;
}

// Approve sends the fields as they are, open or not, so its label names every change.
function relabel(card) {
  const form = card.querySelector("form.approve");
  if (!form) return;
  const isLeftOut = (control) => control.closest(".toggled > :not(.switch)")?.matches(".switch:not(:has(:checked)) ~ *");
  const changes = changedIn(form).filter((control) => !isLeftOut(control)).map(spelt);
  const [outer, inner] = form.querySelectorAll("[name=verdict]");
  outer.textContent = changes.length ? `Approve with ${changes.join(", ")}` : "Approve";
  outer.disabled = card.matches(":has(.actions details[open])");
  if (inner) inner.textContent = changes.length ? outer.textContent : "Approve unchanged";
}

// A card that no longer waits keeps its height, and the news that this reviewer came second.
function close(held, card) {
  card.style.minHeight = `${held.getBoundingClientRect().height}px`;
  card.classList.add("held");
  if (!held.dataset.refused) return;
  card.dataset.refused = "yes";
  say(card, held.querySelector(".progress").textContent, true);
}

// Shows a reason that was typed into a closed card, but never recorded.
function showUnsent(card) {
  if ("keep" in card.dataset) return;
  if ("erased" in card.dataset) return dropDraft(card);
  const { reason = "" } = draftOf(card);
  const unsent = card.querySelector(".unsent");
  unsent.hidden = !reason.trim() || reason.trim() === card.querySelector(".reason")?.textContent;
  unsent.querySelector("span").textContent = reason;
}

function refuse(card, page, isFinal) {
  steadily(() => showRefusal(card, page, isFinal));
  // A long form may have scrolled the message out of sight.
  card.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
  (card.querySelector(".mistake") ?? card.querySelector(".progress")).scrollIntoView({ block: "nearest" });
}

function showRefusal(card, page, isFinal) {
  say(card, noticeOf(page), true);
  if (isFinal) card.dataset.refused = "yes";
  const mistakes = [...page.querySelectorAll(".mistake")];
  for (const { textContent, dataset } of mistakes) {
    const control = card.querySelector(`[name="${dataset.field}"]:not([type=hidden])`);
    control.closest("details").open = true;
    control.ariaInvalid = "true";
    const mistake = Object.assign(document.createElement("span"), { className: "mistake cause", textContent });
    (control.closest("label") ?? control).after(mistake);
  }
}

function forgetMistakes(card) {
  for (const control of card.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  for (const mistake of card.querySelectorAll(".mistake")) mistake.remove();
}

async function decide(form, button) {
  const { id } = form.closest("article");
  const card = () => document.getElementById(id); // an update may replace it meanwhile
  if (card().ariaBusy) return;
  const body = new URLSearchParams(new FormData(form, button));
  card().ariaBusy = "true";
  unanswered.delete(id);
  steadily(() => {
    forgetMistakes(card());
    say(card(), "Sending your decision…");
  });
  try {
    const response = await ask(form.action, { method: "POST", body, redirect: "manual" });
    const page = await pageOf(response);
    if (response.type === "opaqueredirect") {
      dropDraft(card());
      if ("keep" in card().dataset) say(card(), "Your decision is stored.");
    } else if (page.querySelector("article.item")) {
      refuse(card(), page, response.status === 409);
    } else {
      giveUp(card(), noticeOf(page));
    }
  } catch {
    if (ending.signal.aborted) return;
    giveUp(card(), "No answer came.");
  }
  card().ariaBusy = null;
  await refresh();
}

function giveUp(card, cause) {
  if (!("keep" in card.dataset)) return;
  unanswered.set(card.id, performance.now());
  steadily(() => say(card, `${cause} Checking whether your decision was stored…`, true));
}

updates.addEventListener("current", ({ detail: askedAt }) => {
  for (const card of cards().filter(({ id }) => unanswered.get(id) < askedAt)) {
    unanswered.delete(card.id);
    const advice = "Your decision has not been stored so far. It is safe to send it again.";
    if ("keep" in card.dataset) steadily(() => say(card, advice, true));
  }
});

function tendCards() {
  cards().forEach(relabel);
  cards().forEach(showUnsent);
}

updates.addEventListener("asking", ({ detail: headers }) => {
  headers["Toolrail-Shown"] = requests().map(({ id }) => id).join();
});
updates.addEventListener("changing", notePlaces);
updates.addEventListener("replaced", ({ detail: { held, fresh } }) => held.matches("article.item") && close(held, fresh));
updates.addEventListener("changed", () => {
  tendCards();
  settle();
});

document.addEventListener("submit", (event) => {
  if (event.submitter?.ariaDisabled) return event.preventDefault();
  if (!event.target.matches("[data-decide]")) return;
  event.preventDefault();
  decide(event.target, event.submitter);
});

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-undo]")) return;
  target.form.reset();
  forgetMistakes(target.closest("article"));
  saveDraft(target.closest("article"));
  relabel(target.closest("article"));
});

// Enter would press the form's first button, which is off while the fields are open.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || !event.target.matches(".approve input")) return;
  event.preventDefault();
  event.target.form.requestSubmit(event.target.form.querySelector(".panel [name=verdict]"));
});

for (const kind of ["input", "toggle"]) {
  document.addEventListener(kind, ({ target }) => {
    const card = target.closest("article.item");
    if (card) relabel(card);
  }, true);
}

tendCards();
