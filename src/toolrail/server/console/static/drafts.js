// Keeps what is typed into a [data-draft] element through Back and a reload, for as long as the session lasts.

const DRAFTS = "toolrail-draft:";

const draftKey = (holder) => `${DRAFTS}${session}:${holder.dataset.draft}`;
const draftOf = (holder) => JSON.parse(sessionStorage.getItem(draftKey(holder)) ?? "{}");
const valueOf = (control) => (control.type === "checkbox" ? control.checked : control.value);
const restored = new WeakSet();

function firstValueOf(control) {
  if (control.type === "checkbox") return control.defaultChecked;
  if (control.options) return ([...control.options].find((it) => it.defaultSelected) ?? control.options[0]).value;
  return control.defaultValue;
}

const controlsOf = (holder) => [...holder.querySelectorAll("input:not([type=hidden], [type=file]), textarea, select")];
const changedIn = (holder) => controlsOf(holder).filter((control) => valueOf(control) !== firstValueOf(control));

function saveDraft(holder) {
  const typed = changedIn(holder).map((control) => [control.name, valueOf(control)]);
  if (typed.length) sessionStorage.setItem(draftKey(holder), JSON.stringify(Object.fromEntries(typed)));
  else dropDraft(holder);
}

function dropDraft(holder) {
  sessionStorage.removeItem(draftKey(holder));
}

function restoreDrafts() {
  for (const holder of document.querySelectorAll("[data-draft]")) {
    if (restored.has(holder)) continue;
    restored.add(holder);
    const draft = draftOf(holder);
    for (const control of controlsOf(holder).filter(({ name }) => name in draft)) {
      control[control.type === "checkbox" ? "checked" : "value"] = draft[control.name];
      control.closest("details")?.setAttribute("open", "");
    }
  }
}

function forgetDrafts(except) {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith(DRAFTS) && !key.startsWith(`${DRAFTS}${except}:`)) sessionStorage.removeItem(key);
  }
}

document.addEventListener("input", ({ target }) => {
  const holder = target.closest("[data-draft]");
  if (holder) saveDraft(holder);
});
updates.addEventListener("changed", restoreDrafts);
forgetDrafts(session);
restoreDrafts();
