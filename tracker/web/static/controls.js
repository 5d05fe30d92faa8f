// Menus, ticks and the SQL console. Whatever they change goes into the address.
import { refresh, startFollowing } from "./refresh.js";

// The axes whose zoom still means the same after a menu has changed.
const KEPT_ZOOM = { smooth: "xy", scale: "x", group: "xy" };
const one = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function on(type, selector, handle) {
  document.addEventListener(type, (event) => event.target.matches?.(selector) && handle(event.target, event));
}

on("change", "[data-sets-address] :is(select, input)", (menu) => {
  const address = new URL(location);
  const section = menu.closest("section");
  address.searchParams.set(menu.name, menu.value);
  for (const chart of all(".chart", section ?? document)) {
    for (const axis of ["x", "y"]) {
      if (!KEPT_ZOOM[menu.name]?.includes(axis)) address.searchParams.delete(`zoom-${axis}:${chart.dataset.name}`);
    }
  }
  address.hash = section?.id ?? "";
  location.assign(address);
});

// Ticks
const ticks = () => new URLSearchParams(location.search).getAll("run");

function withTicks(link, ids = ticks()) {
  const address = new URL(link, location);
  address.searchParams.delete("run");
  for (const id of ids) address.searchParams.append("run", id);
  return address;
}

function showTicks() {
  if (!one("#compare")) return;
  const ids = ticks();
  for (const box of all("[data-ticks]")) box.checked = ids.includes(box.value);
  for (const link of all("[data-keeps-ticks]")) link.href = withTicks(link.href);
  one("#compare").disabled = ids.length < 2;
  one("#untick").hidden = ids.length === 0;
  one("#ticked").textContent = ids.length ? `${ids.length} ticked` : "Tick two or more runs";
}

function setTicks(ids) {
  history.replaceState(null, "", withTicks(location, ids));
  showTicks();
}

on("change", "[data-ticks]", (box) => setTicks(box.checked ? [...ticks(), box.value] : ticks().filter((id) => id !== box.value)));
on("click", "#untick", () => setTicks([]));
on("click", "#compare", () => location.assign(withTicks("/compare")));
on("change", "#search select", (menu) => menu.form.requestSubmit());
one("#search")?.addEventListener("formdata", ({ formData }) => ticks().forEach((id) => formData.append("run", id)));
addEventListener("refreshed", showTicks);

// After Back, a browser shows what was last typed or chosen, above results that did not use it.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) all("form").forEach((form) => form.reset());
  showTicks();
});
showTicks();

// The console. Dropping the request is what tells the server to stop the query.
let running;

function showRunning(message, isRunning) {
  one("#progress").textContent = message;
  one("#cancel").hidden = !isRunning;
  one("#answer").ariaBusy = String(isRunning);
}

on("submit", "#query", async (form, event) => {
  event.preventDefault();
  running?.abort();
  const own = (running = new AbortController());
  const address = `/sql?${new URLSearchParams(new FormData(form))}`;
  const started = performance.now();
  const tick = () => showRunning(`Running for ${Math.floor((performance.now() - started) / 1000)} s`, true);
  const clock = setInterval(() => own.signal.aborted || tick(), 250);
  tick();
  try {
    await refresh(address, own.signal);
    if (address !== location.pathname + location.search) history.pushState(null, "", address);
    showRunning("", false);
  } catch (error) {
    if (own === running) showRunning(own.signal.aborted ? "Cancelled." : `No answer: ${error.message}`, false);
  } finally {
    clearInterval(clock);
  }
});
on("click", "#cancel", () => running.abort());
on("keydown", "#query textarea", ({ form }, { key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
});

if (one("#query")) {
  addEventListener("pagehide", () => running?.abort());
  addEventListener("popstate", () => location.reload());
} else if ("snapshot" in one("main").dataset) {
  startFollowing();
}
