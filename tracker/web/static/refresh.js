// Fetching a page again and changing only what differs, so that scroll, focus and charts stay.
const POLL_MS = 2000;
// The server spends at most about a fifth of its time on one open page.
const REST_PER_WORK = 4;

const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (old.matches(".chart")) {
    old.style.height = fresh.style.height;
    Object.assign(old.dataset, fresh.dataset);
  } else if (!old.matches("select:focus") && !old.isEqualNode(fresh)) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
}

function patchChildren(old, fresh) {
  const unused = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unused.get(keyOf(child))?.shift(), child]);
  for (const child of [...unused.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

export async function refresh(address, signal) {
  const text = await (await fetch(address, { signal })).text();
  const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  if (!fresh) throw new Error(text);
  patch(document.querySelector("main"), fresh);
  dispatchEvent(new Event("refreshed"));
}

async function followWarehouse() {
  const started = performance.now();
  const warning = document.querySelector("#offline");
  if (!document.hidden) {
    try {
      const snapshot = await (await fetch("/snapshot")).text();
      if (snapshot !== document.querySelector("main").dataset.snapshot) await refresh(location.href);
      warning.hidden = true;
    } catch {
      warning.hidden = false;
    }
  }
  setTimeout(followWarehouse, Math.max(POLL_MS, REST_PER_WORK * (performance.now() - started)));
}

export const startFollowing = () => setTimeout(followWarehouse, POLL_MS);
