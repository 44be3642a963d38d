// The scripts in this folder are joined into one, in the order that pages.py gives. Pages work without it.
// Markup only ever comes from the server's templates; anything else is set as text.
//
// This part ties a page to the session that it was made for.

const TIMEOUT_MS = 15000;

const { session, root, secondsLeft } = document.body.dataset;
const otherTabs = new BroadcastChannel(`toolrail${root}`);
const endsAt = Date.now() + 1000 * secondsLeft;
const ending = new AbortController();

// Takes everything off the page, for good. Signing in again loads a new one.
function lock() {
  if (ending.signal.aborted) return;
  ending.abort();
  forgetDrafts();
  document.title = "Signed out · toolrail";
  document.querySelectorAll(".top nav, .who, .floating").forEach((part) => part.remove());
  document.querySelector("main").replaceChildren(document.getElementById("locked").content.cloneNode(true));
}

// Rejects if no answer begins in time, or once the session has ended. A stream may then go on for longer.
async function ask(url, { headers, isStream = false, ...options } = {}) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), TIMEOUT_MS);
  const response = await fetch(url, {
    ...options,
    headers: { ...headers, "Toolrail-Session": session },
    signal: AbortSignal.any([ending.signal, late.signal]),
  });
  if (isStream) clearTimeout(timer);
  if (response.status === 401) lock();
  ending.signal.throwIfAborted();
  return response;
}

function signInFromLink() {
  const form = document.getElementById("sign-in");
  if (!form || !location.hash.startsWith("#trl_")) return;
  form.elements.token.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

// The server writes every time in this zone.
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `toolrail_zone=${zone}; path=${root || "/"}; max-age=31536000; samesite=lax`;

// A new page may mean that someone has signed in or out, so the other tabs check at once.
otherTabs.postMessage(session);
otherTabs.onmessage = ({ data }) => session && data !== session && refresh();
if (session) setInterval(() => Date.now() > endsAt && lock(), 1000);
addEventListener("hashchange", signInFromLink);
signInFromLink();
