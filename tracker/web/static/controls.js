// Menus, ticks and keys. Whatever they change goes into the address.
"use strict";

for (const menu of document.querySelectorAll("[data-sets-address] select")) {
  menu.addEventListener("change", () => {
    const address = new URL(location);
    address.searchParams.set(menu.name, menu.value);
    address.hash = menu.closest("section")?.id ?? "";
    location.assign(address);
  });
}

const runs = document.querySelector("#runs");
if (runs) {
  const ticks = () => new FormData(runs).getAll("run");

  const withTicks = (link) => {
    const address = new URL(link, location);
    address.searchParams.delete("run");
    for (const id of ticks()) address.searchParams.append("run", id);
    return address;
  };

  const showTicks = () => {
    const count = ticks().length;
    history.replaceState(null, "", withTicks(location));
    for (const link of runs.querySelectorAll("[data-keeps-ticks]")) link.href = withTicks(link.href);
    if (!runs.elements.compare) return;
    runs.elements.compare.disabled = count < 2;
    runs.elements.untick.hidden = count === 0;
    runs.querySelector("#ticked").textContent = count ? `${count} ticked` : "Tick two or more runs";
  };

  runs.addEventListener("change", ({ target }) => {
    if (target.matches("select")) runs.requestSubmit();
    if (target.name === "run") showTicks();
  });
  runs.elements.compare?.addEventListener("click", (event) => {
    event.preventDefault();
    location.assign(withTicks("/compare"));
  });
  runs.elements.untick?.addEventListener("click", () => {
    for (const box of runs.querySelectorAll("[name=run]")) {
      if (box.type === "hidden") box.remove();
      box.checked = false;
    }
    showTicks();
  });
  addEventListener("pageshow", showTicks);
}

document.querySelector("#query")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
});
