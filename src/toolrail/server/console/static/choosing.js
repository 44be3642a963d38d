// Choosing several rows of the list, and the keys of the inbox. No single key decides anything.

const several = document.getElementById("several");
const boxes = () => [...(several?.querySelectorAll("[name=id]") ?? [])];

function countChosen() {
  if (!several) return;
  const chosen = boxes().filter((box) => box.checked).length;
  const all = document.getElementById("all");
  all.checked = chosen > 0 && chosen === boxes().length;
  all.indeterminate = chosen > 0 && !all.checked;
  all.parentElement.hidden = false;
  document.getElementById("chosen").textContent = `${chosen} chosen`;
  for (const button of several.querySelectorAll("button")) button.disabled = !chosen;
}

function step(from, by) {
  const all = requests();
  const onward = by > 0 ? all.slice(all.indexOf(from) + 1) : all.slice(0, Math.max(all.indexOf(from), 0)).reverse();
  const next = onward.find((it) => it.matches("[data-keep], .inbox-row:not(.closed)"));
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: next.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
}

function toggle(row) {
  row?.querySelector("[name=id]")?.click();
}

// With no row chosen, it is the one that has the focus.
function showSum(row, verdict) {
  if (!boxes().some((box) => box.checked)) toggle(row);
  several.querySelector(`[value=${verdict}]`).click();
}

function unfold(card, selector) {
  const control = card?.querySelector(selector);
  control?.closest("details")?.setAttribute("open", "");
  control?.focus();
}

const KEYS = {
  j: (request) => step(request, 1),
  k: (request) => step(request, -1),
  ...(several
    ? {
        x: toggle,
        o: (row) => row?.querySelector("a").click(),
        a: (row) => showSum(row, "approved"),
        d: (row) => showSum(row, "denied"),
      }
    : {
        a: (card) => card?.querySelector("[value=approved]:enabled:not([hidden])")?.focus(),
        e: (card) => unfold(card, ".approve .panel :is(input:not([type=hidden]), select, textarea)"),
        d: (card) => unfold(card, "input[name=reason]"),
      }),
};

if (document.querySelector(".keys")) {
  document.querySelector(".keys").hidden = false;
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    KEYS[event.key](event.target.closest("[data-request]"));
  });
}

// A key that is still held down from the list must not confirm a sum that nobody has read.
document.querySelector(".summing")?.addEventListener("keydown", (event) => event.repeat && event.preventDefault());

several?.addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
  countChosen();
});
updates.addEventListener("changed", countChosen);
addEventListener("pageshow", countChosen);
